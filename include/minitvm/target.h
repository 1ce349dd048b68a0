#pragma once

#include <minitvm/detail.h>
#include <memory>
#include <string>
#include <string_view>

namespace minitvm {

/// The processor that code is generated for.
class Target {
 public:
  /// The name is "native", "x86-64-v3", "x86-64-v4", "aarch64", "opencl", "cuda" or an LLVM CPU
  /// name.
  Target(std::string_view name = "native");
  Target(const char* name) : Target(std::string_view(name)) {}
  Target(const std::string& name) : Target(std::string_view(name)) {}

  /// The CPU's name, such as "znver3".
  std::string name() const;

 private:
  friend struct detail::Internals;
  struct State;

  std::shared_ptr<const State> state_;
};

}  // namespace minitvm
