#pragma once

#include <minitvm/precision.h>

#include <vector>

#include "graph/ir/ir.h"
#include "transform/precision/hazards.h"

namespace minitvm::precision {

/// The types for one node: an imported one, a composite, or a primitive that is in neither.
struct Choice : NodePrecision {
  const ir::Function* function = nullptr;
  const ir::Node* at = nullptr;
  /// The node of the function's own body that it is or lies in.
  const ir::Node* outermost = nullptr;
  bool is_hinted = false;

  void set(DataType for_weights, DataType for_activations, std::string why) {
    weights = for_weights;
    activations = for_activations;
    reason = std::move(why);
  }
};

/// It points into its module. Nodes that only move elements have no choice unless they are hinted:
/// they work in whatever type they are given.
using Plan = std::vector<Choice>;

/// By the hints, the lists, the hazards, the decisions and the target. Nothing is measured.
Plan make_plan(const ir::Module& module, const Hazards& hazards, const PrecisionConfig& config);

bool has_node(const ir::Module& module, std::string_view name);

}  // namespace minitvm::precision
