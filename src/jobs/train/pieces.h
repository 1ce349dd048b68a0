#pragma once

// A batch whose samples differ in shape is padded into one piece if the model ignores padding.
// Otherwise each sample is a piece, and their gradients are summed. The result is the same.

#include "jobs/train/trainer.h"

namespace minitvm::training {

/// Whether the batches of this data are padded. A model that takes a mask may still pool over the
/// padding, so the first time this tries one sample both ways.
bool is_padded(TrainerState& state, const io::LazyArrays& arrays);

std::vector<NamedTensors> read_pieces(const Recipe& recipe, const io::LazyArrays& arrays,
                                      std::span<const int64_t> samples, bool pads);

/// The pieces of a batch that a caller gave, for a step of this kind. There are none if the batch
/// surely is one as it stands.
std::vector<NamedTensors> pieces_of(TrainerState& state, StepKind kind, const NamedTensors& batch);

}  // namespace minitvm::training
