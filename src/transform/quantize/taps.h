// Bringing values out of a model while it is rewritten, also from inside its branches and loops.

#pragma once

#include <map>
#include <set>

#include "transform/quantize/editor.h"

namespace minitvm::quantize {

/// Each tap is a further output of the model: a float32 matrix to which the model adds rows as it
/// runs. A tap in a loop gets rows at every turn, and one in a branch that is not taken gets none.
class Taps {
 public:
  struct Site {
    /// The node whose rule adds the rows.
    const ir::Node* node;
    int64_t columns;
  };

  /// It must be made before the editor runs.
  Taps(Editor& editor, const ir::Module& module, const std::vector<Site>& sites);

  /// The last axis of `rows` runs over the columns.
  void add(size_t tap, const nn::Array& rows);

  /// As Editor::copy, but a branch or a loop also passes on the taps that are inside it.
  nn::Arrays copy(const ir::Node& node, const nn::Arrays& operands);

  /// Adds the taps to the model's outputs, in order.
  void finish();

 private:
  Editor& editor_;
  /// The rows so far.
  ir::Values rows_;
  /// The taps inside each container.
  std::map<const ir::Node*, Ints> inside_;
};

}  // namespace minitvm::quantize
