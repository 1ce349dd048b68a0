#pragma once

#include <minitvm/schedule.h>

#include <string_view>

namespace minitvm::autoschedule {

/// The inverse of `to_string`. Throws Error, listing the names, for any other.
ScheduleTransform parse_transform(std::string_view name);

}  // namespace minitvm::autoschedule
