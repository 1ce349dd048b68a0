// `stash_type` asks for float32 or better, which these always give.

#include "graph/nn/normalization.h"

#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

double epsilon_of(const Node& n) { return n.number("epsilon", 1e-5); }

Ints trailing_axes(const Node& n) {
  return sequence(n[0].axis(n.integer("axis", -1)), n[0].rank());
}

Arrays batch_normalization(const Node& n) {
  if (!n.flag("spatial", true)) {
    // Each position has statistics of its own.
    const Dim count = product(part(n[0].shape(), std::min<size_t>(1, n[0].rank())));
    const auto each = [&](size_t i) { return reshape(n[i], {count}); };
    const Array rows = reshape(n[0], {n[0].extent(0), count});
    return {
        reshape(batch_norm(rows, epsilon_of(n), each(1), each(2), each(3), each(4)), n[0].shape())};
  }
  if (!n.flag("training_mode")) return {batch_norm(n[0], epsilon_of(n), n[1], n[2], n[3], n[4])};
  const Ints axes = complement({n[0].axis(1)}, n[0].rank());
  const nn::Moments batch = moments(n[0], axes);
  const Array centre = squeeze(batch.mean, axes);
  const Array variance = squeeze(batch.variance, axes);
  const auto running = [&](const Array& old, const Array& now) {
    const double momentum = n.number("momentum", 0.9);
    return cast(cast(old, now.dtype()) * momentum + now * (1 - momentum), old.dtype());
  };
  return {batch_norm(n[0], epsilon_of(n), n[1], n[2], centre, variance), running(n[3], centre),
          running(n[4], variance)};
}

Arrays layer_normalization(const Node& n) {
  const Array result = layer_norm(n[0], trailing_axes(n), epsilon_of(n), n[1], n.optional_input(2));
  if (!n.wants_output(1) && !n.wants_output(2)) return {result};
  const DataType stash = to_data_type(n.integer("stash_type", 1));
  const nn::Moments rows = moments(n[0], trailing_axes(n));
  return {result, cast(rows.mean, stash), cast(1 / sqrt(rows.variance + epsilon_of(n)), stash)};
}

Array rms_normalization(const Node& n) {
  const Array x = n[0].dtype() == n[1].dtype() ? n[0] : widen(n[0]);
  return cast(rms_norm(x, trailing_axes(n), epsilon_of(n), n[1]), n[1].dtype());
}

Array group_normalization(const Node& n) {
  const int64_t groups = n.get<int64_t>("num_groups");
  if (groups <= 0) fail("num_groups is {}", groups);
  // Before opset 21 the scale and the bias have an element for each group.
  const auto per_channel = [&](const Array& vector) {
    const bool is_per_group = n.opset() < 21 && vector.extent(0) == groups;
    return is_per_group ? repeat(vector, 0, floordiv(n[0].extent(1), groups)) : vector;
  };
  return group_norm(n[0], groups, epsilon_of(n), per_channel(n[1]), per_channel(n[2]));
}

Array mean_variance_normalization(const Node& n) {
  const nn::Moments all = moments(n[0], n.integers("axes", {0, 2, 3}));
  return cast(all.centred / (norm_from(all.variance) + n.number("epsilon", 1e-9)), n[0].dtype());
}

Array lp_normalization(const Node& n) {
  const int64_t p = n.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, not 1 or 2", p);
  const Array x = widen(n[0]);
  const Array total = sum(p == 1 ? abs(x) : x * x, {n.integer("axis", -1)}, nn::Keep::Axes);
  const Array norm = p == 1 ? total : sqrt(total);
  return cast(x / where(equal(norm, 0), 1, norm), n[0].dtype());
}

Array local_response_normalization(const Node& n) {
  const int64_t size = n.get<int64_t>("size");
  if (size <= 0) fail("size is {}", size);
  const Array x = widen(n[0]);
  const Array squares =
      pad(x * x, 1, (size - 1) / 2, size / 2, nn::scalar(n.builder(), 0, x.dtype()));
  const Array nearby = sum(nn::emit(ir::Window{{1}, {size}, {1}, {1}}, {squares}), {-1});
  const Array base =
      n.number("bias", 1) + n.number("alpha", 1e-4) / static_cast<double>(size) * nearby;
  return cast(x / power(base, n.number("beta", 0.75)), n[0].dtype());
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", 5, "epsilon is_test momentum spatial training_mode",
       batch_normalization},
      {"GroupNormalization", 3, "epsilon num_groups stash_type", group_normalization},
      {"InstanceNormalization", 3, "epsilon",
       [](const Node& n) { return group_norm(n[0], n[0].extent(1), epsilon_of(n), n[1], n[2]); }},
      {"LRN", 1, "alpha beta bias size", local_response_normalization},
      {"LayerNormalization", 3, "axis epsilon stash_type", layer_normalization},
      {"LpNormalization", 1, "axis p", lp_normalization},
      {"MeanVarianceNormalization", 1, "axes epsilon", mean_variance_normalization},
      {"RMSNormalization", 2, "axis epsilon stash_type", rms_normalization},
  };
}

}  // namespace minitvm::onnx
