#pragma once

// A composite's body can always be batched in its place. Its tag is kept wherever it still tells
// the truth, since derivatives and routines go by it.

#include "graph/ir/ir.h"

namespace minitvm::batching {

class Variation;

enum class Tagging : uint8_t {
  /// The tag describes one example, as a convolution's does, so the body replaces the composite.
  Dropped,
  /// The tag only marks the body, as a checkpoint's does, so each operand stays as it is.
  Marker,
  /// The operation works along any leading axes, and so needs the batch axis on every operand.
  Leading,
  /// The operation works on each element, and its smaller operands broadcast.
  Elementwise,
  /// The user's derivative rules are functions, which are batched in turn.
  CustomRule,
};

Tagging tagging_of(const ir::Function& function, const ir::Node& composite,
                   const Variation& varies);

/// The operation for operands that have one more leading axis.
ir::Composite with_axes_shifted(ir::Composite op);

}  // namespace minitvm::batching
