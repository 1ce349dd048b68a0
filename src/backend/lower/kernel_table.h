#pragma once

#include <minitvm/schedule.h>

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "backend/ir/loops.h"
#include "backend/lower/kernels.h"
#include "backend/schedule/defaults.h"
#include "support/base/machine.h"

namespace minitvm::lower {

struct ScheduledNest {
  kernel::Nest nest;
  /// Where each of the nest's sizes stands among the kernel's.
  Ints sizes;
  /// The nest's index in the program. A nest that runs at compile time has none.
  std::optional<size_t> index;
};

struct ScheduledKernel {
  std::string name;
  /// The first of the equal kernels that was added.
  FusedKernel fused;
  /// That kernel's constants, by the names of their parameters.
  std::map<std::string, Tensor> constants;
  autoschedule::ScheduleConfig schedule;
  std::vector<ScheduledNest> nests;
};

/// A digest of the kernel's text, which is equal for kernels that compute the same thing. Tuning
/// records are found by it.
std::string key_of(const kernel::Kernel& kernel);

/// The schedules to use in place of the default ones.
struct ChosenSchedules {
  /// These come from the user, and an illegal one is an Error.
  autoschedule::Schedules demanded;
  /// These come from the tuner, perhaps that of another version, and an illegal one is ignored.
  autoschedule::Schedules recorded;
  /// Whether default schedules may use Winograd's method.
  bool winograd = true;
};

/// The distinct kernels of a program. Equal ones are scheduled and compiled once.
class KernelTable {
 public:
  KernelTable(const Machine& machine, const ChosenSchedules& chosen)
      : machine_(machine), chosen_(chosen) {}

  /// The result's parameters and sizes correspond to the given kernel's by position.
  const ScheduledKernel& add(const FusedKernel& fused, const Fusion& fusion);
  /// Adds a nest that belongs to no kernel, under a name that ends in `stem`, and gives its index.
  /// Equal ones are compiled once.
  size_t add_nest(kernel::Nest nest, const std::string& stem);

  const std::deque<ScheduledKernel>& kernels() const { return kernels_; }
  /// The nests that run at run time, by index.
  const std::vector<kernel::Nest>& nests() const { return nests_; }

 private:
  schedule::Scheduled choose_schedule(const ScheduledKernel& made, const std::string& key) const;

  const Machine& machine_;
  const ChosenSchedules& chosen_;
  std::deque<ScheduledKernel> kernels_;
  std::unordered_map<std::string, size_t> by_key_;
  std::vector<kernel::Nest> nests_;
  std::unordered_map<std::string, size_t> nests_by_key_;
};

}  // namespace minitvm::lower
