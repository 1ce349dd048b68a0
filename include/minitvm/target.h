#pragma once

#include <minitvm/detail.h>
#include <memory>
#include <string>
#include <string_view>

namespace minitvm {

/// The system and processor that code is generated for.
class Target {
 public:
  /// The name is "native", "portable", "x86-64-portable", "aarch64-portable", "x86-64-windows",
  /// "wasm32", "aarch64", "opencl", "cuda", or an LLVM CPU name such as "x86-64-v3".
  Target(std::string_view name = "native");
  Target(const char* name) : Target(std::string_view(name)) {}
  Target(const std::string& name) : Target(std::string_view(name)) {}

  /// For "native" this gives the CPU's name, such as "znver3".
  std::string name() const;

 private:
  friend struct detail::Internals;
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace minitvm
