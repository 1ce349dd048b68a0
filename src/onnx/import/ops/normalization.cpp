// Statistics are always computed in float32 or wider, which is what `stash_type` asks for.

#include "graph/nn/normalization.h"

#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

double epsilon_of(const Node& n) { return n.number("epsilon", 1e-5); }

Ints trailing_axes(const Node& n) {
  return sequence(n["X"].axis(n.integer("axis", -1)), n["X"].rank());
}

Arrays batch_normalization(const Node& n) {
  if (!n.flag("spatial", true)) {
    // Each position has statistics of its own.
    const Dim count = product(part(n["X"].shape(), std::min<size_t>(1, n["X"].rank())));
    const auto each = [&](std::string_view input) { return reshape(n[input], {count}); };
    const Array rows = reshape(n["X"], {n["X"].extent(0), count});
    return {reshape(batch_norm(rows, epsilon_of(n), each("scale"), each("B"), each("input_mean"),
                               each("input_var")),
                    n["X"].shape())};
  }
  // Before opset 14, having further outputs is what says that a node trains.
  const bool has_old_outputs = n.opset() < 14 && n.wants_output(1);
  if (!n.flag("training_mode") && !has_old_outputs)
    return {batch_norm(n["X"], epsilon_of(n), n["scale"], n["B"], n["input_mean"], n["input_var"])};
  const Ints axes = complement({n["X"].axis(1)}, n["X"].rank());
  const nn::Moments batch = moments(n["X"], axes);
  const Array centre = squeeze(batch.mean, axes);
  const Array variance = squeeze(batch.variance, axes);
  const auto running = [&](const Array& old, const Array& now) {
    const double momentum = n.number("momentum", 0.9);
    return cast(cast(old, now.dtype()) * momentum + now * (1 - momentum), old.dtype());
  };
  Arrays results{batch_norm(n["X"], epsilon_of(n), n["scale"], n["B"], centre, variance),
                 running(n["input_mean"], centre), running(n["input_var"], variance)};
  if (!has_old_outputs) return results;
  return joined(results, {cast(centre, n["X"].dtype()), cast(variance, n["X"].dtype())});
}

Arrays layer_normalization(const Node& n) {
  const Array result =
      layer_norm(n["X"], trailing_axes(n), epsilon_of(n), n["scale"], n.optional_input("B"));
  if (!n.wants_output(1) && !n.wants_output(2)) return {result};
  const DataType stash = to_data_type(n.integer("stash_type", 1));
  const nn::Moments rows = moments(n["X"], trailing_axes(n));
  return {result, cast(rows.mean, stash), cast(1 / sqrt(rows.variance + epsilon_of(n)), stash)};
}

Array rms_normalization(const Node& n) {
  const Array x = n["X"].dtype() == n["scale"].dtype() ? n["X"] : widen(n["X"]);
  return cast(rms_norm(x, trailing_axes(n), epsilon_of(n), n["scale"]), n["scale"].dtype());
}

Array group_normalization(const Node& n) {
  const int64_t groups = n.get<int64_t>("num_groups");
  if (groups <= 0) fail("num_groups is {}", groups);
  // Before opset 21 the scale and the bias have an element for each group.
  const auto per_channel = [&](const Array& vector) {
    const bool is_per_group = n.opset() < 21 && vector.extent(0) == groups;
    return is_per_group ? repeat(vector, 0, floordiv(n["X"].extent(1), groups)) : vector;
  };
  return group_norm(n["X"], groups, epsilon_of(n), per_channel(n["scale"]), per_channel(n["B"]));
}

Array mean_variance_normalization(const Node& n) {
  const nn::Moments all = moments(n["X"], n.integers("axes", {0, 2, 3}));
  return cast(all.centred / (norm_from(all.variance) + n.number("epsilon", 1e-9)), n["X"].dtype());
}

Array lp_normalization(const Node& n) {
  const int64_t p = n.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, not 1 or 2", p);
  const Array x = widen(n["X"]);
  const Array total = sum(p == 1 ? abs(x) : x * x, {n.integer("axis", -1)}, nn::Keep::Axes);
  const Array norm = p == 1 ? total : sqrt(total);
  return cast(x / where(equal(norm, 0), 1, norm), n["X"].dtype());
}

Array local_response_normalization(const Node& n) {
  const int64_t size = n.get<int64_t>("size");
  if (size <= 0) fail("size is {}", size);
  const Array x = widen(n["X"]);
  const Array squares =
      pad(x * x, 1, (size - 1) / 2, size / 2, nn::scalar(n.builder(), 0, x.dtype()));
  const Array nearby = sum(nn::emit(ir::Window{{1}, {size}, {1}, {1}}, {squares}), {-1});
  const Array base =
      n.number("bias", 1) + n.number("alpha", 1e-4) / static_cast<double>(size) * nearby;
  return cast(x / power(base, n.number("beta", 0.75)), n["X"].dtype());
}

}  // namespace

Operators normalization_operators() {
  return {
      {"BatchNormalization", "X scale B input_mean input_var",
       "epsilon is_test momentum spatial training_mode", batch_normalization},
      {"GroupNormalization", "X scale B", "epsilon num_groups stash_type", group_normalization},
      {"InstanceNormalization", "X scale B", "epsilon",
       [](const Node& n) {
         return group_norm(n["X"], n["X"].extent(1), epsilon_of(n), n["scale"], n["B"]);
       }},
      {"LRN", "X", "alpha beta bias size", local_response_normalization},
      {"LayerNormalization", "X scale B", "axis epsilon stash_type", layer_normalization},
      {"LpNormalization", "X", "axis p", lp_normalization},
      {"MeanVarianceNormalization", "X", "axes epsilon", mean_variance_normalization},
      {"RMSNormalization", "X scale", "axis epsilon stash_type", rms_normalization},
  };
}

}  // namespace minitvm::onnx
