// A convolution is channels-last, so an imported one sits between two transposes. The one after it
// is moved down the graph, past every operation that works as well in any order of axes, until it
// meets the next convolution's and the two cancel.

#include <algorithm>
#include <memory>

#include "graph/ir/markers.h"
#include "support/symbolic/axes.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// An operation that was rewritten for channels-last operands, and the axis of the original's
/// result that holds the channels.
struct Moved {
  Op op;
  int64_t channels;
};

/// Returns the permutation that moves one axis to the end.
Ints to_last(int64_t axis, size_t rank) { return joined(complement({axis}, rank), {axis}); }

bool divides(const Dim& part, const Dim& whole) {
  const int64_t length = part.as_constant().value_or(0);
  return length > 1 && mod(whole, length) == 0;
}

/// Rewrites an operation on operands of this shape, so that it reads them with the axis `channels`
/// moved last. Returns nothing if the operation cannot work in that layout.
std::optional<Moved> on_moved(const Op& op, const Dims& shape, int64_t channels) {
  using Result = std::optional<Moved>;
  const Ints order = to_last(channels, shape.size());
  const Ints place = inverse_permutation(order);
  const auto moved = [&](const auto& per_axis) { return pick(per_axis, order); };
  return std::visit(
      Overloaded{
          [&](const Map&) -> Result { return {{op, channels}}; },
          [&](const Cast&) -> Result { return {{op, channels}}; },
          [&](const Concat& c) -> Result { return {{Concat{place[c.axis]}, channels}}; },
          [&](const Slice& s) -> Result {
            return {{Slice{moved(s.starts), moved(s.sizes), moved(s.steps)}, channels}};
          },
          [&](const Pad& p) -> Result {
            return {{Pad{moved(p.low), moved(p.high), moved(p.dilations)}, channels}};
          },
          [&](const Broadcast& b) -> Result {
            if (b.shape.size() != shape.size()) return {};
            return {{Broadcast{moved(b.shape)}, channels}};
          },
          [&](const Reshape& r) -> Result {
            // Interleaving the phases of a transposed convolution splits the last axis.
            if (channels + 1 == std::ssize(shape) && !r.shape.empty() &&
                divides(r.shape.back(), shape.back())) {
              return {{op, std::ssize(r.shape) - 1}};
            }
            const Ints from = non_unit_axes(shape);
            const Ints to = non_unit_axes(r.shape);
            if (!contains(from, channels) || !differ_by_unit_axes(shape, r.shape)) return {};
            const int64_t axis = to[index_of(from, channels)];
            return {{Reshape{pick(r.shape, to_last(axis, r.shape.size()))}, axis}};
          },
          [&](const Reduce& r) -> Result {
            Ints axes = pick(place, r.axes);
            std::ranges::sort(axes);
            const Ints left = complement(r.axes, shape.size());
            const auto axis = static_cast<int64_t>(index_of(left, channels));
            return {
                {Reduce{r.combiner, axes, r.accumulator}, std::min(axis, std::ssize(left) - 1)}};
          },
          [](const auto&) -> Result { return {}; },
      },
      op);
}

class TransposeSinker {
 public:
  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    b_ = &rewriter.builder();
    if (is_tagged(node, kBarrier)) return through_barrier(std::get<Composite>(op), operands);
    const std::optional<Value> sunk = sink_past(op, operands);
    return sunk ? Values{*sunk} : rewriter.copy(node, op, operands);
  }

 private:
  std::optional<Value> sink_past(const Op& op, const Values& operands) {
    if (std::holds_alternative<Conv>(op)) {
      const Value sums = b_->apply(op, operands);
      return channels_.emplace(sums, b_->rank(sums) - 1).first->first;
    }
    const auto first =
        std::ranges::find_if(operands, [&](Value v) { return channels_.contains(v); });
    if (first == operands.end()) return std::nullopt;
    const int64_t channels = channels_.at(*first);
    if (const auto* transpose = std::get_if<Transpose>(&op)) {
      const Value result = b_->apply(op, operands);
      return channels_.emplace(result, index_of(transpose->order, channels)).first->first;
    }
    // Windows add axes after the channels, which stay last among the others.
    const auto axes_when_moved = [&](const Ints& axes, size_t rank) {
      return pick(inverse_permutation(to_last(channels, rank)), axes);
    };
    if (const auto* window = std::get_if<Window>(&op)) {
      const size_t rank = b_->rank(*first);
      Window inner = *window;
      inner.axes = axes_when_moved(window->axes, rank);
      const Ints order = joined(to_last(channels, rank), sequence(rank, rank + inner.axes.size()));
      return restore(b_->apply(inner, {channels_last(*first, channels)}), order, channels);
    }
    if (const auto* unwindow = std::get_if<Unwindow>(&op)) {
      const size_t rank = b_->rank(*first) - unwindow->axes.size();
      if (std::cmp_greater_equal(channels, rank)) return std::nullopt;
      Unwindow inner = *unwindow;
      inner.axes = axes_when_moved(unwindow->axes, rank);
      const Ints order = joined(to_last(channels, rank), sequence(rank, b_->rank(*first)));
      const Value sums = b_->apply(inner, {b_->apply(Transpose{order}, operands)});
      return restore(sums, to_last(channels, rank), channels);
    }
    const auto moved = on_moved(op, b_->shape(*first), channels);
    if (!moved) return std::nullopt;
    const Value inner = b_->apply(
        moved->op, map_each(operands, [&](Value v) { return channels_last(v, channels); }));
    if (b_->rank(inner) == 0) return inner;
    return restore(inner, to_last(moved->channels, b_->rank(inner)), moved->channels);
  }

  Values through_barrier(const Composite& barrier, const Values& operands) {
    const auto inner = [&](Value v) {
      return channels_.contains(v) ? channels_last(v, channels_.at(v)) : v;
    };
    Values results = b_->composite(barrier, map_each(operands, inner), std::identity());
    for (size_t i = 0; i < results.size(); ++i) {
      if (!channels_.contains(operands[i])) continue;
      const int64_t channels = channels_.at(operands[i]);
      results[i] = restore(results[i], to_last(channels, b_->rank(results[i])), channels);
    }
    return results;
  }

  /// Transposes a value so that its channels are last. `simplify` later cancels this against the
  /// transpose that `restore` made. A scalar, such as a pad's fill, has no axes to move.
  Value channels_last(Value value, int64_t channels) {
    if (b_->rank(value) == 0) return value;
    return b_->apply(Transpose{to_last(channels, b_->rank(value))}, {value});
  }

  /// Puts back the axes of a value that is in `order`.
  Value restore(Value inner, const Ints& order, int64_t channels) {
    const Value outer = b_->apply(Transpose{inverse_permutation(order)}, {inner});
    return channels_.emplace(outer, channels).first->first;
  }

  Builder* b_ = nullptr;
  /// The values that descend from a convolution, each with the axis that is last in memory.
  std::map<Value, int64_t> channels_;
};

}  // namespace

Module choose_layout(const Module& module) {
  return rewrite_each(module, [](const Function&) {
    return std::bind_front(&TransposeSinker::rewrite, std::make_shared<TransposeSinker>());
  });
}

}  // namespace minitvm::optimize
