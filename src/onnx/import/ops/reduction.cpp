#include "graph/nn/reduction.h"

#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

Ints axes_of(const Node& n) {
  const Ints axes = n.constants_or_attribute("axes");
  return axes.empty() && !n.flag("noop_with_empty_axes") ? sequence(0, n["data"].rank()) : axes;
}

nn::Keep keep_of(const Node& n) {
  return n.flag("keepdims", true) ? nn::Keep::Axes : nn::Keep::Nothing;
}

template <ScalarOp Combiner>
Array reduction(const Node& n) {
  return reduce(Combiner, n["data"], axes_of(n), keep_of(n));
}

Array total(const Node& n, const Array& terms) { return sum(terms, axes_of(n), keep_of(n)); }

/// Gives the input in a type that roots and logarithms can be taken in.
Array real(const Node& n) {
  return is_float(n["data"].dtype()) ? widen(n["data"]) : cast(n["data"], DataType::Float64);
}

Array sum_of_squares(const Node& n) {
  const Array x = widen(n["data"]);
  return cast(total(n, x * x), n["data"].dtype());
}

Array euclidean_norm(const Node& n) {
  const Array x = real(n);
  return cast(norm_from(total(n, x * x)), n["data"].dtype());
}

Array log_of_sum(const Node& n) { return cast(log(total(n, real(n))), n["data"].dtype()); }

Array log_of_sum_of_exp(const Node& n) {
  return cast(log_sum_exp(real(n), axes_of(n), keep_of(n)), n["data"].dtype());
}

template <ScalarOp Combiner>
Array position_of(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const nn::Tie tie = n.flag("select_last_index") ? nn::Tie::Last : nn::Tie::First;
  const Array positions = arg_extreme(Combiner, n["data"], axis, tie);
  return keep_of(n) == nn::Keep::Axes ? unsqueeze(positions, {axis}) : positions;
}

/// Combines each element with all those before it along the first axis.
Array accumulated(const Array& x, Scalar identity, Array (*combine)(const Array&, const Array&)) {
  const auto step = [&](const Arrays& now) { return Arrays(2, combine(now[0], now[1])); };
  return nn::scan({1, x.extent(0)}, {nn::full(x.builder(), part(x.shape(), 1), identity), x},
                  step)[1];
}

template <ScalarOp Combiner>
Array running(const Node& n) {
  const int64_t axis = n.constant("axis");
  const Ints reversed = n.flag("reverse") ? Ints{axis} : Ints{};
  const auto identity = identity_of(Combiner, widened(n["x"].dtype()));
  if (!identity) fail("it does not apply to {}", name_of(n["x"].dtype()));
  Array x = flip(widen(n["x"]), reversed);
  if (n.flag("exclusive")) x = pad(x, axis, 1, -1, nn::scalar(n.builder(), *identity));
  const auto times = [](const Array& a, const Array& b) { return a * b; };
  x = Combiner == Add ? cumsum(x, axis)
                      : move_axis(accumulated(move_axis(x, axis, 0), *identity, times), 0, axis);
  return cast(flip(x, reversed), n["x"].dtype());
}

Array running_log_sum_exp(const Node& n) {
  const int64_t axis = n.integer("axis", 0);
  const Array x = move_axis(real(n), axis, 0);
  const auto add = [](const Array& a, const Array& b) {
    return log_sum_exp(nn::stack({a, b}, 0), {0});
  };
  return cast(move_axis(accumulated(x, Scalar::lowest(x.dtype()), add), 0, axis),
              n["data"].dtype());
}

Arrays top_k(const Node& n) {
  const int64_t axis = n.integer("axis", -1);
  const Dim count = n.opset() < 10 ? Dim(n.get<int64_t>("k")) : n.dim("K");
  const nn::Order order = n.flag("largest", true) ? nn::Order::Descending : nn::Order::Ascending;
  const Array positions = argsort(n["X"], axis, order, count);
  return {take_along_axis(n["X"], positions, axis), positions};
}

}  // namespace

Operators reduction_operators() {
  constexpr std::string_view kReduce = "axes keepdims noop_with_empty_axes";
  return {
      {"ArgMax", "data", "axis keepdims select_last_index", position_of<Max>},
      {"ArgMin", "data", "axis keepdims select_last_index", position_of<Min>},
      {"CumProd", "x axis", "exclusive reverse", running<Mul>},
      {"CumSum", "x axis", "exclusive reverse", running<Add>},
      {"LogCumSumExp", "data", "axis", running_log_sum_exp},
      {"ReduceL1", "data axes", kReduce, [](const Node& n) { return total(n, abs(n["data"])); }},
      {"ReduceL2", "data axes", kReduce, euclidean_norm},
      {"ReduceLogSum", "data axes", kReduce, log_of_sum},
      {"ReduceLogSumExp", "data axes", kReduce, log_of_sum_of_exp},
      {"ReduceMax", "data axes", kReduce, reduction<Max>},
      {"ReduceMean", "data axes", kReduce,
       [](const Node& n) { return mean(n["data"], axes_of(n), keep_of(n)); }},
      {"ReduceMin", "data axes", kReduce, reduction<Min>},
      {"ReduceProd", "data axes", kReduce, reduction<Mul>},
      {"ReduceSum", "data axes", kReduce, reduction<Add>},
      {"ReduceSumSquare", "data axes", kReduce, sum_of_squares},
      {"TopK", "X K", "axis k largest sorted", top_k},
  };
}

}  // namespace minitvm::onnx
