// The planner gives each node a type for its weights and a type for its activations. A hint on the
// node comes first, and otherwise the first rule in `decide` that applies. Each rule records its
// reason, which is what `explain` shows the user.

#include "transform/precision/plan.h"

#include <algorithm>

#include "backend/ir/instructions.h"
#include "graph/ir/markers.h"
#include "support/base/machine.h"
#include "transform/precision/decisions.h"
#include "transform/precision/int16.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

using namespace ir;

/// A portable library multiplies in a type that was asked for wherever that is faster, even if it
/// is not on this machine.
const Machine& machine_to_plan_for(const PrecisionConfig& config, const Target& target) {
  const bool names_type = config.policy == PrecisionPolicy::MIXED_FP16;
  return is_portable(target) && names_type ? state_of(target).levels[0].machine
                                           : machine_of(target);
}

bool converts_in_one_step(const Machine& machine, DataType narrow) {
  return narrow == DataType::BFloat16 || machine.device || machine.converts_float16();
}

bool feeds_tensor_cores(const Node& node, const Machine& machine) {
  return machine.device && machine.device->has_tensor_cores() && is_product(node);
}

/// A depthwise convolution has so few weights that narrow ones would only cost their widening.
bool is_depthwise(const Function& function, const Node& node) {
  return is_or_holds(node, [&](const Node& inner) {
    return inner.is<Conv>() && inner.as<Conv>()->groups != 1 &&
           function.type(inner.operands[1]).shape.rbegin()[1] == 1;
  });
}

/// Whether the policy rounds only what makes the model faster.
bool weighs_costs(const PrecisionConfig& config, const Machine& machine) {
  // Where no product would be faster, narrow activations at least save a gradient's memory.
  const bool gains = !config.master_weights ||
                     kernel::speedup_for({config.narrow_type, config.narrow_type}, machine) > 1;
  return config.policy == PrecisionPolicy::AUTO_MIXED ||
         (config.policy == PrecisionPolicy::MIXED_FP16 && config.excess_precision == true &&
          gains && !machine.device);
}

class Planner {
 public:
  Planner(const Hazards& hazards, const Decisions& decisions, const PrecisionConfig& config,
          LayerTypes layer_types, Plan& plan)
      : hazards_(hazards),
        decisions_(decisions),
        config_(config),
        layer_types_(std::move(layer_types)),
        plan_(plan) {}

  void add(const Function& function) {
    for (const Node& node : function.body.nodes) {
      add({.function = &function, .outermost = &node}, node, std::nullopt);
    }
  }

 private:
  /// `choice` has the place and name of the node around this one, and `hint` its hint.
  void add(Choice choice, const Node& node, std::optional<DataType> hint) {
    const Function& function = *choice.function;
    if (!node.source.empty()) choice.node = node.source;
    if (config_.node_hints.contains(node.source)) hint = config_.node_hints.at(node.source);
    if (is_container(node)) {
      for (const Region& region : node.regions) {
        for (const Node& inner : region.nodes) add(choice, inner, hint);
      }
      return;
    }
    // The types of calls, tuples and packs are fixed by other functions, or by whoever unpacks
    // them.
    if (node.is<Call, Tuple, Pack>() || is_tagged(node, kCustomVjp) ||
        std::ranges::none_of(function.types_of(node.operands), is_float32)) {
      return;
    }
    choice.at = &node;
    choice.operation = operation_of(node);
    if (hint) {
      choice.set(*hint, *hint, "a hint on the node");
      choice.is_hinted = true;
    } else {
      decide(choice);
    }
    if (!config_.node_hints.contains(node.source) && !is_vetted(choice)) protect_decisions(choice);
    if (choice.is_hinted || !only_moves(function, node)) plan_.push_back(std::move(choice));
  }

  void decide(Choice& choice) const {
    const Node& node = *choice.at;
    const DataType narrow = config_.narrow_type;
    const Machine& machine = machine_to_plan_for(config_, config_.target);
    const bool is_auto = weighs_costs(config_, machine);
    // Rounding a product's weights is safe whatever they multiply.
    const auto keep_activations = [&](DataType type, const char* why) {
      choice.set(is_product(node) ? type : kWide, kWide, why);
    };
    const Listing listing = listing_of(config_, choice.operation);
    const LayerType allowed = layer_types_(choice.node);

    if (const auto hint = operation_hint(config_, choice.operation)) {
      choice.set(*hint, *hint, "a hint on the operation");
      choice.is_hinted = true;
      if (*hint != kWide && meets_mask(choice)) keep_activations(*hint, "it handles a mask");
    } else if (config_.policy == PrecisionPolicy::FP32_ONLY) {
      choice.reason = "the policy";
    } else if (listing == Listing::Wide) {
      choice.reason = "on the wide list";
    } else if (is_auto && multiplies_integers(choice)) {
      choice.reason = "it is quantized";
    } else if (!allowed.has_narrow_weights) {
      choice.reason = "the outputs need it";
    } else if (auto products = faster_products(choice, allowed.factors); !products.empty()) {
      const DataType type = allowed.factors.value();
      // The int16 weights are made from narrow floats as the model is compiled.
      choice.set(is_float(type) ? type : narrow, type,
                 fmt::format("the target multiplies {} faster", name_of(type)));
      choice.rounded_products = std::move(products);
    } else if (config_.master_weights && allowed.factors) {
      choice.reason = "rounding its master weights would cost more than it saves";
    } else if (is_auto && !converts_in_one_step(machine, narrow)) {
      choice.reason = "the target cannot widen float16";
    } else if (listing == Listing::Neither && !is_lookup(choice)) {
      choice.reason = "on neither list";
    } else if ((result_traits(choice) & kAngle) != 0) {
      choice.reason = "it computes an angle";
    } else if (listing == Listing::Neither) {
      choice.set(narrow, kWide, "it looks up rows of a table");
    } else if (meets_mask(choice)) {
      keep_activations(narrow, "it handles a mask");
    } else if (is_fragile(choice)) {
      keep_activations(narrow, "it handles a statistic, a power or an epsilon");
    } else if (narrow == DataType::Float16 && meets_divisor(choice)) {
      keep_activations(narrow, "it handles a divisor or the argument of a logarithm");
    } else if (is_auto && is_depthwise(*choice.function, node)) {
      choice.reason = "it has too few weights to gain";
    } else if (is_auto && !feeds_tensor_cores(node, machine)) {
      keep_activations(narrow, "narrow activations would cost more than they save");
    } else {
      choice.set(narrow, narrow, "on the narrow list");
    }
  }

  /// Widens a node that takes part in a decision. A layer still keeps its narrow weights, since
  /// they are what saves memory and time.
  void protect_decisions(Choice& choice) const {
    const Node& node = *choice.at;
    if (choice.weights == kWide || !decisions_.involve(*choice.function, node)) return;
    const bool is_layer = is_product(node) && decisions_.has_layer(*choice.function, node);
    choice.set(is_layer ? choice.weights : kWide, kWide,
               "it decides a size, a position or a branch");
  }

  bool is_vetted(const Choice& choice) const { return layer_types_(choice.node).is_vetted; }

  bool multiplies_integers(const Choice& choice) const {
    return is_or_holds(*choice.at, [&](const Node& inner) {
      return inner.is<Contract, Conv>() &&
             (hazards_.of(*choice.function, inner.operands[1]) & kDequantized) != 0;
    });
  }

  /// The primitives that would be faster with narrow factors, in a product or in an operator such
  /// as Attention or LSTM that is built on products.
  std::vector<const Node*> faster_products(const Choice& choice,
                                           std::optional<DataType> factors) const {
    // With so few rows a product waits for its weights, and float16 ones are as fast and more
    // exact.
    constexpr int64_t kFewRows = 3;
    const Function& function = *choice.function;
    const Node& node = *choice.at;
    const Machine& machine = machine_to_plan_for(config_, config_.target);
    if (!factors || kernel::speedup_for({*factors, *factors}, machine) == 1 ||
        !(is_product(node) || is_built_on_products(node)) ||
        !(is_vetted(choice) || has_safe_factors(choice))) {
      return {};
    }
    std::vector<const Node*> found;
    const auto consider = [&](const Node& inner) {
      if (!fills_dot_products(function, inner)) return;
      const Dims& result = function.type(inner.results[0]).shape;
      const int64_t rows = product(part(result, 0, result.size() - 1)).range().high;
      const bool has_weights = (hazards_.of(function, inner.operands[1]) & kVaries) == 0;
      if (factors == DataType::Int16 ? has_weights && suits_int16(function, inner)
                                     : !is_product(node) || rows > kFewRows) {
        found.push_back(&inner);
      }
    };
    consider(node);
    for (const Region& region : node.regions) for_each_node(region, consider);
    return found;
  }

  /// Whether a product's factors may be rounded. Its result is not, so a mask may be added to that.
  bool has_safe_factors(const Choice& choice) const {
    const Node& node = *choice.at;
    const Traits factors =
        hazards_.of(*choice.function, node.operands[0]) |
        hazards_.of(*choice.function, node.operands[node.operands.size() > 1 ? 1 : 0]);
    return listing_of(config_, is_product(node) ? choice.operation : "matmul") == Listing::Narrow &&
           (factors & (kMask | kFragile | kStatistic)) == 0 &&
           (result_traits(choice) & kAngle) == 0;
  }

  /// Whether the node computes a divisor, or divides by one that it would have to round first. A
  /// sum may stay narrow, since an addition never underflows and a tiny epsilon is a hazard itself.
  bool meets_divisor(const Choice& choice) const {
    const std::string operation = canonical(choice.operation);
    return (operation != "add" && (result_traits(choice) & kDivisor) != 0) ||
           (operation == "div" && (operand_traits(choice, 1) & kVaries) != 0);
  }

  static bool is_lookup(const Choice& choice) {
    return canonical(choice.operation) == "gather" &&
           choice.function->type(choice.at->operands[0]).rank() > 1;
  }

  Traits operand_traits(const Choice& choice, size_t first = 0) const {
    Traits all = 0;
    for (size_t i = first; i < choice.at->operands.size(); ++i) {
      if (is_narrowed(*choice.at, i)) all |= hazards_.of(*choice.function, choice.at->operands[i]);
    }
    return all;
  }

  Traits result_traits(const Choice& choice) const {
    if (choice.at->results.empty()) return 0;
    return hazards_.of(*choice.function, choice.at->results[0]);
  }

  /// Whether the node reads a constant mask, or passes to a softmax an input that may be a mask.
  /// The factors of a product are never taken for a mask, but its bias may be.
  bool meets_mask(const Choice& choice) const {
    const Traits terms = operand_traits(choice, is_product(*choice.at) ? 2 : 0);
    return (operand_traits(choice) & kMask) != 0 ||
           ((terms & kRawInput) != 0 && (result_traits(choice) & kLogit) != 0);
  }

  bool is_fragile(const Choice& choice) const {
    const bool squares =
        canonical(choice.operation) == "mul" && (result_traits(choice) & kFragile) != 0;
    return squares || (operand_traits(choice) & (kFragile | kStatistic)) != 0;
  }

  const Hazards& hazards_;
  const Decisions& decisions_;
  const PrecisionConfig& config_;
  LayerTypes layer_types_;
  Plan& plan_;
};

}  // namespace

Plan make_plan(const Module& module, const Hazards& hazards, const PrecisionConfig& config,
               const LayerTypes& measured) {
  Plan plan;
  const Decisions decisions(module, hazards);
  const LayerTypes usual = [factors = factor_type(config, config.target)](const std::string&) {
    return LayerType{true, factors};
  };
  Planner planner(hazards, decisions, config, measured ? measured : usual, plan);
  for (const Function& function : module.functions) planner.add(function);
  return plan;
}

std::optional<DataType> factor_type(const PrecisionConfig& config, const Target& target) {
  const Machine& machine = machine_to_plan_for(config, target);
  if (!weighs_costs(config, machine) || machine.device) return std::nullopt;
  const auto speedup = [&](DataType type) {
    // Rounding to integers has no derivative.
    const bool is_allowed =
        (config.policy == PrecisionPolicy::AUTO_MIXED || type == config.narrow_type) &&
        (is_float(type) || !config.master_weights);
    return is_allowed ? kernel::speedup_for({type, type}, machine) : 1;
  };
  // At the same rate bfloat16 is the faster, since it needs no scales.
  const DataType fastest =
      speedup(DataType::Int16) > speedup(DataType::BFloat16) ? DataType::Int16 : DataType::BFloat16;
  return speedup(fastest) > 1 ? std::optional(fastest) : std::nullopt;
}

bool has_node(const Module& module, std::string_view name) {
  return !name.empty() && std::ranges::any_of(module.functions, [&](const Function& function) {
    return any_node(function.body, [&](const Node& node) { return node.source == name; });
  });
}

}  // namespace minitvm::precision
