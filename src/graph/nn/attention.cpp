#include "graph/nn/attention.h"

#include <limits>

#include "graph/nn/activation.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

}  // namespace

Array masked(const Array& scores, const Array& mask) {
  const Array whole = broadcast_to(mask, scores.shape());
  return is_float(mask.dtype()) ? scores + cast(whole, scores.dtype())
                                : where(whole, scores, kHidden);
}

Array masked_softmax(const Array& scores, const Array& mask) {
  const Array seen = masked(scores, mask);
  // The softmax of a row that is all hidden is NaN, which would reach the gradients too.
  const Array is_blind = equal(reduce(ScalarOp::Max, seen, {-1}, Keep::Axes), kHidden);
  return where(is_blind, 0, softmax(where(is_blind, 0, seen), {-1}));
}

Array attention(const Array& query, const Array& key, const Array& value,
                const Attention& options) {
  Arrays operands{query, key, value};
  for (const Array& x : operands) {
    if (is_float(x.dtype()) && x.dtype() == query.dtype() && x.rank() >= 2) continue;
    fail("attention takes floats of one type and of rank 2 or more, not {}", to_string(x.type()));
  }
  if (options.mask) operands.push_back(*options.mask);
  ir::Composite op{"attention", {{"causal", int64_t{options.causal}}}};
  if (options.scale) op.settings.emplace("scale", *options.scale);
  return composite(op, operands, [&](const Arrays& params) {
    ir::Builder& builder = query.builder();
    Array scores = matmul(widen(params[0]), move_axis(widen(params[1]), -1, -2));
    scores = options.scale ? scores * *options.scale
                           : scores * (1 / sqrt(scalar(builder, query.extent(-1), scores.dtype())));
    if (options.causal) {
      const Array is_seen = less_equal(coordinate(builder, scores.shape(), -1),
                                       coordinate(builder, scores.shape(), -2));
      scores = where(is_seen, scores, kHidden);
    }
    const Array weights = options.mask ? masked_softmax(scores, params[3]) : softmax(scores, {-1});
    return cast(matmul(weights, widen(params[2])), query.dtype());
  });
}

}  // namespace minitvm::nn
