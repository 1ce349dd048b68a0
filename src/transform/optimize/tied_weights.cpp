// A language model often ties its embeddings: one table is both gathered from and multiplied by. A
// product would pack a copy of its own, and an exporter may even have stored the table twice. So
// the table is laid out in panels here, and both read those through views.

#include "graph/ir/markers.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "support/base/machine.h"
#include "support/base/tensor.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/optimize/use_def.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using nn::Array;

/// Any vector of floats lies within one panel of this width.
constexpr int64_t kPanelWidth = 16;

/// For each lookup and each product that share a table, that table.
std::map<const Node*, Value> tied_nodes(const Module& module, const Function& function) {
  const UseDef use_def(module, function);
  std::map<const Node*, Value> tied;
  for (const Node& lookup : function.body.nodes) {
    const Tensor* table = is_lookup(lookup) ? use_def.tensor(lookup.operands[0]) : nullptr;
    if (table == nullptr || !is_float(table->dtype())) continue;
    for (const Node& product : function.body.nodes) {
      // Narrower activations would meet an instruction that needs a layout of its own.
      if (product.op != Op(Contract()) ||
          function.type(product.operands[0]).dtype != DataType::Float32)
        continue;
      const Tensor* weights = use_def.tensor(product.operands[1]);
      if (weights == nullptr || !is_transpose_of(*table, *weights)) continue;
      tied.emplace(&lookup, lookup.operands[0]);
      tied.emplace(&product, lookup.operands[0]);
    }
  }
  return tied;
}

/// Gives [panels, depth, width]. A register tile of up to four panels stays inside them.
Array panels_of(const Array& table) {
  const Dim panels = ceildiv(table.extent(0), 4 * kPanelWidth) * 4;
  const Array whole = pad(table, 0, 0, panels * kPanelWidth - table.extent(0),
                          nn::scalar(table.builder(), 0, table.dtype()));
  return marked(kBarrier, move_axis(reshape(whole, {panels, kPanelWidth, table.extent(1)}), 1, 2));
}

}  // namespace

bool is_lookup(const Node& node) { return node.is<Gather>() && node.operands.size() == 2; }

Module share_tied_weights(const Module& module, const Machine& machine) {
  if (machine.device) return module;
  return rewrite_each(module, [&](const Function& function) {
    return [tied = tied_nodes(module, function), made = std::map<Value, Array>()](
               Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) mutable {
      if (!tied.contains(&node)) return rewriter.copy(node, op, operands);
      Builder& builder = rewriter.builder();
      // A product may come before the lookup's constant does.
      const Node& constant =
          *std::ranges::find(rewriter.from().body.nodes, Values{tied.at(&node)}, &Node::results);
      if (!made.contains(tied.at(&node))) {
        made.emplace(tied.at(&node), panels_of({builder, builder.apply(constant.op)}));
      }
      const Array& panels = made.at(tied.at(&node));
      const nn::Arrays x = nn::arrays_of(builder, operands);
      if (node.is<Gather>()) {
        return Values{
            gather(move_axis(panels, 2, 1), {x[1] / kPanelWidth, x[1] % kPanelWidth}).value()};
      }
      const Array matrix =
          reshape(move_axis(panels, 0, 1), {panels.extent(1), panels.extent(0) * kPanelWidth});
      return Values{
          nn::emit(op, {x[0], marked(kDecoded, slice(matrix, 1, 0, x[1].extent(1)))}).value()};
    };
  });
}

}  // namespace minitvm::optimize
