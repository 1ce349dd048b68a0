#include "backend/codegen/processors.h"

#include "backend/codegen/features.h"
#include "support/base/containers.h"

namespace minitvm::codegen {

Machine machine_with(const System& system, std::string cpu, std::vector<std::string> features) {
  Machine machine{&system, std::move(cpu), std::move(features)};
  if (machine.has("avx512vl")) {
    machine.vector_bytes = 64;
    machine.vector_registers = 32;
    machine.l2_bytes = 1 << 20;
  } else if (machine.has("avx")) {
    machine.vector_bytes = 32;
  } else if (system.architecture == Architecture::AArch64) {
    machine.vector_registers = 32;
    machine.l1_bytes = 64 << 10;
  }
  return machine;
}

std::vector<ProcessorLevel> processor_levels(const System& system) {
  using enum ProcessorLevel::Purpose;
  using Features = std::vector<std::string>;
  const auto level = [&](const char* name, ProcessorLevel::Purpose purpose, const char* cpu,
                         Features features) {
    return ProcessorLevel{name, purpose, machine_with(system, cpu, std::move(features))};
  };
  if (system.architecture == Architecture::AArch64) {
    return {level("aarch64-bf16", BFloat16, "neoverse-v1", {"dotprod", "i8mm", "bf16"}),
            level("aarch64-i8mm", Integers, "neoverse-v1", {"dotprod", "i8mm"}),
            level("aarch64-dotprod", Integers, "generic", {"dotprod"}),
            level("aarch64-neon", Everything, "generic", {})};
  }
  const Features v2{"ssse3", "sse4.1", "sse4.2", "popcnt"};
  const Features v3 = joined(v2, {"avx", "f16c", "fma", "avx2", "bmi", "bmi2", "lzcnt"});
  const Features v4 = joined(v3, {"avx512f", "avx512dq", "avx512cd", "avx512bw", "avx512vl"});
  // Intel's processors have the bfloat16 instruction too, but are faster without it.
  return {level("x86-64-v4-bf16", BFloat16, "znver4",
                joined(v4, {"avx512vnni", "avx512bf16", kOnlyOnAmd.name})),
          level("x86-64-v4-vnni", Integers, "x86-64-v4", joined(v4, {"avx512vnni"})),
          level("x86-64-v4", Everything, "x86-64-v4", v4),
          level("x86-64-v3-vnni", Integers, "alderlake", joined(v3, {"avxvnni"})),
          level("x86-64-v3", Everything, "x86-64-v3", v3),
          level("x86-64-v2", Everything, "x86-64-v2", v2)};
}

}  // namespace minitvm::codegen
