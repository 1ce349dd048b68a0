#include "transform/optimize/grouped_queries.h"

#include <map>

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using nn::Array;

/// Undoes repeat_kv on [batch, heads, rows, columns], even beneath a transpose of the matrices.
std::optional<Array> without_repeats(const Array& x) {
  Builder& builder = x.builder();
  const Node* node = builder.definition(x.value());
  if (node == nullptr || x.rank() != 4) return std::nullopt;
  if (node->op == Op(Transpose{{0, 1, 3, 2}})) {
    const std::optional<Array> inner = without_repeats({builder, node->operands[0]});
    return inner ? std::optional(transpose(*inner, {0, 1, 3, 2})) : std::nullopt;
  }
  const Node* spread = node->is<Reshape>() ? builder.definition(node->operands[0]) : node;
  if (spread == nullptr || !spread->is<Broadcast>()) return std::nullopt;
  const Array source(builder, spread->operands[0]);
  const Dims matrix = part(x.shape(), 2);
  const Dims& wide = spread->as<Broadcast>()->shape;
  // The repeats are the axis before the matrices, and nothing else is broadcast.
  if (wide.size() < 4 || wide.size() > 5 || wide[0] != x.extent(0) ||
      part(wide, wide.size() - 2) != matrix ||
      source.shape() != joined(joined(part(wide, 0, wide.size() - 3), {1}), matrix)) {
    return std::nullopt;
  }
  return reshape(source, joined({x.extent(0), source.extent(1)}, matrix));
}

/// Rebuilds the work that leads to the scores, with their heads in groups. A reshape in the middle
/// of it would keep it from being one kernel.
class Regrouper {
 public:
  explicit Regrouper(Dim key_heads) : key_heads_(std::move(key_heads)) {}

  Array grouped(const Array& x) {
    if (!made_.contains(x.value())) made_.emplace(x.value(), rebuilt(x));
    return made_.at(x.value());
  }

 private:
  Dims grouped(const Dims& shape) const {
    const Dim groups = shape[1] == 1 ? 1 : key_heads_;
    return {shape[0], groups, floordiv(shape[1], groups), shape[2], shape[3]};
  }

  Array rebuilt(const Array& x) {
    const Node* found = x.builder().definition(x.value());
    if (found == nullptr) return reshape(x, grouped(x.shape()));
    const Op op = found->op;
    const nn::Arrays operands = nn::arrays_of(x.builder(), found->operands);
    if (found->is<Map, Cast>()) {
      return nn::emit(op, map_each(operands, [&](const Array& y) { return grouped(y); }));
    }
    if (found->is<Broadcast>()) {
      const Array& small = operands[0];
      const Dims ranked = joined(Dims(4 - small.rank(), 1), small.shape());
      return broadcast_to(small.rank() < 3 ? small : reshape(small, grouped(ranked)),
                          grouped(x.shape()));
    }
    const auto* product = found->as<Contract>();
    const auto keys = product != nullptr && product->batch == 2 && product->depth == 1
                          ? without_repeats(operands[1])
                          : std::nullopt;
    if (!keys || keys->extent(1) != key_heads_) return reshape(x, grouped(x.shape()));
    return nn::emit(op, {reshape(operands[0], grouped(operands[0].shape())), *keys});
  }

  Dim key_heads_;
  std::map<Value, Array> made_;
};

}  // namespace

std::optional<nn::Arrays> in_query_groups(const Array& scores, const Array& values) {
  const std::optional<Array> own = without_repeats(values);
  if (!own || scores.rank() != 4 || !scores.extent(1).as_constant() ||
      !own->extent(1).as_constant()) {
    return std::nullopt;
  }
  return nn::Arrays{Regrouper(own->extent(1)).grouped(scores), *own};
}

}  // namespace minitvm::optimize
