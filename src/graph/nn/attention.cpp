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

constexpr double kMasked = -std::numeric_limits<double>::infinity();

Array apply_mask(const Array& scores, const Array& mask) {
  const Array whole = broadcast_to(mask, scores.shape());
  return is_float(mask.dtype()) ? scores + cast(whole, scores.dtype())
                                : where(whole, scores, kMasked);
}

Array apply_causal_mask(const Array& scores) {
  const Array allowed = less_equal(coordinate(scores.builder(), scores.shape(), -1),
                                   coordinate(scores.builder(), scores.shape(), -2));
  return where(allowed, scores, kMasked);
}

/// Gives the softmax of the scores. Under a mask a row may be all masked, and its softmax NaN,
/// which would reach the gradients too. Such a row gives zeros.
Array attention_weights(const Array& scores, bool has_mask) {
  if (!has_mask) return softmax(scores, {-1});
  const Array is_all_masked = equal(reduce(ScalarOp::Max, scores, {-1}, Keep::Axes), kMasked);
  return where(is_all_masked, 0, softmax(where(is_all_masked, 0, scores), {-1}));
}

Array softmax_with_sinks(const Array& scores, const Array& sinks) {
  const Array column = broadcast_to(along(cast(sinks, scores.dtype()), 1, 4),
                                    joined(part(scores.shape(), 0, 3), {1}));
  return slice(softmax(concat({scores, column}, 3), {-1}), 3, 0, scores.extent(3));
}

Array positions_from(const Array& heads, const Array& first, const Dim& count) {
  const Array sample = coordinate(heads.builder(), {heads.extent(0), count}, 0);
  return move_axis(gather(move_axis(heads, 2, 1), {sample, iota(heads.builder(), count) + first}),
                   1, 2);
}

}  // namespace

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
    Array scores = attention_scores(params[0], params[1], options.scale);
    if (options.causal) scores = apply_causal_mask(scores);
    if (options.mask) scores = apply_mask(scores, params[3]);
    const Array weights = attention_weights(scores, options.mask.has_value());
    return attention_output(weights, params[2], query.dtype());
  });
}

Array apply_attention_scale(const Array& x, const Dim& depth, std::optional<double> scale) {
  return scale ? x * *scale : x * (1 / sqrt(scalar(x.builder(), depth, x.dtype())));
}

Array attention_scores(const Array& query, const Array& key, std::optional<double> scale) {
  const Array products = matmul(widen(query), move_axis(widen(key), -1, -2));
  return apply_attention_scale(products, query.extent(-1), scale);
}

Array attention_output(const Array& weights, const Array& value, DataType dtype) {
  return cast(matmul(weights, cast(value, weights.dtype())), dtype);
}

Array split_heads(const Array& x, const Dim& heads) {
  if (x.rank() != 3) fail("{} is not [batch, positions, features]", to_string(x.type()));
  const Dims shape{x.extent(0), x.extent(1), heads, floordiv(x.extent(2), max(heads, 1))};
  return move_axis(reshape(x, shape), 2, 1);
}

Array merge_heads(const Array& x) {
  return reshape(move_axis(x, 1, 2), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Array repeat_kv(const Array& x, const Dim& heads) {
  if (x.extent(1) == heads) return x;
  const Dim times = floordiv(heads, max(x.extent(1), 1));
  x.builder().require(
      {equal(times * x.extent(1), heads), "{} heads cannot share {}", {heads, x.extent(1)}});
  const Array repeated = repeat(x, 1, times);
  return reshape(repeated, joined({x.extent(0), heads}, part(x.shape(), 2)));
}

void AttentionMask::add(const Array& mask) {
  if (mask.dtype() == DataType::Bool) {
    allowed = allowed ? *allowed & mask : mask;
  } else {
    bias = bias ? *bias + cast(mask, bias->dtype()) : widen(mask);
  }
}

std::optional<Array> AttentionMask::combined() const {
  if (!bias || !allowed) return bias ? bias : allowed;
  return where(*allowed, *bias, kMasked);
}

Array relative_positions(const Array& query, const Array& key, const Operand& offset) {
  const Dims matrix{query.extent(2), key.extent(2)};
  return coordinate(query.builder(), matrix, 1) - coordinate(query.builder(), matrix, 0) - offset;
}

Array grouped_attention(const Array& query, const Array& key, const Array& value,
                        const GroupedAttention& options) {
  const Dim& heads = query.extent(1);
  // The composite tagged "attention" stands only for the plain formula, on operands of one type.
  if (options.softcap > 0 || options.sinks || value.dtype() != query.dtype()) {
    const Array weights = grouped_attention_steps(query, key, options).weights;
    return attention_output(weights, repeat_kv(value, heads), query.dtype());
  }
  return attention(query, repeat_kv(key, heads), repeat_kv(value, heads),
                   {.mask = options.mask.combined(), .scale = options.scale});
}

AttentionSteps grouped_attention_steps(const Array& query, const Array& key,
                                       const GroupedAttention& options) {
  const Array scores =
      attention_scores(query, repeat_kv(widen(key), query.extent(1)), options.scale);
  const Array capped =
      options.softcap > 0 ? tanh(scores / options.softcap) * options.softcap : scores;
  const std::optional<Array> mask = options.mask.combined();
  const Array masked = mask ? apply_mask(capped, *mask) : capped;
  const Array weights = options.sinks ? softmax_with_sinks(masked, *options.sinks)
                                      : attention_weights(masked, mask.has_value());
  return {scores, capped, masked, weights};
}

Array updated_kv_cache(const std::optional<Array>& cache, const Array& now, const Array& past,
                       const Dim& capacity) {
  ir::Builder& builder = now.builder();
  if (!cache) return positions_from(now, -past, capacity);
  return composite({std::string(kUpdatedKvCache)}, {*cache, now, past}, [&](const Arrays& x) {
    const Array kept = pad(x[0], 2, 0, capacity - x[0].extent(2), scalar(builder, 0, now.dtype()));
    return where(unsqueeze(less(iota(builder, capacity), x[2]), {1, 3}), kept,
                 positions_from(x[1], -x[2], capacity));
  });
}

Array shifted_kv_cache(const Array& cache, const Array& first, const Dim& capacity) {
  return composite({std::string(kShiftedKvCache)}, {cache, first},
                   [&](const Arrays& x) { return positions_from(x[0], x[1], capacity); });
}

Array embedding(const Array& table, const Array& positions) {
  return gather(table, {checked_positions(positions, table.extent(0))});
}

Array rotary_embedding(const Array& heads, const Array& cosines, const Array& sines,
                       bool is_interleaved) {
  const Dim& pairs = cosines.extent(-1);
  const Array x = widen(heads);
  const auto per_head = [&](const Array& angles) {
    return broadcast_to(unsqueeze(cast(angles, x.dtype()), {-3}),
                        joined(part(x.shape(), 0, 3), {pairs}));
  };
  const int64_t step = is_interleaved ? 2 : 1;
  const Array first = slice(x, 3, 0, pairs, step);
  const Array second = slice(x, 3, is_interleaved ? 1 : pairs, pairs, step);
  const Array real = first * per_head(cosines) - second * per_head(sines);
  const Array imaginary = first * per_head(sines) + second * per_head(cosines);
  const Array rotated = reshape(stack({real, imaginary}, is_interleaved ? 4 : 3),
                                joined(part(x.shape(), 0, 3), {2 * pairs}));
  const Dim rest = x.extent(3) - 2 * pairs;
  return cast(rest == 0 ? rotated : concat({rotated, slice(x, 3, 2 * pairs, rest)}, 3),
              heads.dtype());
}

}  // namespace minitvm::nn
