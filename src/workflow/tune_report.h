#pragma once

#include <minitvm/tune.h>

#include <string>

namespace minitvm::workflow {

/// As text for people. `TuneResult::html` gives the longer form.
/// For a progress bar.
std::string status_text(const TuneProgress& progress);

std::string report(const TuneResult& result);
std::string report(const autoschedule::Measurement& measurement);
std::string report(const autoschedule::SearchStats& stats);

}  // namespace minitvm::workflow
