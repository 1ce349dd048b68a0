#pragma once

#include <minitvm/target.h>
#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "support/base/handle.h"
#include "support/base/system.h"

namespace minitvm {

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
  const System* system = kThisSystem;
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

  Architecture architecture() const { return system->architecture; }
  bool has(std::string_view feature) const {
    return std::ranges::find(features, feature) != features.end();
  }
  /// Whether one instruction converts between float16 and float32.
  bool converts_float16() const { return architecture() == Architecture::AArch64 || has("f16c"); }
};

/// The name of the target that means just this machine.
inline std::string name_of(const Machine& machine) {
  return machine.system == &kLinuxOnArm && machine.cpu == "generic" ? "aarch64" : machine.cpu;
}

/// A kind of processor for which a portable library may have a variant.
struct ProcessorLevel {
  /// The products that a model must have for the variant to be any faster than the next.
  enum class Purpose : uint8_t { Everything, Integers, BFloat16 };

  std::string name;
  Purpose purpose;
  Machine machine;
};

struct Target::State {
  std::string name;
  /// For a portable target, this is the machine that precisions are chosen for and that tuning
  /// records are taken from. If it can be, it is this one.
  Machine machine;
  /// Only a portable target has these, from the fastest to the one that needs the least.
  std::vector<ProcessorLevel> levels;
};

inline const Machine& machine_of(const Target& target) { return state_of(target).machine; }
inline bool is_portable(const Target& target) { return !state_of(target).levels.empty(); }

}  // namespace minitvm
