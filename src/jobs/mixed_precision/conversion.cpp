#include "jobs/mixed_precision/conversion.h"

#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "jobs/mixed_precision/measure.h"
#include "transform/optimize/fold_scales.h"
#include "transform/precision/casts.h"
#include "transform/precision/config.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

ir::Module prepared(const ir::Module& module, const PrecisionConfig& config) {
  for (const auto& [name, type] : config.node_hints) expect_node(module, name);
  if (config.master_weights || config.policy == PrecisionPolicy::FP32_ONLY) return module;
  // Batch norms are folded into the weights before those are rounded. One that the user has given a
  // hint for, or taken off the narrow list, has to stay.
  bool has_folded = false;
  const auto is_chosen = [&](const ir::Node& node, const optimize::ChannelMap& map, bool) {
    const std::string operation = operation_of(node);
    const bool folds = map.is_batch_norm && !config.node_hints.contains(node.source) &&
                       !operation_hint(config, operation) &&
                       listing_of(config, operation) == Listing::Narrow;
    has_folded |= folds;
    return folds;
  };
  const ir::Module folded = optimize::fold_chosen_scales(module, is_chosen);
  return has_folded ? optimize::without_spent_weights(module, folded) : module;
}

}  // namespace

Conversion::Conversion(const Graph& graph, const PrecisionConfig& config)
    : module(prepared(module_of(graph), config)),
      hazards(module, config.narrow_type),
      plan(make_plan(module, hazards, config)) {
  if (config.policy == PrecisionPolicy::DYNAMIC_MIXED) {
    plan = measured(module, hazards, plan, config);
  }
}

Graph narrow_floats(const Graph& graph, const PrecisionConfig& config) {
  if (changes_nothing(config)) return graph;
  return when_specialized(graph, [config](const Graph& model) {
    const Conversion conversion(model, config);
    return graph_of(
        apply_plan(conversion.module, conversion.hazards, conversion.plan, config.master_weights));
  });
}

}  // namespace minitvm::precision
