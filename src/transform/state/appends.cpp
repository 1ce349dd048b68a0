#include "transform/state/appends.h"

#include "graph/ir/markers.h"
#include "graph/nn/attention.h"
#include "transform/optimize/passes.h"

namespace minitvm::state {

using namespace ir;

Module with_appends_exposed(const Module& module) {
  const Module flat = optimize::inline_calls_keeping(module, [](const Node& node) {
    return is_tagged(node, nn::kUpdatedKvCache) || is_tagged(node, kOverflowChecked);
  });
  return optimize::remove_dead_code(optimize::simplify(optimize::flatten_tuples(flat)));
}

std::optional<Append> append_to(const Function& entry, size_t input) {
  for (const Node& node : entry.body.nodes) {
    const bool concatenates = node.is<Concat>() && node.operands.size() == 2;
    if ((!concatenates && !is_tagged(node, nn::kUpdatedKvCache)) ||
        node.operands[0] != entry.body.params[input] ||
        !contains(entry.body.results, node.results[0])) {
      continue;
    }
    return Append{index_of(entry.body.results, node.results[0]), &node,
                  concatenates ? node.as<Concat>()->axis : 2, entry.type(node.operands[1])};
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
