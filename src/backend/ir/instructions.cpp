#include "backend/ir/instructions.h"

#include <algorithm>

namespace minitvm::kernel {
namespace {

using enum DataType;

/// Element `position` of a word, where the first has the lowest bits.
Expr element_of(const Expr& word, int64_t position, DataType dtype) {
  const Expr shift = literal(Scalar::from_int(word->dtype, position * size_of(dtype) * 8));
  const Expr low = kernel::apply(ScalarOp::ShiftRight, {word, shift});
  return is_float(dtype) ? reinterpret(convert(low, UInt16), dtype) : convert(low, dtype);
}

Instruction::Processor processor_of(Architecture architecture) {
  switch (architecture) {
    case Architecture::X86_64: return Instruction::Processor::X86;
    case Architecture::AArch64: return Instruction::Processor::Arm;
    case Architecture::Wasm32: break;
  }
  return Instruction::Processor::Wasm;
}

}  // namespace

// The rates are from the results that the cpufp project publishes, and from LLVM's models of the
// processors that it lacks.
const std::vector<Instruction>& instruction_table() {
  using enum Instruction::Processor;
  static const std::vector<Instruction> table{
      {.name = "fma", .operands = {{Float32, Float32}}, .sum = Float32, .processor = AnyCpu},
      {.name = "vpdpbusd",
       .operands = {{UInt8, Int8}},
       .sum = Int32,
       .depth = 4,
       .processor = X86,
       .features = {"avx512vnni", "avxvnni"},
       .rate = 4},
      {.name = "vpmaddubsw",
       .operands = {{UInt8, Int8}},
       .sum = Int32,
       .depth = 4,
       .spare_registers = 4,
       .processor = X86,
       .features = {"ssse3"},
       .rate = 1.9,
       .exact_alternative = "vpmaddwd"},
      {.name = "vpmaddwd",
       .operands = {{UInt8, Int8}, {Int8, Int8}, {UInt8, UInt8}, {Int8, UInt8}},
       .sum = Int32,
       .depth = 4,
       .spare_registers = 4,
       .processor = X86,
       .rate = 1.3},
      {.name = "sdot",
       .operands = {{Int8, Int8}},
       .sum = Int32,
       .depth = 4,
       .spare_registers = 1,
       .processor = Arm,
       .features = {"dotprod"},
       .rate = 4},
      {.name = "smmla",
       .operands = {{Int8, Int8}, {UInt8, Int8}},
       .sum = Int32,
       .depth = 8,
       .tile = {.rows = 2, .columns = 2},
       .spare_registers = 4,
       .processor = Arm,
       .features = {"i8mm"},
       .rate = 3.9,
       .rates_by_cpu = {{"neoverse-v1", 8},
                        {"neoverse-v2", 8},
                        {"neoverse-n2", 8},
                        {"cortex-a520", 8},
                        {"cortex-a720", 8}}},
      {.name = "vpdpwssd",
       .operands = {{Int16, Int16}},
       .sum = Int32,
       .depth = 2,
       .processor = X86,
       .features = {"avx512vnni", "avxvnni"},
       .rate = 2},
      {.name = "vpmaddwd.i16",
       .operands = {{Int16, Int16}},
       .sum = Int32,
       .depth = 2,
       .spare_registers = 1,
       .processor = X86,
       .features = {"avx2"},
       .rate = 1.5},
      {.name = "vdpbf16ps",
       .operands = {{BFloat16, BFloat16}},
       .sum = Float32,
       .depth = 2,
       .processor = X86,
       .features = {"avx512bf16"},
       .rate = 0.5,
       .rates_by_cpu = {{"znver4", 2}, {"znver5", 2}}},
      {.name = "bfdot",
       .operands = {{BFloat16, BFloat16}},
       .sum = Float32,
       .depth = 2,
       .spare_registers = 1,
       .processor = Arm,
       .features = {"bf16"},
       .rate = 0.6,
       .rates_by_cpu = {{"neoverse-v1", 2}, {"cortex-a720", 2}}},
      {.name = "i32x4.dot",
       .operands = {{UInt8, Int8}, {Int8, Int8}, {UInt8, UInt8}, {Int8, UInt8}},
       .sum = Int32,
       .depth = 4,
       .spare_registers = 4,
       .processor = Wasm,
       .rate = 1.3},
      {.name = "i32x4.dot.i16",
       .operands = {{Int16, Int16}},
       .sum = Int32,
       .depth = 2,
       .spare_registers = 1,
       .processor = Wasm,
       .rate = 1.5},
      {.name = "mma.m16n8k16",
       .operands = {{Float16, Float16}, {BFloat16, BFloat16}},
       .sum = Float32,
       .depth = 16,
       .tile = {.rows = 16, .columns = 8, .threads_down = 8, .threads_across = 4},
       .processor = Gpu,
       .rate = 8},
  };
  return table;
}

const Instruction* find_instruction(std::string_view name) {
  const auto row = std::ranges::find(instruction_table(), name, &Instruction::name);
  return row != instruction_table().end() ? &*row : nullptr;
}

double speedup_for(OperandTypes types, const Machine& machine) {
  double best = 1;
  for (const Instruction& row : instruction_table()) {
    if (row.is_available_on(machine) && contains(row.operands, types)) {
      best = std::max(best, row.rate_on(machine));
    }
  }
  return best;
}

bool Instruction::is_available_on(const Machine& machine) const {
  if (machine.device) return processor == Processor::Gpu && machine.device->has_tensor_cores();
  const Processor own = processor_of(machine.architecture());
  const auto has = [&](std::string_view feature) { return machine.has(feature); };
  return (processor == own || processor == Processor::AnyCpu) &&
         (features.empty() || std::ranges::any_of(features, has));
}

double Instruction::rate_on(const Machine& machine) const {
  const auto own = rates_by_cpu.find(machine.cpu);
  return own != rates_by_cpu.end() ? own->second : rate;
}

Expr portable_definition(const Expr& dot) {
  const auto& [instruction, a_type, b_type, has_nibbles] = *dot->as<Dot>();
  Expr sum;
  for (size_t i = 0; i < dot->operands.size(); i += 2) {
    for (int64_t step = 0; step < instruction->depth; ++step) {
      const Expr b = convert(element_of(dot->operands[i], step, b_type), dot->dtype);
      const Expr a = convert(element_of(dot->operands[i + 1], step, a_type), dot->dtype);
      sum =
          sum ? kernel::apply(ScalarOp::MulAdd, {a, b, sum}) : kernel::apply(ScalarOp::Mul, {a, b});
    }
  }
  return sum;
}

}  // namespace minitvm::kernel
