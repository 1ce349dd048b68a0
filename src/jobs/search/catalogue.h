#pragma once

#include <minitvm/search_algorithms.h>

#include <map>
#include <string>
#include <string_view>

namespace minitvm::autoschedule {

/// Parses "none", "quick" or "full".
Effort parse_effort(std::string_view name);

/// An algorithm's options, with their defaults.
std::map<std::string, std::string> search_algorithm_options(std::string_view name,
                                                            Effort effort = Effort::Full);

}  // namespace minitvm::autoschedule
