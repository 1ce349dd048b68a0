#pragma once

#include <string>
#include <variant>
#include <vector>

#include "backend/schedule/steps.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

struct Refusal {
  std::string reason;
};

/// The nests that compute a kernel, in the order in which they run. Local buffers among their
/// parameters pass from one to the next. An illegal schedule is routine in a search, so it gives a
/// reason rather than an error.
std::variant<std::vector<kernel::Nest>, Refusal> apply(const kernel::Kernel& kernel,
                                                       const autoschedule::ScheduleConfig& config,
                                                       const Machine& machine);

/// The buffers that these nests can fill at compile time, from constants. On a GPU, none.
kernel::Buffers prepared_buffers(const std::vector<kernel::Nest>& nests);

}  // namespace minitvm::schedule
