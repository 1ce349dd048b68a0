#pragma once

#include "jobs/search/gaussian_process.h"

namespace minitvm::autoschedule {

/// How much a point is worth measuring, where lower values are better and `best` is the lowest yet.
double acquisition(BayesianOptions::Acquisition kind, GaussianProcess::Prediction prediction,
                   double best, double exploration_weight);

}  // namespace minitvm::autoschedule
