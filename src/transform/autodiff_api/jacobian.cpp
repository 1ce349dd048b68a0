#include "transform/autodiff_api/jacobian.h"

#include <algorithm>
#include <set>

#include "graph/ir/markers.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"

namespace minitvm::autodiff {
namespace {

using nn::Array;
using nn::Arrays;

/// The passes of one batch may hold this much between them. More are made by a loop.
constexpr int64_t kMostBytesOfPasses = int64_t{1} << 28;

int64_t element_count(const ir::Types& types) {
  int64_t count = 0;
  for (const ir::Type& type : types) count += estimate(product(type.shape));
  return count;
}

int64_t passes_at_once(const ir::Function& history) {
  double bytes = 1;
  const std::function<void(const ir::Region&, double)> add = [&](const ir::Region& region,
                                                                 double steps) {
    for (const ir::Node& node : region.nodes) {
      for (const ir::Type& type : history.types_of(node.results))
        bytes += steps * static_cast<double>(element_count({type}) * size_of(type.dtype));
      const auto* scan = node.as<ir::Scan>();
      const double length = scan != nullptr ? static_cast<double>(estimate(scan->length)) : 1;
      for (const ir::Region& inner : node.regions) add(inner, steps * length);
    }
  };
  add(history.body, 1);
  return std::max<int64_t>(1, static_cast<int64_t>(kMostBytesOfPasses / bytes));
}

/// A function that has no body yet is taken to have such a rule.
bool has_reverse_only_rule(const ir::Region& region, const batching::Library& library,
                           std::set<std::string>& seen) {
  return ir::any_node(region, [&](const ir::Node& node) {
    if (is_tagged(node, ir::kCustomVjp)) return !node.as<ir::Composite>()->settings.contains("jvp");
    const auto* call = node.as<ir::Call>();
    if (call == nullptr || !seen.insert(call->callee).second) return false;
    const ir::Function* callee = library.find(call->callee);
    return callee == nullptr || has_reverse_only_rule(callee->body, library, seen);
  });
}

/// Applies a linear function to each unit vector of x's shape. Each result gets that shape in
/// front.
Arrays on_each_unit_vector(const JacobianContext& context, const Array& x, int64_t at_once,
                           const std::function<ir::Values(ir::Value)>& linear) {
  ir::Builder& b = context.builder;
  if (x.rank() == 0) return nn::arrays_of(b, linear(nn::scalar(b, 1, x.dtype()).value()));
  const Dim count = product(x.shape());
  const Dim width = min(count, at_once);
  const auto some = [&](const Array& first) {
    const batching::Batch places{{(first + nn::iota(b, width)).value(), true}};
    const auto one = [&](const ir::Values& place) {
      const Array is_place = equal(nn::iota(b, count), Array(b, place[0]));
      return linear(reshape(cast(is_place, x.dtype()), x.shape()).value());
    };
    return map_each(batch(b, context.library, width, places, one), [&](const auto& result) {
      return Array(b, with_batch_axis(b, result, width));
    });
  };
  const auto in_turns = [&] {
    const Dim turns = ceildiv(count, at_once);
    const Arrays stacks = nn::scan({0, turns}, {nn::iota(b, turns) * at_once},
                                   [&](const Arrays& first) { return some(first[0]); });
    return map_each(stacks, [&](const Array& stack) {
      return slice(reshape(stack, joined({turns * width}, part(stack.shape(), 2))), 0, 0, count);
    });
  };
  return map_each(width == count ? some(nn::scalar(b, 0)) : in_turns(), [&](const Array& rows) {
    return reshape(rows, joined(x.shape(), part(rows.shape(), 1)));
  });
}

}  // namespace

std::vector<ir::Values> jacobian(const JacobianContext& context, const ir::Values& outputs,
                                 const ir::Values& wrt, Direction direction) {
  ir::Builder& b = context.builder;
  const ir::Function history = b.history(wrt, outputs);
  const int64_t at_once = passes_at_once(history);
  if (direction == Direction::Cheaper) {
    std::set<std::string> seen;
    const bool is_tall = element_count(b.types(wrt)) <= element_count(b.types(outputs));
    direction =
        is_tall && !context.rules && !has_reverse_only_rule(history.body, context.library, seen)
            ? Direction::Forward
            : Direction::Reverse;
  }
  if (direction == Direction::Reverse) {
    return map_each(outputs, [&](ir::Value output) {
      return values_of(on_each_unit_vector(context, {b, output}, at_once, [&](ir::Value seed) {
        return reverse(b, context.functions, {output}, {seed}, wrt, context.rules).derivatives;
      }));
    });
  }
  std::vector<ir::Values> blocks(outputs.size());
  for (const ir::Value input : wrt) {
    const Arrays columns = on_each_unit_vector(context, {b, input}, at_once, [&](ir::Value seed) {
      return forward(b, context.functions, outputs, {input}, {seed}).derivatives;
    });
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Ints order =
          joined(sequence(b.rank(input), columns[i].rank()), sequence(0, b.rank(input)));
      blocks[i].push_back(transpose(columns[i], order).value());
    }
  }
  return blocks;
}

}  // namespace minitvm::autodiff
