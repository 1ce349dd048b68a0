#pragma once

// The instructions that multiply and accumulate. Rules choose among the rows of this table,
// `tensorize` rewrites a sum for one, and the cost model reads their rates. A new instruction is a
// row here and an emitter in codegen/llvm/dot.cpp.

#include <map>
#include <string_view>
#include <vector>

#include "backend/ir/expr.h"
#include "support/base/machine.h"

namespace minitvm::kernel {

/// The element types of the two operands of a product A * B.
struct OperandTypes {
  DataType a;
  DataType b;

  bool operator==(const OperandTypes&) const = default;
};

struct Instruction {
  enum class Processor : uint8_t { AnyCpu, X86, Arm, Wasm, Gpu };

  /// The part of the result that one instruction updates, and the threads that share it out. On a
  /// CPU each lane of a vector has an element of its own, and a vector may hold several tiles.
  struct Tile {
    int64_t rows = 1;
    int64_t columns = 1;
    int64_t threads_down = 1;
    int64_t threads_across = 1;
  };

  /// Schedules name the instruction by this.
  std::string_view name;
  std::vector<OperandTypes> operands;
  DataType sum;
  /// How many steps of the depth one instruction takes.
  int64_t depth = 1;
  Tile tile = {};
  /// The vector registers that it needs for intermediate results.
  int64_t spare_registers = 0;

  Processor processor;
  /// The processor needs one of these features, unless there are none.
  std::vector<std::string_view> features = {};
  /// Its multiply-adds a second, over the same core's float32 peak.
  double rate = 1;
  /// The processors on which that rate is another, by LLVM's names.
  std::map<std::string_view, double> rates_by_cpu = {};
  /// If the instruction saturates for some weights, this one takes its place for those.
  std::string_view exact_alternative = {};

  bool is_available_on(const Machine& machine) const;
  double rate_on(const Machine& machine) const;
  /// Whether it takes its operands as words that hold several steps of the depth. The
  /// expression for that is a Dot.
  bool takes_words() const { return depth > 1 && processor != Processor::Gpu; }
};

const std::vector<Instruction>& instruction_table();
/// Gives null if there is no such instruction.
const Instruction* find_instruction(std::string_view name);

/// How many times as fast as float32 the machine multiplies elements of these types. It is at least
/// 1, since they can always be widened.
double speedup_for(OperandTypes types, const Machine& machine);

/// The meaning of a Dot in plain arithmetic, by which any target can run any instruction.
Expr portable_definition(const Expr& dot);

}  // namespace minitvm::kernel
