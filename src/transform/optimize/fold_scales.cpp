// (x * w + b) * s + t = x * (w * s) + (b * s + t), where s and t vary along the last axis alone.

#include <algorithm>
#include <cmath>
#include <memory>

#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// A product with constant weights, and what is added to it.
struct Affine {
  Value product;
  std::optional<Value> bias;
};

class ScaleFolder {
 public:
  explicit ScaleFolder(const Function& function) : uses_(function.types.size()) {
    const auto count = [&](const Values& values) {
      for (const Value value : values) ++uses_[id(value)];
    };
    count(function.body.results);
    for_each_node(function.body, [&](const Node& node) {
      count(node.operands);
      for (const Region& region : node.regions) count(region.results);
    });
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    Builder& b = rewriter.builder();
    if (const auto folded = fold(b, node, operands)) return {*folded};
    Values results = rewriter.copy(node, op, operands);
    if (node.is<Conv, Contract>() && constant_of(b, operands[1]) != nullptr &&
        has_channels_last(b, node, operands[1]) && b.dtype(operands[1]) == b.dtype(results[0]) &&
        is_float(b.dtype(results[0])) && !is_narrow_float(b.dtype(results[0]))) {
      affine_.emplace(results[0], Affine{results[0]});
    }
    return results;
  }

 private:
  static bool has_channels_last(const Builder& b, const Node& node, Value weights) {
    const auto* contract = node.as<Contract>();
    return contract == nullptr ||
           std::cmp_greater(b.rank(weights), contract->batch + contract->depth);
  }

  /// The vector, if the value is a finite constant that varies along the last axis alone.
  static std::optional<Value> per_channel(Builder& b, Value value) {
    const Node* broadcast = defined_by<Broadcast>(b, value);
    const Tensor* constant = constant_of(b, broadcast != nullptr ? broadcast->operands[0] : value);
    if (constant == nullptr || constant->shape().empty() ||
        constant->size() != constant->shape().back() || b.shape(value).back() != constant->size()) {
      return std::nullopt;
    }
    for (int64_t i = 0; i < constant->size(); ++i) {
      if (!std::isfinite(element(*constant, i).to_double())) return std::nullopt;
    }
    return b.apply(Constant{constant->reshaped({constant->size()})});
  }

  std::optional<Value> fold(Builder& b, const Node& node, const Values& operands) {
    const auto* map = node.as<Map>();
    if (map == nullptr || (map->op != ScalarOp::Add && map->op != ScalarOp::Mul) ||
        !affine_.contains(operands[0]) || uses_[id(node.operands[0])] != 1) {
      return std::nullopt;
    }
    const auto vector = per_channel(b, operands[1]);
    if (!vector) return std::nullopt;
    const auto combine = [&](ScalarOp op, Value x, Value channels) {
      return b.apply(Map{op}, {x, b.apply(Broadcast{b.shape(x)}, {channels})});
    };
    Affine affine = affine_.at(operands[0]);
    if (affine.bias) {
      affine.bias = combine(map->op, *affine.bias, *vector);
    } else if (map->op == ScalarOp::Add) {
      affine.bias = vector;
    }
    if (map->op == ScalarOp::Mul) {
      const Node& old = *b.definition(affine.product);
      const std::string source = std::exchange(b.source, old.source);
      affine.product =
          b.apply(old.op, {old.operands[0], combine(map->op, old.operands[1], *vector)});
      b.source = source;
    }
    const Value result =
        affine.bias ? combine(ScalarOp::Add, affine.product, *affine.bias) : affine.product;
    affine_.emplace(result, affine);
    return result;
  }

  std::vector<int> uses_;
  std::map<Value, Affine> affine_;
};

}  // namespace

Module fold_scales(const Module& module) {
  return rewrite_each(module, [](const Function& function) {
    return std::bind_front(&ScaleFolder::rewrite, std::make_shared<ScaleFolder>(function));
  });
}

}  // namespace minitvm::optimize
