#pragma once

#include <minitvm/precision.h>

#include <vector>

#include "graph/ir/ir.h"
#include "transform/precision/hazards.h"

namespace minitvm::precision {

/// The types chosen for one node. The node is an imported operator, a composite, or a primitive
/// that lies inside neither.
struct Choice : NodePrecision {
  const ir::Function* function = nullptr;
  const ir::Node* at = nullptr;
  /// The node at the top level of the function that is `at` or contains it.
  const ir::Node* outermost = nullptr;
  bool is_hinted = false;
  /// Whether only the factors of the products in the node are rounded, to the type of
  /// `activations`. Its results and everything else that it computes then stay wide.
  bool rounds_only_factors = false;

  void set(DataType for_weights, DataType for_activations, std::string why) {
    weights = for_weights;
    activations = for_activations;
    reason = std::move(why);
    rounds_only_factors = false;
  }
};

/// A plan points into the module that it was made for. Nodes that only move elements have no entry
/// unless they are hinted, because they work in whatever type they are given.
using Plan = std::vector<Choice>;

/// Chooses each node's types from the config's hints and lists, the hazards, the decisions and the
/// target. It runs and measures nothing.
Plan make_plan(const ir::Module& module, const Hazards& hazards, const PrecisionConfig& config);

/// Whether the policy rounds the factors of products to bfloat16 on this target.
bool rounds_factors(const PrecisionConfig& config, const Target& target);

bool has_node(const ir::Module& module, std::string_view name);

}  // namespace minitvm::precision
