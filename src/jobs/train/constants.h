#pragma once

// Exporters store a formula's constants and masks as initializers, just like learnt weights.
// Training must not change them, so they are recognised by their values and by how they are used.

#include <minitvm/tensor.h>

#include "jobs/train/dataflow.h"

namespace minitvm::training {

enum class Role : uint8_t {
  Learnt,
  /// A single number that is most likely the formula's, though some models learn such a one.
  Number,
  /// A value that is never learnt: an exponent, an epsilon, a mask, or the frequencies or the table
  /// of rotations.
  Fixed,
};

/// The role of the module's input at `position`, which is a float weight. `logits` is an output
/// that the loss takes a softmax of, if there is one.
Role role_of(const ir::Module& module, const Dataflow& flow, int64_t position,
             std::optional<ir::Value> logits);

}  // namespace minitvm::training
