#pragma once

#include <string>
#include <utility>
#include <vector>

#include "backend/lower/frame.h"

namespace minitvm::lower {

/// The flags that one function's kernels raise when a value overflows float16, and the code that
/// turns them into an error. A function that checks nothing gets no memory and no code from it.
class OverflowFlags {
 public:
  OverflowFlags(Frame& frame, const ir::Function& function, const Lifetimes& lifetimes);

  /// Emits the code that clears the flags. The first overflow ends the run, so once is enough.
  void clear();

  /// Sets flags aside for a launch of the kernel, and gives the address of the first.
  host::Address add(const kernel::Kernel& kernel);
  const host::Address& any() const { return any_; }

  /// Emits the code that ends the run if a kernel added since the last report has raised a flag. On
  /// a GPU that waits for the device, so it is put off until the host acts on what kernels
  /// computed.
  void report();

 private:
  Condition is_clear(const host::Address& flag);

  Frame& frame_;
  const Symbol raised_{"overflow", {0, 1}};
  int64_t count_ = 0;
  int64_t used_ = 0;
  /// The flag that is raised with any other. The others follow it.
  host::Address any_;
  /// The flags that no code reads yet, each with the name of its node, in the order of the
  /// launches.
  std::vector<std::pair<host::Address, std::string>> unreported_;
};

}  // namespace minitvm::lower
