#pragma once

#include "jobs/train/trainer.h"

namespace minitvm::training {

/// Tunes a step on the first `rows` samples of this batch, and records the winners. Returns a
/// sentence on the result.
std::string tune_step(const TrainerState& state, const Runner& runner, const NamedTensors& batch,
                      int64_t rows, double seconds);

}  // namespace minitvm::training
