#pragma once

#include "jobs/search/points.h"

namespace minitvm::autoschedule {

/// The point that challenges `population[member]`, made from three distinct other members.
Point differential_trial(const Choices& choices, const Points& population, int64_t member,
                         double crossover_rate, SearchRandom& random);

}  // namespace minitvm::autoschedule
