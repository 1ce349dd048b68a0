#pragma once

#include <minitvm/tune.h>

#include <string>

namespace minitvm::report {

/// Returns the line that is shown beside a progress bar.
std::string status_text(const TuneProgress& progress);

// These functions make short, readable text of results. `TuneResult::html` gives the longer form.
std::string summary(const TuneResult& result);
std::string summary(const autoschedule::Measurement& measurement);
std::string summary(const autoschedule::SearchStats& stats);

}  // namespace minitvm::report
