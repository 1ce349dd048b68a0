#include "transform/precision/batch_norm.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "support/symbolic/axes.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

using namespace ir;
using Channels = std::vector<double>;

/// A weight whose elements along an axis each belong to one channel of a result.
struct Term {
  size_t input;
  int64_t axis;
  bool is_bias;
};

/// x * factors + shifts, with both along the axis.
Tensor scaled(const Tensor& x, int64_t axis, const Channels& factors, const Channels& shifts) {
  Tensor result(x.dtype(), x.shape());
  const int64_t run = product(to_dims(part(x.shape(), axis + 1))).constant_term();
  const auto from = x.values<float>();
  const auto to = result.values<float>();
  for (int64_t start = 0; start < x.size(); start += run) {
    const size_t channel = start / run % factors.size();
    for (int64_t i = start; i < start + run; ++i) {
      to[i] = static_cast<float>((from[i] * factors[channel]) + shifts[channel]);
    }
  }
  return result;
}

class Folder {
 public:
  explicit Folder(const Module& module)
      : entry_(module.entry()), inputs_(module.inputs), facts_(entry_.types.size()) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].weight && !inputs_[i].overridable && is_float32(entry_.signature.params[i])) {
        facts(entry_.body.params[i]).input = i;
      }
    }
    count(entry_.body.results);
    for_each_node(entry_.body, [&](const Node& node) { note(node); });
  }

  void try_fold(const Node& node) {
    // An imported batch norm in training mode has more than this inside.
    const bool is_imported = is_tagged(node, "onnx.BatchNormalization") &&
                             node.regions[0].nodes.size() == 1 && node.results.size() == 1;
    const Node& norm = is_imported ? node.regions[0].nodes[0] : node;
    if (!is_tagged(norm, "batch_norm") || !norm.as<Composite>()->settings.contains("epsilon"))
      return;
    const auto* epsilon = std::get_if<double>(&norm.as<Composite>()->settings.at("epsilon"));
    const Dims& shape = entry_.type(norm.operands[0]).shape;
    std::vector<std::span<const float>> given;  // scale, bias, mean and variance
    for (const Value operand : part(norm.operands, 1)) {
      const auto input = facts(source_of(operand)).input;
      if (!input || shape.size() < 2 || shape[1] != weight(*input).size()) return;
      given.push_back(weight(*input).values<float>());
    }
    std::vector<Term> terms;
    if (epsilon == nullptr || given.size() != 4 || !trace(node.operands[0], 1, true, terms)) return;

    Channels factors;
    Channels shifts;
    for (size_t i = 0; i < given[0].size(); ++i) {
      factors.push_back(given[0][i] / std::sqrt(given[3][i] + *epsilon));
      shifts.push_back(given[1][i] - (given[2][i] * factors[i]));
      if (!std::isfinite(factors[i] + shifts[i])) return;
    }
    const auto bias = std::ranges::find_if(terms, &Term::is_bias);
    if (std::ranges::all_of(terms, &Term::is_bias)) return;
    for (auto term = terms.begin(); term != terms.end(); ++term) {
      inputs_[term->input].weight = scaled(weight(term->input), term->axis, factors,
                                           term == bias ? shifts : Channels(shifts.size()));
    }
    folded_[&node] = bias == terms.end() ? shifts : Channels{};
    for (const Value operand : part(node.operands, 1)) facts(operand).uses_left -= 1;
  }

  Module result() {
    Module module;
    Builder b;
    Values arguments;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Facts& input = facts(entry_.body.params[i]);
      if (input.uses > 0 && input.uses_left == 0) continue;
      module.inputs.push_back(inputs_[i]);
      arguments.resize(i);
      arguments.push_back(b.parameter(entry_.signature.params[i]));
    }
    arguments.resize(inputs_.size());  // nothing reads those of the weights that are gone
    const auto rule = [&](Rewriter& rewriter, const Node& node, const Op& op, const Values& x) {
      if (!folded_.contains(&node)) return rewriter.copy(node, op, x);
      return Values{folded_.at(&node).empty() ? x[0] : shifted(b, x[0], folded_.at(&node))};
    };
    const Values results = Rewriter(entry_, b, rule).splice(entry_.body, arguments);
    module.functions.push_back(b.finish(entry_.name, results));
    return module;
  }

  bool has_folded() const { return !folded_.empty(); }

 private:
  struct Facts {
    const Node* node = nullptr;
    /// What a composite's parameter or result stands for.
    std::optional<Value> source;
    /// Of a weight that may be changed.
    std::optional<size_t> input;
    int uses = 0;
    int uses_left = 0;
  };

  Facts& facts(Value value) { return facts_[id(value)]; }
  const Tensor& weight(size_t input) const { return inputs_[input].weight.value(); }

  Value source_of(Value value) {
    while (const auto source = facts(value).source) value = *source;
    return value;
  }

  void count(const Values& values) {
    for (const Value value : values) facts(value).uses_left = ++facts(value).uses;
  }

  void note(const Node& node) {
    count(node.operands);
    for (const Region& region : node.regions) count(region.results);
    for (const Value result : node.results) facts(result).node = &node;
    if (!name_of(node.op).starts_with("onnx.")) return;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      facts(node.regions[0].params[i]).source = node.operands[i];
    }
    for (size_t i = 0; i < node.results.size(); ++i) {
      facts(node.results[i]).source = node.regions[0].results[i];
    }
  }

  /// Collects the weights that, scaled per channel, scale the value and change nothing else.
  bool trace(Value value, int64_t axis, bool is_bias, std::vector<Term>& terms, int depth = 0) {
    constexpr int kMaxDepth = 32;
    const Facts& known = facts(value);
    const auto follow = [&](Value next, int64_t next_axis) {
      return trace(next, next_axis, is_bias, terms, depth + 1);
    };
    if (known.uses != 1 || depth > kMaxDepth) return false;
    if (known.source) return follow(*known.source, axis);
    if (known.input) terms.push_back({*known.input, axis, is_bias});
    if (known.node == nullptr) return known.input.has_value();

    const Node& node = *known.node;
    if (node.operands.empty()) return false;
    const Dims& shape = entry_.type(value).shape;
    const Dims& from = entry_.type(node.operands[node.is<Contract, Conv>() ? 1 : 0]).shape;
    if (const auto* transpose = node.as<Transpose>()) {
      return follow(node.operands[0], transpose->order[axis]);
    }
    if (node.is<Reshape>() && shape[axis] != 1 && differ_by_unit_axes(from, shape)) {
      return follow(node.operands[0], non_unit_axes(from)[index_of(non_unit_axes(shape), axis)]);
    }
    if (const int64_t inner = axis + std::ssize(from) - std::ssize(shape); node.is<Broadcast>()) {
      return inner >= 0 && from[inner] == shape[axis] && follow(node.operands[0], inner);
    }
    if (node.is<Map>() && node.as<Map>()->op == ScalarOp::Add) {
      return follow(node.operands[0], axis) && follow(node.operands[1], axis);
    }
    const auto* contract = node.as<Contract>();
    const bool has_columns =
        contract != nullptr && std::ssize(from) > contract->batch + contract->depth;
    is_bias = false;
    return (node.is<Conv>() || has_columns) && axis + 1 == std::ssize(shape) &&
           follow(node.operands[1], std::ssize(from) - 1);
  }

  static Value shifted(Builder& b, Value x, const Channels& shifts) {
    Shape shape(b.rank(x) - 1, 1);
    shape[0] = std::ssize(shifts);
    const Tensor bias = Tensor::of(shape, std::vector<float>(shifts.begin(), shifts.end()));
    return b.apply(Map{ScalarOp::Add}, {x, b.apply(Broadcast{b.shape(x)}, b.emit(Constant{bias}))});
  }

  const Function& entry_;
  std::vector<Input> inputs_;
  std::vector<Facts> facts_;
  /// With the shifts that no bias has taken up.
  std::map<const Node*, Channels> folded_;
};

}  // namespace

Module fold_batch_norms(const Module& module, const std::function<bool(const Node&)>& may_fold) {
  Folder folder(module);
  for (const Node& node : module.entry().body.nodes) {
    if (may_fold(node)) folder.try_fold(node);
  }
  if (!folder.has_folded()) return module;
  Module folded = folder.result();
  append(folded.functions, part(module.functions, 1));
  folded.outputs = module.outputs;
  return folded;
}

}  // namespace minitvm::precision
