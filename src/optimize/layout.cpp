// A convolution is channels-last, so an imported one sits between two transposes. The one after it
// is moved down the graph, past every operation that works as well in any order of axes, until it
// meets the next convolution's and the two cancel.

#include <algorithm>
#include <memory>

#include "graph/markers.h"
#include "optimize/passes.h"
#include "optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

class TransposeSinker {
 public:
  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    Builder& b = rewriter.builder();
    const auto first =
        std::ranges::find_if(operands, [&](Value v) { return sinking_.contains(v); });
    if (const auto* transpose = std::get_if<Transpose>(&op)) {
      if (first != operands.end()) {
        const auto [inner, order] = sinking_.at(*first);
        return {sink(b, inner, pick(order, transpose->order))};
      }
      if (defined_by<Conv>(b, operands[0]) != nullptr)
        return {sink(b, operands[0], transpose->order)};
    }
    if (is_tagged(node, kBarrier)) {
      const auto inner = [&](Value v) { return sinking_.contains(v) ? sinking_.at(v).inner : v; };
      Values results =
          b.composite(std::get<Composite>(op), map_each(operands, inner), std::identity());
      for (size_t i = 0; i < results.size(); ++i) {
        if (sinking_.contains(operands[i]))
          results[i] = sink(b, results[i], sinking_.at(operands[i]).order);
      }
      return results;
    }
    if (first != operands.end()) {
      const Ints order = sinking_.at(*first).order;
      if (const auto moved = permuted(op, order)) {
        const Values inner = map_each(operands, [&](Value v) { return lift(b, v, order); });
        return {sink(b, b.apply(moved->op, inner), moved->order)};
      }
    }
    return rewriter.copy(node, op, operands);
  }

 private:
  struct Sinking {
    Value inner;
    Ints order;
  };

  /// An operation on the operands' inner forms, and the transpose that its result then needs.
  struct Permuted {
    Op op;
    Ints order;
  };

  static std::optional<Permuted> permuted(const Op& op, const Ints& order) {
    const Ints back = inverse_permutation(order);
    using Result = std::optional<Permuted>;
    return std::visit(
        Overloaded{
            [&](const Map&) -> Result { return {{op, order}}; },
            [&](const Cast&) -> Result { return {{op, order}}; },
            [&](const Concat& c) -> Result { return {{Concat{order[c.axis]}, order}}; },
            [&](const Slice& s) -> Result {
              return {
                  {Slice{pick(s.starts, back), pick(s.sizes, back), pick(s.steps, back)}, order}};
            },
            [&](const Pad& p) -> Result {
              return {{Pad{pick(p.low, back), pick(p.high, back), pick(p.dilations, back)}, order}};
            },
            [&](const Window& w) -> Result {
              return {{Window{pick(order, w.axes), w.sizes, w.strides, w.dilations},
                       joined(order, sequence(order.size(), order.size() + w.axes.size()))}};
            },
            [&](const Reduce& r) -> Result {
              Ints axes = pick(order, r.axes);
              std::ranges::sort(axes);
              const Ints left = complement(axes, order.size());
              const Ints rest =
                  map_each(pick(order, complement(r.axes, order.size())),
                           [&](int64_t axis) -> int64_t { return index_of(left, axis); });
              return {{Reduce{r.combiner, axes, r.accumulator}, rest}};
            },
            [](const auto&) -> Result { return {}; },
        },
        op);
  }

  /// The value that `order` transposes into this one. A pad's fill has no axes to move.
  static Value lift(Builder& b, Value value, const Ints& order) {
    return b.rank(value) == 0 ? value : b.apply(Transpose{inverse_permutation(order)}, {value});
  }

  Value sink(Builder& b, Value inner, const Ints& order) {
    if (std::ranges::is_sorted(order)) return inner;
    const Value outer = b.apply(Transpose{order}, {inner});
    sinking_.emplace(outer, Sinking{inner, order});
    return outer;
  }

  std::map<Value, Sinking> sinking_;
};

}  // namespace

Module choose_layout(const Module& module) {
  return rewrite_each(module, [](const Function&) {
    return std::bind_front(&TransposeSinker::rewrite, std::make_shared<TransposeSinker>());
  });
}

}  // namespace minitvm::optimize
