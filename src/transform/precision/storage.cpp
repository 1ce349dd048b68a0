// A weight often reaches its layer through a transpose, a slice, a loop or a call. A union-find
// puts the values that are such views of one another into one class, which must have one type.
// Every use demands a type of its class, and the class is narrow only if all the demands agree.

#include "transform/precision/storage.h"

#include <numeric>
#include <unordered_map>

#include "graph/ir/markers.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

using namespace ir;
using Numbers = std::vector<size_t>;

class Classes {
 public:
  Classes(const Module& module, const Numbering& numbers, const Hazards& hazards, const Plan& plan)
      : module_(module), numbers_(numbers), hazards_(hazards), parents_(numbers.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
    for (const Choice& choice : plan) choices_[choice.at] = &choice;
    const Function& entry = module.entry();
    for (size_t i = 0; i < module.inputs.size(); ++i) {
      const Value param = entry.body.params[i];
      if (module.inputs[i].weight) {
        add_weight(entry, param);
      } else {
        keep_wide(entry, {param});
      }
    }
    for (const Function& function : module.functions) {
      add(function, function.body);
      keep_wide(function, function.body.results);
    }
  }

  std::vector<DataType> types() {
    std::vector<std::optional<DataType>> agreed(parents_.size());
    const auto agree = [&](size_t value, DataType type) {
      std::optional<DataType>& common = agreed[find(value)];
      common = common.value_or(type) == type ? type : kWide;
    };
    for (const auto& [value, type] : demands_) agree(value, type);
    std::vector<bool> is_factor(parents_.size());
    for (const size_t value : factors_) is_factor[find(value)] = true;
    for (const auto& [value, type] : wishes_) {
      if (!is_factor[find(value)]) agree(value, type);
    }
    std::vector<bool> has_weight(parents_.size());
    for (const size_t weight : weights_) has_weight[find(weight)] = true;
    return map_each(sequence(0, parents_.size()), [&](int64_t value) {
      return has_weight[find(value)] ? agreed[find(value)].value_or(kWide) : kWide;
    });
  }

 private:
  size_t find(size_t value) {
    while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
    return value;
  }

  void unite(const Numbers& a, const Numbers& b) {
    for (size_t i = 0; i < a.size(); ++i) parents_[find(a[i])] = find(b[i]);
  }

  void keep_wide(const Function& function, const Values& values) {
    for (const size_t value : numbers_(function, values)) demands_.emplace_back(value, kWide);
  }

  void add_weight(const Function& function, Value value) {
    weights_.push_back(numbers_(function, value));
    if ((hazards_.of(function, value) & (kMask | kFragile)) != 0) keep_wide(function, {value});
  }

  void add(const Function& function, const Region& region) {
    for (const Node& node : region.nodes) add(function, node);
  }

  void add(const Function& function, const Node& node) {
    const Numbers operands = numbers_(function, node.operands);
    const Numbers results = numbers_(function, node.results);
    if (choices_.contains(&node)) {
      add_choice(*choices_.at(&node));
    } else if (node.is<Constant>()) {
      add_weight(function, node.results[0]);
    } else if (const auto* call = node.as<Call>()) {
      const Function& callee = module_.function(call->callee);
      unite(operands, numbers_(callee, callee.body.params));
      keep_wide(function, node.results);
    } else if (node.is<Composite>() && (is_container(node) || only_moves(function, node))) {
      unite(operands, numbers_(function, node.regions[0].params));
      unite(results, numbers_(function, node.regions[0].results));
      add(function, node.regions[0]);
    } else if (only_moves(function, node)) {
      unite(operands, Numbers(operands.size(), results[0]));
    } else {
      add_other(function, node);
    }
  }

  void add_choice(const Choice& choice) {
    const Function& function = *choice.function;
    const Node& node = *choice.at;
    const bool rounds_only_factors = !choice.rounded_products.empty();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      // Beside wide activations, a narrow bias would lose digits and save next to nothing.
      const bool is_bias = function.type(node.operands[i]).rank() < 2;
      const bool is_factor = is_product(node) && i < 2;
      const DataType type = !is_narrowed(node, i) ? kWide
                            : rounds_only_factors ? (is_factor ? choice.weights : kWide)
                            : is_bias             ? choice.activations
                                                  : choice.weights;
      const size_t value = numbers_(function, node.operands[i]);
      const bool is_wish = type != kWide && choice.activations == kWide && !choice.is_hinted;
      (is_wish ? wishes_ : demands_).emplace_back(value, type);
      if (rounds_only_factors && is_factor) factors_.push_back(value);
    }
    keep_wide(function, node.results);
    for (const Region& region : node.regions) {
      for_each_node(region, [&](const Node& inner) {
        if (inner.is<Call>()) keep_parameters_wide(inner.as<Call>()->callee);
      });
    }
  }

  void keep_parameters_wide(const std::string& name) {
    const Function& callee = module_.function(name);
    keep_wide(callee, callee.body.params);
  }

  /// Adds a node that has no entry in the plan. Its operands, carries and results keep their types,
  /// and only a scan's sequences may be narrow.
  void add_other(const Function& function, const Node& node) {
    const size_t fixed = node.is<Scan>() ? node.as<Scan>()->carries : node.operands.size();
    keep_wide(function, joined(part(node.operands, 0, fixed), node.results));
    for (const Region& region : node.regions) {
      keep_wide(function, joined(part(region.params, 0, fixed), region.results));
      if (node.is<Scan>()) {
        unite(numbers_(function, node.operands), numbers_(function, region.params));
      }
      add(function, region);
    }
    if (!is_tagged(node, kCustomVjp)) return;
    for (const auto& [key, setting] : node.as<Composite>()->settings) {
      if (const auto* name = std::get_if<std::string>(&setting)) keep_parameters_wide(*name);
    }
  }

  const Module& module_;
  const Numbering& numbers_;
  const Hazards& hazards_;
  std::unordered_map<const Node*, const Choice*> choices_;
  Numbers parents_;
  Numbers weights_;
  std::vector<std::pair<size_t, DataType>> demands_;
  /// A use that widens its weights again gains as much from either narrow type. So it gives way to
  /// a product that needs its factors in one, as where an embedding table is also the last layer.
  std::vector<std::pair<size_t, DataType>> wishes_;
  Numbers factors_;
};

}  // namespace

Storage::Storage(const Module& module, const Hazards& hazards, const Plan& plan)
    : numbers_(module), types_(Classes(module, numbers_, hazards, plan).types()) {}

DataType Storage::of(const Function& function, Value value) const {
  const Type& type = function.type(value);
  return is_float32(type) ? types_[numbers_(function, value)] : type.dtype;
}

}  // namespace minitvm::precision
