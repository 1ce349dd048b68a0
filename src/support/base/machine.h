#pragma once

#include <minitvm/target.h>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "support/base/handle.h"

namespace minitvm {

enum class Architecture : uint8_t { X86_64, AArch64 };

/// A GPU. The limits are those of one block.
struct Device {
  enum class Api : uint8_t { OpenCl, Cuda };

  Api api = Api::OpenCl;
  int64_t max_threads = 0;
  int64_t shared_bytes = 0;
  /// CUDA's compute capability, which is 80 for sm_80.
  int64_t capability = 0;

  bool has_tensor_cores() const { return capability >= 80; }
};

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
  /// The cache that the cores share.
  int64_t l3_bytes = 16 << 20;
  /// If there is a GPU, it runs the kernels, and the processor only launches them.
  std::optional<Device> device;
};

struct Target::State {
  Machine machine;
};

inline const Machine& machine_of(const Target& target) { return state_of(target).machine; }

}  // namespace minitvm
