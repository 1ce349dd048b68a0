#pragma once

// The nodes that differ between training and inference.

#include <vector>

#include "graph/ir/ir.h"
#include "jobs/train/logits.h"

namespace minitvm::training {

enum class Mode : uint8_t { Training, Inference };

struct BatchNorm {
  const ir::Node* node = nullptr;
  /// The module's inputs that hold its mean and variance, where they are weights.
  Ints statistics;
  /// Whether both statistics are weights, and the node is in a place from which their new values
  /// can become outputs.
  bool can_train = false;
  /// Whether the statistics are also used for something else.
  bool is_tied = false;
};

std::vector<BatchNorm> batch_norms_of(const ir::Module& module);

/// The module with dropout and batch normalisation in the given mode, whichever mode they were
/// exported in. It takes an extra input, a uint64 key that decides what is dropped. Its extra
/// outputs are the next values of the inputs in `statistics`, and nodes with any other statistics
/// stay in inference mode. If there is a final activation, its node is replaced by the logits.
ir::Module in_mode(const ir::Module& module, Mode mode, const Ints& statistics,
                   const FinalActivation& activation);

}  // namespace minitvm::training
