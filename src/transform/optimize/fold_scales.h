// Folding batch norms, and other scales and shifts by channel, into the weights before them:
//
//   (x * w + b) * s + t  =  x * (w * s) + (b * s + t)
//
// The compiler does this to every model. Mixed precision and quantization do it earlier, since they
// must round the folded weights, and so the pass also sees into the nodes of an imported model.

#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "transform/optimize/use_def.h"

namespace minitvm::optimize {

/// A node that multiplies each channel of one operand by a constant, and then adds a constant.
struct ChannelMap {
  size_t operand = 0;
  int64_t axis = 0;
  std::vector<double> factors;
  std::vector<double> shifts;
  bool is_batch_norm = false;
};

/// What the node does, if it is a batch norm in inference, or a Mul or an Add by finite constants
/// that vary along one axis.
std::optional<ChannelMap> channel_map(const ir::Function& function, const UseDef& use_def,
                                      const ir::Node& node);

/// Says whether to fold a node. Where there is no bias to take its shifts, an addition would stay.
using FoldChoice = std::function<bool(const ir::Node&, const ChannelMap&, bool has_bias)>;

/// Folds the chosen nodes. The operands of imported nodes are never replaced, so one of their
/// weights is only changed in place, and only if nothing else reads it.
ir::Module fold_chosen_scales(const ir::Module& module, const FoldChoice& is_chosen);

}  // namespace minitvm::optimize
