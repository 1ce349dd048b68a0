#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace minitvm {

struct Machine;

/// The processor that code is generated for.
class Target {
 public:
  /// "native", "x86-64-v3", "x86-64-v4", "aarch64" or an LLVM CPU name.
  Target(std::string_view name = "native");
  Target(const char* name) : Target(std::string_view(name)) {}
  Target(const std::string& name) : Target(std::string_view(name)) {}

  /// The CPU's name, such as "znver3".
  std::string name() const;

  /// For MiniTVM's own use.
  const Machine& machine() const { return *machine_; }

 private:
  std::shared_ptr<const Machine> machine_;
};

}  // namespace minitvm
