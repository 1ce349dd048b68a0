#include "backend/lower/fusion.h"

#include "backend/lower/grouping.h"
#include "backend/lower/merging.h"
#include "graph/ir/markers.h"
#include "support/base/error.h"

namespace minitvm::lower {

using namespace ir;

Fusion::Fusion(const Function& function, const Machine& machine)
    : function_(function), definitions_(scalar::definitions_in(function)) {
  for_each_node(function.body, [&](const Node& node) {
    if (!is_tagged(node, scalar::kScalars)) return;
    const scalar::Group group = scalar::group_of(function, node);
    auto nest = make_nest(function, definitions_, group, machine);
    if (!nest) internal_error("nodes that were grouped as scalars no longer fit in them");
    scalar_nests_.emplace(&node, std::move(*nest));
  });
  placements_ = group_into_kernels(*this);
  chain_products(*this, machine, placements_);
  share_outputs(*this, placements_);
  round_in_producers(*this, placements_);
}

const scalar::ScalarNest* Fusion::scalar_nest(const Node& node) const {
  const auto found = scalar_nests_.find(&node);
  return found != scalar_nests_.end() ? &found->second : nullptr;
}

bool Fusion::roots_kernel(const Node& node) const {
  return !is_host_node(node) && !node.is<Constant>() && form(node.results[0]) == Form::Stored;
}

const Node* Fusion::anchor(Value value) const {
  const Node* product = placement(value).product;
  return product != definition(value) ? product : nullptr;
}

std::optional<Value> Fusion::added_in_place(const Node& node) const {
  const Node* sum = node.is<UpdateSlice>() ? definition(node.operands[1]) : nullptr;
  if (sum == nullptr || sum->op != Op(Map{ScalarOp::Add})) return std::nullopt;
  const Dims& shape = type(node.operands[1]).shape;
  const Op replaced = Slice{node.as<UpdateSlice>()->starts, shape, Ints(shape.size(), 1)};
  const Node* old = definition(sum->operands[0]);
  const bool adds = old != nullptr && old->op == replaced && old->operands[0] == node.operands[0];
  return adds ? std::optional(sum->operands[1]) : std::nullopt;
}

Value Fusion::storage(Value value) const {
  while (definition(value) != nullptr && definition(value)->is<Reshape>()) {
    value = definition(value)->operands[0];
  }
  return value;
}

bool is_host_node(const Node& node) {
  if (node.is<Composite>()) {
    return !is_tagged(node, kDecoded) && !is_tagged(node, kMoments) &&
           !is_tagged(node, kByMatrices) && !is_product(node);
  }
  return node
      .is<Read, Require, Tuple, Element, Pack, Unpack, IsNull, AddPacks, Call, If, While, Scan>();
}

bool is_product(const Node& node) {
  return node.is<Contract, Conv>() || is_tagged(node, kSoftmaxProduct) ||
         is_tagged(node, kBlockProduct);
}

bool is_view(const Node& node) { return node.is<Transpose, Broadcast, Slice, Window>(); }

bool keeps_last_axis(const Node& node) {
  const auto* transpose = node.as<Transpose>();
  return transpose != nullptr && !transpose->order.empty() &&
         transpose->order.back() == std::ssize(transpose->order) - 1;
}

}  // namespace minitvm::lower
