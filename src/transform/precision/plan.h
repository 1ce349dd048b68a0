#pragma once

#include <minitvm/precision.h>

#include <functional>
#include <optional>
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
  /// The primitive products in the node, if only their factors are rounded, to the type of
  /// `activations`. The node's results and everything else that it computes then stay wide.
  std::vector<const ir::Node*> rounded_products = {};

  void set(DataType for_weights, DataType for_activations, std::string why) {
    weights = for_weights;
    activations = for_activations;
    reason = std::move(why);
    rounded_products.clear();
  }
};

/// A plan points into the module that it was made for. Nodes that only move elements have no entry
/// unless they are hinted, because they work in whatever type they are given.
using Plan = std::vector<Choice>;

/// What the products of a layer may round.
struct LayerType {
  bool has_narrow_weights = false;
  /// This is bfloat16 or int16, and applies only where the target multiplies it faster.
  std::optional<DataType> factors = {};
  /// Whether this was found safe before other layers were quantized. Their rounding would now look
  /// like a decision, and their int32 sums like fragile values.
  bool is_vetted = false;
};
using LayerTypes = std::function<LayerType(const std::string& node)>;

/// Chooses each node's types from the config's hints and lists, the hazards, the decisions and the
/// target. It runs and measures nothing. `measured` overrides what AUTO_MIXED would choose.
Plan make_plan(const ir::Module& module, const Hazards& hazards, const PrecisionConfig& config,
               const LayerTypes& measured = {});

/// The type to which the policy rounds the factors of products on this target, if there is one. It
/// is bfloat16 or int16.
std::optional<DataType> factor_type(const PrecisionConfig& config, const Target& target);

bool has_node(const ir::Module& module, std::string_view name);

}  // namespace minitvm::precision
