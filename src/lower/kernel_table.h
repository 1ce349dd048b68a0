#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/machine.h"
#include "lower/kernels.h"
#include "schedule/steps.h"

namespace minitvm::lower {

struct ScheduledNest {
  kernel::Nest nest;
  /// Where each of the nest's sizes stands among the kernel's.
  Ints sizes;
  /// Its place in the program, unless it runs at compile time.
  std::optional<size_t> index;
};

struct ScheduledKernel {
  std::string name;
  kernel::Kernel kernel;
  schedule::Schedule schedule;
  std::vector<ScheduledNest> nests;
};

/// The distinct kernels of a program. Equal ones are scheduled and compiled once.
class KernelTable {
 public:
  explicit KernelTable(const Machine& machine) : machine_(machine) {}

  /// The result's parameters and sizes correspond to the given kernel's by position.
  const ScheduledKernel& add(const FusedKernel& fused);

  const std::deque<ScheduledKernel>& kernels() const { return kernels_; }
  /// The nests that run at run time, by index.
  const std::vector<kernel::Nest>& nests() const { return nests_; }

 private:
  const Machine& machine_;
  std::deque<ScheduledKernel> kernels_;
  std::unordered_map<std::string, size_t> by_text_;
  std::vector<kernel::Nest> nests_;
};

}  // namespace minitvm::lower
