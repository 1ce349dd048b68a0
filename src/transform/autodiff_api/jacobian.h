#pragma once

#include "transform/autodiff/derive.h"
#include "transform/batching/batch.h"

namespace minitvm::autodiff {

enum class Direction : uint8_t {
  /// One pass for each element of `wrt`.
  Forward,
  /// One pass for each element of the outputs.
  Reverse,
  /// Whichever makes fewer passes, but reverse if the user gave a rule for that mode alone.
  Cheaper,
};

struct JacobianContext {
  ir::Builder& builder;
  Functions& functions;
  batching::Library library;
  SharedRules rules = {};
};

/// Gives the derivative of each output by each of `wrt`, which are all float tensors. A block has
/// the output's axes and then the input's. The passes are batched.
std::vector<ir::Values> jacobian(const JacobianContext& context, const ir::Values& outputs,
                                 const ir::Values& wrt, Direction direction);

}  // namespace minitvm::autodiff
