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
  /// Whether both are, and new values for them can get out of where the node is.
  bool can_train = false;
  /// Whether they serve as something else too.
  bool is_tied = false;
};

std::vector<BatchNorm> batch_norms_of(const ir::Module& module);

/// The module with dropout and batch normalisation in one mode, whichever they were exported in.
/// It takes a further input, a uint64 that decides what is dropped, and gives further outputs, the
/// next value of each of the inputs in `statistics`. Nodes with other statistics never train.
/// The head's node, if there is one, gives the logits.
ir::Module in_mode(const ir::Module& module, Mode mode, const Ints& statistics, const Head& head);

}  // namespace minitvm::training
