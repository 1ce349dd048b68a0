#pragma once

#include <minitvm/tune.h>

#include <string>

namespace minitvm::report {

/// The line beside a progress bar.
std::string status_text(const TuneProgress& progress);

// Results as short text for people. `TuneResult::html` gives the longer form.
std::string summary(const TuneResult& result);
std::string summary(const autoschedule::Measurement& measurement);
std::string summary(const autoschedule::SearchStats& stats);

}  // namespace minitvm::report
