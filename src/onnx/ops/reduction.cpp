#include "graph/nn/reduction.h"

#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "onnx/ops/table.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

Ints axes_of(const Node& n) {
  const Ints axes = n.constants("axes", 1);
  return axes.empty() && !n.flag("noop_with_empty_axes") ? sequence(0, n[0].rank()) : axes;
}

nn::Keep keep_of(const Node& n) {
  return n.flag("keepdims", true) ? nn::Keep::Axes : nn::Keep::Nothing;
}

template <ScalarOp Combiner>
Array reduction(const Node& n) {
  return reduce(Combiner, n[0], axes_of(n), keep_of(n));
}

Array total(const Node& n, const Array& terms) { return sum(terms, axes_of(n), keep_of(n)); }

/// The input in a type that roots and logarithms can be taken in.
Array real(const Node& n) {
  return is_float(n[0].dtype()) ? widen(n[0]) : cast(n[0], DataType::Float64);
}

Array sum_of_squares(const Node& n) {
  const Array x = widen(n[0]);
  return cast(total(n, x * x), n[0].dtype());
}

Array euclidean_norm(const Node& n) {
  const Array x = real(n);
  return cast(norm_from(total(n, x * x)), n[0].dtype());
}

Array log_of_sum(const Node& n) { return cast(log(total(n, real(n))), n[0].dtype()); }

Array log_of_sum_of_exp(const Node& n) {
  return cast(log_sum_exp(real(n), axes_of(n), keep_of(n)), n[0].dtype());
}

template <ScalarOp Combiner>
Array position_of(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const nn::Tie tie = n.flag("select_last_index") ? nn::Tie::Last : nn::Tie::First;
  const Array positions = arg_extreme(Combiner, n[0], axis, tie);
  return keep_of(n) == nn::Keep::Axes ? unsqueeze(positions, {axis}) : positions;
}

/// The combination of each element with all before it, along the first axis.
Array accumulated(const Array& x, Scalar identity, Array (*combine)(const Array&, const Array&)) {
  const auto step = [&](const Arrays& now) { return Arrays(2, combine(now[0], now[1])); };
  return nn::scan({1, x.extent(0)}, {nn::full(x.builder(), part(x.shape(), 1), identity), x},
                  step)[1];
}

template <ScalarOp Combiner>
Array running(const Node& n) {
  const int64_t axis = n.constant(1);
  const Ints reversed = n.flag("reverse") ? Ints{axis} : Ints{};
  const auto identity = identity_of(Combiner, widened(n[0].dtype()));
  if (!identity) fail("it does not apply to {}", name_of(n[0].dtype()));
  Array x = flip(widen(n[0]), reversed);
  if (n.flag("exclusive")) x = pad(x, axis, 1, -1, nn::scalar(n.builder(), *identity));
  const auto times = [](const Array& a, const Array& b) { return a * b; };
  x = Combiner == Add ? cumsum(x, axis)
                      : move_axis(accumulated(move_axis(x, axis, 0), *identity, times), 0, axis);
  return cast(flip(x, reversed), n[0].dtype());
}

Array running_log_sum_exp(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const Array x = move_axis(real(n), axis, 0);
  const auto add = [](const Array& a, const Array& b) {
    return log_sum_exp(nn::stack({a, b}, 0), {0});
  };
  return cast(move_axis(accumulated(x, Scalar::lowest(x.dtype()), add), 0, axis), n[0].dtype());
}

Arrays top_k(const Node& n) {
  const int64_t axis = n.integer("axis", -1);
  const Dim count = n.opset() < 10 ? Dim(n.get<int64_t>("k")) : n.dim(1);
  const nn::Order order = n.flag("largest", true) ? nn::Order::Descending : nn::Order::Ascending;
  const Array positions = slice(argsort(n[0], axis, order), axis, 0, count);
  return {take_along_axis(n[0], positions, axis), positions};
}

}  // namespace

Operators reduction_operators() {
  constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ArgMax", 1, "axis keepdims select_last_index", position_of<Max>},
      {"ArgMin", 1, "axis keepdims select_last_index", position_of<Min>},
      {"CumProd", 2, "exclusive reverse", running<Mul>},
      {"CumSum", 2, "exclusive reverse", running<Add>},
      {"LogCumSumExp", 1, "axis", running_log_sum_exp},
      {"ReduceL1", 2, kReduce, [](const Node& n) { return total(n, abs(n[0])); }},
      {"ReduceL2", 2, kReduce, euclidean_norm},
      {"ReduceLogSum", 2, kReduce, log_of_sum},
      {"ReduceLogSumExp", 2, kReduce, log_of_sum_of_exp},
      {"ReduceMax", 2, kReduce, reduction<Max>},
      {"ReduceMean", 2, kReduce, [](const Node& n) { return mean(n[0], axes_of(n), keep_of(n)); }},
      {"ReduceMin", 2, kReduce, reduction<Min>},
      {"ReduceProd", 2, kReduce, reduction<Mul>},
      {"ReduceSum", 2, kReduce, reduction<Add>},
      {"ReduceSumSquare", 2, kReduce, sum_of_squares},
      {"TopK", 2, "axis k largest sorted", top_k},
  };
}

}  // namespace minitvm::onnx
