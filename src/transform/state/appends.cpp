#include "transform/state/appends.h"

#include "graph/ir/markers.h"
#include "graph/nn/attention.h"
#include "transform/optimize/passes.h"

namespace minitvm::state {

using namespace ir;

Module with_appends_exposed(const Module& module) {
  const Module flat = optimize::inline_calls_keeping(module, [](const Node& node) {
    return is_tagged(node, nn::kUpdatedKvCache) || is_tagged(node, nn::kShiftedKvCache) ||
           is_tagged(node, kOverflowChecked);
  });
  return optimize::remove_dead_code(optimize::simplify(optimize::flatten_tuples(flat)));
}

std::optional<Append> append_to(const Function& entry, size_t input) {
  const auto after_shift = [&](Value cache) {
    const auto shift = std::ranges::find_if(entry.body.nodes, [&](const Node& node) {
      return is_tagged(node, nn::kShiftedKvCache) && node.operands[0] == cache;
    });
    return shift != entry.body.nodes.end() ? shift->results[0] : cache;
  };
  const Value past = after_shift(entry.body.params[input]);
  for (const Node& node : entry.body.nodes) {
    const bool concatenates = node.is<Concat>() && node.operands.size() == 2;
    if ((!concatenates && !is_tagged(node, nn::kUpdatedKvCache)) || node.operands[0] != past)
      continue;
    const size_t output = index_of(entry.body.results, after_shift(node.results[0]));
    if (output == entry.body.results.size()) continue;
    return Append{output, &node, concatenates ? node.as<Concat>()->axis : 2,
                  entry.type(node.operands[1])};
  }
  return std::nullopt;
}

nn::Array written_at(const nn::Array& buffer, const nn::Array& added, int64_t axis,
                     const Dim& start) {
  Dims starts(buffer.rank(), 0);
  starts[axis] = start;
  return nn::emit(UpdateSlice{starts}, {buffer, added});
}

}  // namespace minitvm::state
