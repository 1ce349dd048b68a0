#pragma once

#include <minitvm/precision.h>

#include "compile/pipeline/options.h"

namespace minitvm::precision {

/// The order of the rows is that of the arguments of Python's PrecisionConfig.
inline OptionTable options_of(PrecisionConfig& o) {
  return {{"policy", custom(o.policy), "The rule that decides each node's type"},
          {"narrow_type", custom(o.narrow_type), "The 16-bit type: float16 or bfloat16"},
          {"narrow_ops", &o.narrow_ops, "The operation types that may run in the narrow type"},
          {"wide_ops", &o.wide_ops, "The operation types that stay in float32"},
          {"node_hints", custom(o.node_hints), "Types for single nodes, which override every rule"},
          {"operation_hints", custom(o.operation_hints),
           "Types for operations, which override the policy"},
          {"master_weights", &o.master_weights,
           "Keep the weights in float32, and cast them in the graph"},
          {"loss_scale", &o.loss_scale, "The initial loss scale of mixed-precision training"},
          {"dynamic_loss_scale",
           &o.dynamic_loss_scale,
           "Adapt the loss scale to overflows",
           {.flag = "--fixed-loss-scale"}},
          target_option(o.target),
          {"samples", custom(o.samples), "The inputs to measure or calibrate on"},
          {"tolerance", &o.tolerance,
           "The relative error of the outputs that --precision measured allows"},
          {"excess_precision", &o.excess_precision,
           "Leave an activation wide where rounding it would slow a CPU"}};
}

}  // namespace minitvm::precision
