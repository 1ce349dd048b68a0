#pragma once

// A checkpoint is an .npz file. It holds the state's tensors under their own names, and a few
// arrays for the counts, the history and the identity of the run.

#include "jobs/train/options.h"
#include "jobs/train/trainer.h"

namespace minitvm::training {

/// The identity of a run, which covers the model, the loss and the options.
Identity identity_of(const Recipe& recipe);

/// Adds an entry for a graph that is known only by its text. Another build of MiniTVM may trace the
/// same function differently, so the entry is compared only with one that the same build wrote.
void identify_by_text(Identity& identity, const std::string& name, const ir::Module& module);

/// Whether a file starts as a checkpoint does. It may still be damaged.
bool looks_like_checkpoint(std::string_view contents);

/// Throws Error, and leaves any earlier file, if a weight is not finite.
void write_checkpoint(const std::filesystem::path& path, const TrainerState& state,
                      const Identity& identity, const History& history);

/// Throws Error, and changes nothing, unless the file is sound and agrees with all of `identity`.
/// Finding constants, ties and aliases takes heuristics that may change between releases, so the
/// file decides. The state goes on training the weights that its run trained, and `identity` is
/// updated.
History read_checkpoint(const std::filesystem::path& path, TrainerState& state, Identity& identity);

}  // namespace minitvm::training
