#pragma once

// A derivative works on its own copy of the nodes between `wrt` and the outputs, because loops,
// branches and calls have to be rebuilt to return more. For h = 2 * x and y = h * h * h, the
// gradient by x is
//
//     h' = 2 * x
//     g  = 2 * 3 * h' * h'
//
// Nothing in g uses h, and yet the derivative of g by h is 12 * h. A caller that lets users
// differentiate by intermediate values therefore records each copy here. Differentiating by h then
// means differentiating by h and h' together.
//
// A copy inside a region would be out of reach once the region is closed. So a derivative that is
// taken inside a region goes on using the original values from around the region.

#include <map>

#include "graph/ir/rewriter.h"

namespace minitvm::autodiff {

/// The copies that derivatives have made of the values of one builder.
class Copies {
 public:
  /// The first value of the innermost open region. The caller sets it before each derivative.
  ir::Value region_start{};

  /// The value itself, followed by its copies and by the copies of those.
  ir::Values with_copies(ir::Value value) const;

  /// Whether the node belongs to a region around the open one, so that its own results are used.
  bool keeps_results(const ir::Builder& builder, const ir::Node& node) const;

  /// Records that a node was rewritten to `results`, and returns the equal values that later nodes
  /// must use. The rewriting began when `first_new` was the builder's next value.
  ir::Values record(ir::Rewriter& rewriter, const ir::Node& node, ir::Values results,
                    ir::Value first_new);

 private:
  std::multimap<ir::Value, ir::Value> by_original_;
};

}  // namespace minitvm::autodiff
