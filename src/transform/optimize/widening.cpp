// Widening a narrow float changes no value, so it can be done wherever that is cheapest: as late as
// possible, to leave weights and activations narrow in memory, but not in a product's hottest loop.

#include "backend/ir/instructions.h"
#include "support/base/machine.h"
#include "transform/optimize/overflow_checks.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

constexpr DataType kWide = DataType::Float32;

bool is_view(const Node& node) { return node.is<Reshape, Transpose, Broadcast, Slice>(); }

/// Returns the operand if the value is a widening cast, and otherwise the value itself.
Value unwidened(const Builder& b, Value value) {
  const Node* cast = defined_by<Cast>(b, value);
  return cast != nullptr && is_widening(b.dtype(cast->operands[0]), b.dtype(value))
             ? cast->operands[0]
             : value;
}

bool repeats_elements(const Builder& b, Value value) {
  const Node* node = b.definition(value);
  if (node != nullptr && node->is<Transpose>()) node = b.definition(node->operands[0]);
  return node != nullptr && node->is<Broadcast, Window>();
}

/// Applies a cast or a check below any broadcast or window, so that it sees each element once.
Value below_repeats(Builder& b, const Op& op, Value value) {
  if (!repeats_elements(b, value)) return b.apply(op, {value});
  const Node view = *b.definition(value);
  return b.apply(view.op, {below_repeats(b, op, view.operands[0])});
}

bool is_weight(const Builder& b, Value value) {
  const Node* node = b.definition(value);
  while (node != nullptr && is_view(*node)) node = b.definition(node->operands[0]);
  return node != nullptr && node->is<Constant>();
}

/// Whether a product reads its first operand one element at a time, for a vector of columns.
bool broadcasts_left(const Builder& b, const Op& op, const Values& x) {
  if (const auto* conv = std::get_if<Conv>(&op)) return b.shape(x[1]).back() != conv->groups;
  const auto& contract = std::get<Contract>(op);
  return product(part(b.shape(x[1]), contract.batch + contract.depth)) != 1;
}

/// Lets a product read narrow operands. On a CPU, an activation that it would broadcast one element
/// at a time is widened beforehand, unless an instruction multiplies it as it is. A GPU reads both
/// operands alike, and its tensor cores need them narrow.
Value place_in_product(Builder& b, const Op& op, const Values& operands, const Machine& machine) {
  Values x = map_each(operands, [&](Value value) { return unwidened(b, value); });
  if (!machine.device && is_narrow_float(b.dtype(x[0])) && broadcasts_left(b, op, x) &&
      !is_weight(b, x[0]) && kernel::speedup_for({b.dtype(x[0]), b.dtype(x[1])}, machine) == 1) {
    x[0] = below_repeats(b, Cast{kWide}, x[0]);
  }
  return b.apply(op, x);
}

std::optional<Value> place(Builder& b, const Function& from, const Node& node, const Op& op,
                           Values x, const Machine& machine) {
  if (node.is<Contract, Conv>() && from.type(node.results[0]).dtype == kWide) {
    return place_in_product(b, op, x, machine);
  }
  if (const auto* cast = node.as<Cast>(); cast != nullptr && is_narrow_float(cast->to)) {
    const Value source = unwidened(b, x[0]);
    return b.dtype(source) == cast->to ? source : below_repeats(b, op, source);
  }
  if (op == Op(Map{ScalarOp::CheckFloat16})) {
    return fits_float16(b, x[0]) ? x[0] : below_repeats(b, op, x[0]);
  }
  if (!is_view(node) && !node.is<Gather, Concat>()) return std::nullopt;
  for (size_t i = 0; i < (node.is<Concat>() ? x.size() : 1); ++i) {
    const Value wide = std::exchange(x[i], unwidened(b, x[i]));
    if (x[i] == wide || b.dtype(x[i]) != b.dtype(x[0])) return std::nullopt;
  }
  return b.apply(Cast{kWide}, b.emit(op, x));
}

}  // namespace

Module place_widening(const Module& module, const Machine& machine) {
  const auto rule = [&](Rewriter& rewriter, const Node& node, const Op& op,
                        const Values& operands) {
    const auto placed = place(rewriter.builder(), rewriter.from(), node, op, operands, machine);
    return placed ? Values{*placed} : rewriter.copy(node, op, operands);
  };
  return rewrite_module(module, rule);
}

}  // namespace minitvm::optimize
