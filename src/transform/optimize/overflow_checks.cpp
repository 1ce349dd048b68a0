// Only a value that is not yet rounded can tell an overflow from an infinity that float32 has too.
// So a checked operation on float16 is spelled out in float32, which is how it is computed anyway:
//
//   %y = add %a, %b     becomes     %y = cast(check_float16(add(cast(%a), cast(%b))))

#include "transform/optimize/overflow_checks.h"

#include <algorithm>
#include <cmath>

#include "graph/ir/markers.h"
#include "graph/nn/array.h"
#include "support/base/float16.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

Values checked_rounding(Rewriter& rewriter, const Node& node, const Op& op,
                        const Values& operands) {
  if (!node.is<Cast, Map>() || rewriter.from().type(node.results[0]).dtype != DataType::Float16) {
    return rewriter.copy(node, op, operands);
  }
  const nn::Arrays wide = map_each(nn::arrays_of(rewriter.builder(), operands), nn::widen);
  const nn::Array exact = node.is<Map>() ? nn::emit(op, wide) : cast(wide[0], DataType::Float32);
  return {cast(nn::map(ScalarOp::CheckFloat16, {exact}), DataType::Float16).value()};
}

/// Bounds the magnitudes of a value's finite elements, looking at most `depth` nodes back.
double magnitude_bound(const Builder& b, Value value, int depth) {
  using enum ScalarOp;
  if (const auto constant = splat_of(b, value)) {
    return std::isfinite(*constant) ? std::abs(*constant) : 0;
  }
  const Node* node = depth > 0 ? b.definition(value) : nullptr;
  const auto operand = [&](size_t i) { return magnitude_bound(b, node->operands[i], depth - 1); };
  const bool is_half = b.dtype(value) == DataType::Float16;
  if (node != nullptr && node->is<Cast>()) {
    // Rounding can double the magnitude of the tiniest numbers, and does no worse to any other.
    if (is_half) return std::min(kLargestFloat16, 2 * operand(0));
    return is_widening(b.dtype(node->operands[0]), b.dtype(value)) ? operand(0) : kInfinity;
  }
  if (is_half) return kLargestFloat16;
  if (node == nullptr || !node->is<Map>()) return kInfinity;
  switch (node->as<Map>()->op) {
    case Tanh:
    case Erf: return 1;
    case CheckFloat16: return operand(0);
    case Min:
    case Max: return std::max(operand(0), operand(1));
    case Add:
    case Sub: return operand(0) + operand(1);
    case Mul: return operand(0) * operand(1);
    case Div: {
      const double divisor = std::abs(splat_of(b, node->operands[1]).value_or(0));
      return divisor > 0 ? operand(0) / divisor : kInfinity;
    }
    default: return kInfinity;
  }
}

}  // namespace

bool fits_float16(const Builder& builder, Value value) {
  constexpr int kDepth = 8;
  return magnitude_bound(builder, value, kDepth) <= kLargestFloat16;
}

Module insert_overflow_checks(const Module& module) {
  auto rule = [is_checked = false](Rewriter& rewriter, const Node& node, const Op& op,
                                   const Values& operands) mutable {
    if (is_checked) return checked_rounding(rewriter, node, op, operands);
    if (!is_tagged(node, kOverflowChecked)) return rewriter.copy(node, op, operands);
    is_checked = true;
    Values results = rewriter.splice(node.regions[0], operands);
    is_checked = false;
    return results;
  };
  return rewrite_module(module, rule);
}

}  // namespace minitvm::optimize
