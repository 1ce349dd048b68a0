#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace minitvm {

enum class Architecture : uint8_t { X86_64, AArch64 };

/// What the compiler knows of a Target.
struct Machine {
  Architecture architecture = Architecture::X86_64;
  std::string cpu;
  /// The instruction set extensions that code may use, by LLVM's names.
  std::vector<std::string> features;
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  /// Data cache sizes of one core.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
};

}  // namespace minitvm
