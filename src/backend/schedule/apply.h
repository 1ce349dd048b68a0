#pragma once

#include <minitvm/schedule.h>

#include <string>
#include <variant>
#include <vector>

#include "backend/ir/loops.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

struct Plan;

struct Refusal {
  std::string reason;
};

/// The nests that compute a kernel, in the order in which they run. Local buffers among their
/// parameters pass from one to the next. An illegal schedule is routine in a search, so it gives a
/// reason rather than an error.
using Applied = std::variant<std::vector<kernel::Nest>, Refusal>;

Applied apply(const kernel::Kernel& kernel, const autoschedule::ScheduleConfig& config,
              const Machine& machine);

/// Does the second half of `apply`, for a plan whose transforms have been applied already.
Applied make_nests(const Plan& plan, const Machine& machine);

/// The buffers that these nests can fill at compile time from constants, such as packed weights. On
/// a GPU there are none.
kernel::Buffers prepared_buffers(const std::vector<kernel::Nest>& nests);

}  // namespace minitvm::schedule
