#include "transform/optimize/fold_scales.h"

#include <cmath>
#include <map>

#include "graph/ir/markers.h"
#include "graph/nn/array.h"
#include "support/base/scalar.h"
#include "support/symbolic/axes.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using PerChannel = std::vector<double>;

/// The elements of a constant, or of a weight that no caller can replace, if all are finite.
std::optional<PerChannel> fixed_numbers(const UseDef& use_def, Value value) {
  const Tensor* tensor = use_def.tensor(value);
  const Input* input = use_def.input(value);
  if (tensor == nullptr || (input != nullptr && input->overridable)) return std::nullopt;
  PerChannel numbers(tensor->size());
  for (int64_t i = 0; i < tensor->size(); ++i) {
    numbers[i] = element(*tensor, i).to_double();
    if (!std::isfinite(numbers[i])) return std::nullopt;
  }
  return numbers;
}

std::optional<ChannelMap> map_of_batch_norm(const Function& function, const UseDef& use_def,
                                            const Node& norm) {
  const Settings& settings = norm.as<Composite>()->settings;
  const auto found = settings.find("epsilon");
  const auto* epsilon = found != settings.end() ? std::get_if<double>(&found->second) : nullptr;
  const Dims& shape = function.type(norm.operands[0]).shape;
  if (epsilon == nullptr || norm.operands.size() != 5 || shape.size() < 2) return std::nullopt;
  std::array<PerChannel, 4> given;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto numbers = fixed_numbers(use_def, norm.operands[i + 1]);
    if (!numbers || shape[1] != std::ssize(*numbers)) return std::nullopt;
    given[i] = *numbers;
  }
  const auto& [scale, bias, mean, variance] = given;
  ChannelMap map{.axis = 1, .is_batch_norm = true};
  for (size_t c = 0; c < scale.size(); ++c) {
    map.factors.push_back(scale[c] / std::sqrt(variance[c] + *epsilon));
    map.shifts.push_back(bias[c] - (mean[c] * map.factors[c]));
    if (!std::isfinite(map.factors[c] + map.shifts[c])) return std::nullopt;
  }
  return map;
}

/// For a Mul or an Add whose operand at `side` may be the constant.
std::optional<ChannelMap> map_of_arithmetic(const Function& function, const UseDef& use_def,
                                            const Node& node, size_t side) {
  const auto before = [&]<class Kind>(Value value, const Kind&) {
    const Node* producer = use_def.producer(use_def.origin(value));
    return producer != nullptr && producer->is<Kind>() ? producer->operands[0] : value;
  };
  const Value column = before(node.operands[side], Broadcast());
  const Dims& shape = function.type(column).shape;
  const Ints axes = non_unit_axes(shape);
  if (axes.size() != 1) return std::nullopt;
  const auto numbers = fixed_numbers(use_def, before(column, Reshape()));
  if (!numbers) return std::nullopt;

  const auto rank = static_cast<int64_t>(function.type(node.results[0]).rank());
  ChannelMap map{1 - side, axes[0] + rank - std::ssize(shape), PerChannel(numbers->size(), 1),
                 PerChannel(numbers->size(), 0)};
  (node.as<Map>()->op == ScalarOp::Mul ? map.factors : map.shifts) = *numbers;
  return map;
}

/// x * factors + shifts, with both along the axis.
template <class Real>
Tensor mapped(const Tensor& x, int64_t axis, const PerChannel& factors, const PerChannel& shifts) {
  Tensor result(x.dtype(), x.shape());
  const int64_t run = product(to_dims(part(x.shape(), axis + 1))).constant_term();
  const Real* from = x.values<Real>().data();
  for (auto to = result.values<Real>().begin(); to != result.values<Real>().end();) {
    for (size_t c = 0; c < factors.size(); ++c) {
      for (int64_t i = 0; i < run; ++i) *to++ = static_cast<Real>(*from++ * factors[c] + shifts[c]);
    }
  }
  return result;
}

class ScaleFolder {
 public:
  /// Weights that change in place are written to `inputs`.
  ScaleFolder(const Module& module, const Function& function, const FoldChoice& is_chosen,
              std::vector<Input>& inputs)
      : function_(function), use_def_(module, function) {
    for_each_layer(function.body, [&](const Node& node) { try_fold(node, is_chosen); });
    std::erase_if(weights_, [&](const auto& weight) {
      if (!is_sole_use(weight.first)) return false;
      inputs[use_def_.input(weight.first.value()) - module.inputs.data()].weight = weight.second;
      return true;
    });
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, Values operands) const {
    Builder& b = rewriter.builder();
    if (const auto found = folded_.find(&node); found != folded_.end()) {
      const auto& [operand, axis] = found->second;
      const nn::Array x(b, operands[operand]);
      const auto shifts = weights_.find({&node, kShifts});
      if (shifts == weights_.end()) return {x.value()};
      const Shape column = joined(shifts->second.shape(), Shape(x.rank() - axis - 1, 1));
      return {(x + nn::constant(b, shifts->second.reshaped(column))).value()};
    }
    for (auto weight = weights_.lower_bound({&node, 0});
         weight != weights_.end() && weight->first.node == &node; ++weight) {
      operands[weight->first.position] = b.apply(Constant{weight->second});
    }
    return rewriter.copy(node, op, operands);
  }

 private:
  using Operand = UseDef::Operand;

  /// The position under which a folded node keeps the shifts that no bias could take.
  static constexpr size_t kShifts = SIZE_MAX;

  /// A weight whose elements along an axis each belong to one channel of a result.
  struct Term {
    Operand operand;
    int64_t axis;
    bool is_bias;
  };

  /// How far a search for weights has come.
  struct Path {
    int64_t axis;
    bool is_bias = true;
    bool is_inside_import = false;
    int depth = 0;
  };

  bool is_sole_use(Operand operand) const {
    return operand.position != kShifts && use_def_.input(operand.value()) != nullptr &&
           !use_def_.argument(operand.value()) && use_def_.uses(operand.value()) == 1;
  }

  void try_fold(const Node& node, const FoldChoice& is_chosen) {
    const auto map = channel_map(function_, use_def_, node);
    std::vector<Term> terms;
    if (!map || !trace({&node, map->operand}, {map->axis}, terms)) return;
    if (std::ranges::all_of(terms, &Term::is_bias)) return;
    const auto bias = std::ranges::find_if(terms, &Term::is_bias);
    const PerChannel ones(map->factors.size(), 1);
    const PerChannel zeros(ones.size(), 0);
    const bool leaves_shifts = bias == terms.end() && map->shifts != zeros;
    if (!is_chosen(node, *map, bias != terms.end())) return;

    const DataType dtype = function_.type(node.results[0]).dtype;
    const auto apply = dtype == DataType::Float32 ? mapped<float> : mapped<double>;
    for (auto term = terms.begin(); term != terms.end(); ++term) {
      if (term != bias && map->factors == ones) continue;
      const auto changed = weights_.find(term->operand);
      const Tensor old =
          changed != weights_.end() ? changed->second : *use_def_.tensor(term->operand.value());
      weights_[term->operand] =
          apply(old, term->axis, map->factors, term == bias ? map->shifts : zeros);
    }
    if (leaves_shifts) {
      weights_[{&node, kShifts}] = apply(Tensor(dtype, {std::ssize(ones)}), 0, ones, map->shifts);
    }
    folded_[&node] = {map->operand, map->axis};
  }

  /// Collects the weights that, scaled by channel, scale the operand and change nothing else.
  bool trace(Operand operand, Path path, std::vector<Term>& terms) const {
    const Value value = operand.value();
    if (const auto& outer = use_def_.argument(value)) {
      path.is_inside_import = false;
      return is_imported(*outer->node) && use_def_.uses(value) == 1 && trace(*outer, path, terms);
    }
    if (use_def_.tensor(value) == nullptr) return trace_result(value, path, terms);
    const Input* input = use_def_.input(value);
    const bool can_be_replaced = !path.is_inside_import && !is_imported(*operand.node);
    terms.push_back({operand, path.axis, path.is_bias});
    return (input == nullptr || !input->overridable) && (can_be_replaced || is_sole_use(operand));
  }

  bool trace_result(Value value, Path path, std::vector<Term>& terms) const {
    constexpr int kMaxDepth = 32;
    const Node* producer = use_def_.producer(value);
    if (producer == nullptr || use_def_.uses(value) != 1 || ++path.depth > kMaxDepth) return false;
    const Node& node = *producer;
    const int64_t axis = path.axis;
    const auto follow = [&](size_t position, int64_t next_axis) {
      path.axis = next_axis;
      return trace({&node, position}, path, terms);
    };
    if (const auto found = folded_.find(&node); found != folded_.end()) {
      const Operand shifts{&node, kShifts};
      if (weights_.contains(shifts)) terms.push_back({shifts, 0, path.is_bias});
      return found->second.second == axis && follow(found->second.first, axis);
    }
    if (is_imported(node)) {
      path.is_inside_import = true;
      return node.results.size() == 1 && trace_result(node.regions[0].results[0], path, terms);
    }
    if (node.operands.empty()) return false;

    const Type& type = function_.type(value);
    const Type& from = function_.type(node.operands[node.is<Contract, Conv>() ? 1 : 0]);
    if (from.dtype != type.dtype) return false;
    if (const auto* transpose = node.as<Transpose>()) return follow(0, transpose->order[axis]);
    if (node.is<Reshape>() && type.shape[axis] != 1 &&
        differ_by_unit_axes(from.shape, type.shape)) {
      return follow(0, non_unit_axes(from.shape)[index_of(non_unit_axes(type.shape), axis)]);
    }
    if (node.is<Broadcast>()) {
      const int64_t inner = axis + std::ssize(from.shape) - std::ssize(type.shape);
      return inner >= 0 && from.shape[inner] == type.shape[axis] && follow(0, inner);
    }
    if (node.is<Map>() && node.as<Map>()->op == ScalarOp::Add) {
      return follow(0, axis) && follow(1, axis);
    }
    const auto* contract = node.as<Contract>();
    const bool has_columns =
        contract != nullptr && std::ssize(from.shape) > contract->batch + contract->depth;
    path.is_bias = false;
    return (node.is<Conv>() || has_columns) && axis + 1 == std::ssize(type.shape) &&
           follow(1, std::ssize(from.shape) - 1);
  }

  const Function& function_;
  UseDef use_def_;
  /// The new elements of the operands that have changed.
  std::map<Operand, Tensor> weights_;
  /// For each node that is gone, the operand that takes its place, and the axis of its channels.
  std::map<const Node*, std::pair<size_t, int64_t>> folded_;
};

}  // namespace

std::optional<ChannelMap> channel_map(const Function& function, const UseDef& use_def,
                                      const Node& node) {
  if (node.results.size() != 1) return std::nullopt;
  const Type& type = function.type(node.results[0]);
  if (!type.is_tensor() || !is_float(type.dtype) || is_narrow_float(type.dtype) ||
      contains(type.shape, Dim(0))) {
    return std::nullopt;
  }
  if (is_tagged(node, "batch_norm")) return map_of_batch_norm(function, use_def, node);
  if (const auto* op = node.as<Map>(); op && (op->op == ScalarOp::Mul || op->op == ScalarOp::Add)) {
    const auto map = map_of_arithmetic(function, use_def, node, 1);
    return map ? map : map_of_arithmetic(function, use_def, node, 0);
  }
  if (!is_tagged(node, "onnx.BatchNormalization") && !is_tagged(node, "onnx.Mul") &&
      !is_tagged(node, "onnx.Add")) {
    return std::nullopt;
  }
  // The imported node is such a map if its last node is one, applied directly to an operand.
  const Node* last = use_def.producer(node.regions[0].results[0]);
  auto map = last != nullptr ? channel_map(function, use_def, *last) : std::nullopt;
  if (!map || !use_def.argument(last->operands[map->operand])) return std::nullopt;
  map->operand = use_def.argument(last->operands[map->operand])->position;
  return map;
}

Module fold_chosen_scales(const Module& module, const FoldChoice& is_chosen) {
  std::vector<Input> inputs = module.inputs;
  Module folded = rewrite_each(module, [&](const Function& function) {
    return std::bind_front(&ScaleFolder::rewrite,
                           std::make_shared<ScaleFolder>(module, function, is_chosen, inputs));
  });
  folded.inputs = std::move(inputs);
  return folded;
}

Module fold_scales(const Module& module) {
  return fold_chosen_scales(module, [](const Node&, const ChannelMap&, bool) { return true; });
}

}  // namespace minitvm::optimize
