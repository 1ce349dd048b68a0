#include "transform/scalarize/tapes.h"

#include <algorithm>

#include "graph/ir/rewriter.h"
#include "graph/nn/movement.h"
#include "transform/scalarize/groups.h"

namespace minitvm::scalarize {

using namespace ir;
using nn::Array;

namespace {

/// A nest holds one step of a tape in variables, so that step has to be small too.
constexpr int64_t kMostRows = 1024;

/// The stacked results of one scan that become one array.
struct Tape {
  Values stacks;
  std::optional<Dim> lanes;
  /// The array in the new function.
  Value merged{};

  int64_t lane_axis(const Dims& slice) const {
    return static_cast<int64_t>(index_of(slice, lanes));
  }
  Dims without_lanes(Dims slice) const {
    if (lanes) slice.erase(slice.begin() + lane_axis(slice));
    return slice;
  }
  Dims with_lanes(const Dims& shape) const { return lanes ? joined(shape, {*lanes}) : shape; }
};

class TapeMerger {
 public:
  TapeMerger(const Function& function, const Machine& machine)
      : function_(function), finder_(function, machine) {
    for_each_node(function.body, [&](const Node& node) {
      for (const Value used : node.operands) users_.emplace(used, &node);
      for (const Region& region : node.regions) {
        for (const Value result : region.results) users_.emplace(result, nullptr);
      }
    });
    for (const Value result : function.body.results) users_.emplace(result, nullptr);
    for_each_node(function.body, [&](const Node& node) { plan(node); });
  }

  Function run() {
    return tapes_.empty() ? function_
                          : rewrite(function_, std::bind_front(&TapeMerger::apply, this));
  }

 private:
  Dims slice_of(Value stack) const { return part(function_.type(stack).shape, 1); }

  const std::optional<scalar::Group>& group_of(const Node& loop) {
    if (!groups_.contains(&loop)) groups_.emplace(&loop, finder_.of_loop(loop));
    return groups_.at(&loop);
  }

  bool is_only_stepped_through(Value stack) const {
    const auto [first, last] = users_.equal_range(stack);
    return std::all_of(first, last, [&](const auto& use) {
      const Scan* scan = use.second != nullptr ? use.second->template as<Scan>() : nullptr;
      return scan != nullptr && !contains(part(use.second->operands, 0, scan->carries), stack);
    });
  }

  void plan(const Node& node) {
    if (!node.is<Scan>()) return;
    Values stacks = part(node.results, node.as<Scan>()->carries);
    std::erase_if(stacks, [&](Value stack) {
      return !is_float(function_.type(stack).dtype) || !is_only_stepped_through(stack);
    });
    if (stacks.size() < 2 || !group_of(node)) return;
    Tape tape{.lanes = group_of(node).value().lanes};
    const auto steps_alike = [&](const auto& use) {
      const auto& group = group_of(*use.second);
      return group && group->lanes == tape.lanes;
    };
    int64_t rows = 0;
    for (const Value stack : stacks) {
      const auto [first, last] = users_.equal_range(stack);
      if (function_.type(stack).dtype != function_.type(stacks[0]).dtype ||
          (tape.lanes && !contains(slice_of(stack), *tape.lanes)) ||
          !std::all_of(first, last, steps_alike)) {
        continue;
      }
      rows += estimate(product(tape.without_lanes(slice_of(stack))));
      if (rows <= kMostRows) tape.stacks.push_back(stack);
    }
    if (tape.stacks.size() < 2) return;
    for (const Value stack : tape.stacks) producers_.emplace(stack, &node);
    tapes_.emplace(&node, std::move(tape));
  }

  static Value joined_rows(Builder& b, const Tape& tape, const Values& slices) {
    const nn::Arrays rows = map_each(nn::arrays_of(b, slices), [&](const Array& x) {
      const Dims& own = x.shape();
      const Array last = tape.lanes ? move_axis(x, tape.lane_axis(own), -1) : x;
      return reshape(last, tape.with_lanes({product(tape.without_lanes(own))}));
    });
    return concat(rows, 0).value();
  }

  Value own_rows(const Array& step, const Tape& tape, Value stack) const {
    Dim first = 0;
    for (const Value earlier : part(tape.stacks, 0, index_of(tape.stacks, stack)))
      first += product(tape.without_lanes(slice_of(earlier)));
    const Dims shape = tape.without_lanes(slice_of(stack));
    const Array rows =
        reshape(slice(step, 0, first, product(shape)), joined(shape, part(step.shape(), 1)));
    return (tape.lanes ? move_axis(rows, -1, tape.lane_axis(slice_of(stack))) : rows).value();
  }

  /// A scan is given its tapes as further sequences, and stacks its own as a further result. What
  /// they replace is left for the removal of dead code.
  Values apply(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    if (!node.is<Scan>()) return rewriter.copy(node, op, operands);
    Builder& b = rewriter.builder();
    std::vector<const Tape*> read;
    for (const Value operand : node.operands) {
      const Tape* tape =
          producers_.contains(operand) ? &tapes_.at(producers_.at(operand)) : nullptr;
      if (tape != nullptr && !contains(read, tape)) read.push_back(tape);
    }
    Tape* written = tapes_.contains(&node) ? &tapes_.at(&node) : nullptr;
    const auto body = [&](const Values& params) {
      Values given = part(params, 0, operands.size());
      for (size_t i = 0; i < given.size(); ++i) {
        if (!producers_.contains(node.operands[i])) continue;
        const Tape& tape = tapes_.at(producers_.at(node.operands[i]));
        given[i] =
            own_rows({b, params[given.size() + index_of(read, &tape)]}, tape, node.operands[i]);
      }
      Values results = rewriter.splice(node.regions[0], given);
      if (written == nullptr) return results;
      Tape renamed = *written;
      if (renamed.lanes) renamed.lanes = substitute(*renamed.lanes, rewriter.symbols());
      const Values slices = map_each(
          written->stacks, [&](Value stack) { return results[index_of(node.results, stack)]; });
      return joined(results, {joined_rows(b, renamed, slices)});
    };
    const Scan& scan = std::get<Scan>(op);
    const Values all = b.scan(scan, joined(operands, map_each(read, std::mem_fn(&Tape::merged))),
                              body, rewriter.translate(part(node.results, 0, scan.carries)));
    if (written != nullptr) written->merged = all.back();
    return part(all, 0, node.results.size());
  }

  const Function& function_;
  GroupFinder finder_;
  /// A null user stands for the results of a region.
  std::multimap<Value, const Node*> users_;
  std::map<const Node*, std::optional<scalar::Group>> groups_;
  std::map<const Node*, Tape> tapes_;
  std::map<Value, const Node*> producers_;
};

}  // namespace

Function merge_tapes(const Function& function, const Machine& machine) {
  return TapeMerger(function, machine).run();
}

}  // namespace minitvm::scalarize
