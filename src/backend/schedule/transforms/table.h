#pragma once

// A transform has one form, the public ScheduleParam, whether it comes from a user, a stored file
// or the default rules. One table says what each kind is called, what arguments it takes, and which
// function of transforms.h carries it out.

#include <minitvm/schedule.h>

#include <string_view>

#include "backend/schedule/plan.h"

namespace minitvm::schedule {

using Param = autoschedule::ScheduleParam;

/// The inverse of `to_string`. Throws Error, listing the names, for any other.
autoschedule::ScheduleTransform parse_transform(std::string_view name);

/// Throws Error unless the parameter has as many factors and names as its transform takes.
void check_arguments(const Name& subject, const Param& param);

/// Applies transforms to a plan, checking each as far as is possible before extents are known.
/// After Illegal is thrown, the plan is of no further use.
void apply_transform(Plan& plan, const autoschedule::ScheduleConfig::Entry& entry);
void apply_transforms(Plan& plan, const autoschedule::ScheduleConfig& config);

}  // namespace minitvm::schedule
