#include "graph/nn/window.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

void expect_fit(const Array& x, size_t spatial, const Sliding& sliding) {
  if (x.rank() != spatial + 2) {
    fail("a window of {} axes does not fit {}", spatial, to_string(x.type()));
  }
  if (sliding.strides.size() != spatial || sliding.dilations.size() != spatial ||
      sliding.low.size() != spatial || sliding.high.size() != spatial) {
    fail("strides, dilations and padding must be given for {} axes", spatial);
  }
}

size_t spatial_rank(const Array& filter) {
  if (filter.rank() < 2) fail("{} is no filter", to_string(filter.type()));
  return filter.rank() - 2;
}

/// The primitive is channels-last. The transposes around it cancel from one layer to the next.
Array channels_first_conv(const ir::Conv& op, const Array& x, const Array& filter,
                          const std::optional<Array>& bias) {
  const Array result = move_axis(emit(op, {move_axis(x, 1, -1), filter}), -1, 1);
  if (!bias) return result;
  return result + broadcast_to(along(cast(*bias, op.accumulator), 1, x.rank()), result.shape());
}

/// Gives the padding at the far end that makes the number of windows right.
Dims effective_high(const Array& x, const Pooling& pooling) {
  const Sliding& sliding = pooling.sliding;
  if (!pooling.ceil_mode) return sliding.high;
  return map_each(sequence(0, sliding.high.size()), [&](int64_t i) {
    const Dim span = window_span(pooling.sizes[i], sliding.dilations[i]);
    const Dim end = sliding.low[i] + x.extent(i + 2);
    const Dim last = min(ceildiv(end + sliding.high[i] - span, sliding.strides[i]),
                         floordiv(end - 1, sliding.strides[i]));
    return last * sliding.strides[i] + span - end;
  });
}

/// Gives the windows as [batch, channels, positions..., window...].
Array windows(const Array& x, const Pooling& pooling, Scalar fill) {
  const Sliding& sliding = pooling.sliding;
  expect_fit(x, pooling.sizes.size(), sliding);
  const Array padded = pad(x, joined({0, 0}, sliding.low),
                           joined({0, 0}, effective_high(x, pooling)), scalar(x.builder(), fill));
  return emit(ir::Window{sequence(2, x.rank()), pooling.sizes, sliding.strides, sliding.dilations},
              {padded});
}

Array pool(ScalarOp combiner, const Array& x, const Pooling& pooling) {
  const auto identity = identity_of(combiner, x.dtype());
  if (!identity) fail("cannot pool {}", name_of(x.dtype()));
  const Array all = windows(x, pooling, *identity);
  return reduce(combiner, all, sequence(x.rank(), all.rank()));
}

ir::Composite tagged(std::string tag, const Pooling& pooling) {
  return {std::move(tag),
          {{"sizes", pooling.sizes},
           {"strides", pooling.sliding.strides},
           {"dilations", pooling.sliding.dilations}}};
}

}  // namespace

Array conv(const Array& x, const Array& filter, const std::optional<Array>& bias,
           const Sliding& sliding, int64_t groups, std::optional<DataType> accumulator) {
  const size_t spatial = spatial_rank(filter);
  expect_fit(x, spatial, sliding);
  const ir::Conv op{sliding.strides,
                    sliding.dilations,
                    Ints(spatial, 1),
                    sliding.low,
                    sliding.high,
                    groups,
                    accumulator.value_or(widened(x.dtype()))};
  const Array taps = transpose(filter, joined(sequence(2, filter.rank()), {1, 0}));
  return cast(channels_first_conv(op, x, taps, bias), accumulator.value_or(x.dtype()));
}

Array conv_transpose(const Array& x, const Array& filter, const std::optional<Array>& bias,
                     const Sliding& sliding, int64_t groups) {
  const size_t spatial = spatial_rank(filter);
  expect_fit(x, spatial, sliding);
  const Dims window = part(filter.shape(), 2);
  ir::Conv op{Ints(spatial, 1), sliding.dilations, sliding.strides, {}, {},
              groups,           widened(x.dtype())};
  for (size_t i = 0; i < spatial; ++i) {
    const Dim reach = window_span(window[i], sliding.dilations[i]) - 1;
    op.low.push_back(reach - sliding.low[i]);
    op.high.push_back(reach - sliding.high[i]);
  }
  const Dim inputs = floordiv(filter.extent(0), groups);
  const Array grouped = reshape(flip(filter, sequence(2, filter.rank())),
                                joined({groups, inputs, filter.extent(1)}, window));
  const Array taps = reshape(transpose(grouped, joined(sequence(3, grouped.rank()), {1, 0, 2})),
                             joined(window, {inputs, filter.extent(1) * groups}));
  return cast(channels_first_conv(op, x, taps, bias), x.dtype());
}

Array max_pool(const Array& x, const Pooling& pooling) {
  return composite(tagged("max_pool", pooling), {x},
                   [&](const Arrays& params) { return pool(ScalarOp::Max, params[0], pooling); });
}

Array max_pool_positions(const Array& x, const Pooling& pooling) {
  const Scalar nowhere = Scalar::highest(DataType::Int64);
  const Array values = windows(x, pooling, Scalar::lowest(x.dtype()));
  const Array places = reshape(iota(x.builder(), product(x.shape())), x.shape());
  const Ints axes = sequence(x.rank(), values.rank());
  const Array found =
      equal(values, reduce(ScalarOp::Max, values, axes, Keep::Axes)) | is_nan(values);
  return reduce(ScalarOp::Min, where(found, windows(places, pooling, nowhere), nowhere), axes);
}

Array sum_pool(const Array& x, const Pooling& pooling) {
  return composite(tagged("sum_pool", pooling), {x},
                   [&](const Arrays& params) { return pool(ScalarOp::Add, params[0], pooling); });
}

Operand window_counts(const Array& x, const Pooling& pooling, bool count_padding) {
  const Sliding& sliding = pooling.sliding;
  const Dims none(sliding.low.size(), 0);
  const Dims high = effective_high(x, pooling);
  if (count_padding ? high == sliding.high : sliding.low == none && high == none) {
    return product(to_dims(pooling.sizes));
  }
  Dims counted = joined({1, 1}, part(x.shape(), 2));
  Pooling rest{pooling.sizes, {sliding.strides, sliding.dilations, sliding.low, high}};
  for (size_t i = 0; count_padding && i < high.size(); ++i) {
    counted[i + 2] += sliding.low[i] + sliding.high[i];
    rest.sliding.low[i] = 0;
    rest.sliding.high[i] = high[i] - sliding.high[i];
  }
  return pool(ScalarOp::Add, full(x.builder(), counted, Scalar::from_int(x.dtype(), 1)), rest);
}

Array average_pool(const Array& x, const Pooling& pooling, bool count_padding) {
  return float_composite(tagged("average_pool", pooling), x, [&](const Array& x) {
    const Array sums = pool(ScalarOp::Add, x, pooling);
    return sums / window_counts(x, pooling, count_padding);
  });
}

}  // namespace minitvm::nn
