#include <limits>

#include "graph/markers.h"
#include "nn/math.h"
#include "onnx/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp Op>
Array unary(const Node& n) {
  return nn::map(Op, {n[0]});
}

template <Array (*Function)(const Array&)>
Array call(const Node& n) {
  return Function(n[0]);
}

template <ScalarOp Op>
Array binary(const Node& n) {
  return nn::map(Op, {n[0], n[1]});
}

template <ScalarOp Op>
Array variadic(const Node& n) {
  Array result = n[0];
  for (const Array& next : n.inputs(1)) result = nn::map(Op, {result, next});
  return result;
}

Array average(const Node& n) {
  Array total = widen(n[0]);
  for (const Array& next : n.inputs(1)) total = total + widen(next);
  return cast(total / n.inputs().size(), n[0].dtype());
}

Array exponentiate(const Node& n) {
  // Among floats the exponent may be a weight to differentiate by, so it is read when compiling.
  const bool may_vary = n[1].rank() != 0 || (is_float(n[0].dtype()) && is_float(n[1].dtype()));
  const auto exponent = may_vary ? std::nullopt : n.certain_number(1);
  return exponent ? power(n[0], exponent->to_double()) : power(n[0], n[1]);
}

Array modulo(const Node& n) { return n.flag("fmod") ? n[0] % n[1] : floor_mod(n[0], n[1]); }

Array bit_shift(const Node& n) {
  const bool left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return nn::map(left ? ShiftLeft : ShiftRight, {n[0], n[1]});
}

Array error_function(const Node& n) {
  return is_float(n[0].dtype()) ? erf(n[0])
                                : cast(erf(cast(n[0], DataType::Float64)), n[0].dtype());
}

Array is_infinite(const Node& n) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Array above = equal(n[0], kInfinity) & n.flag("detect_positive", true);
  return above | (equal(n[0], -kInfinity) & n.flag("detect_negative", true));
}

Array clamp(const Node& n) {
  if (n.opset() < 11) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    return clip(n[0], n.number("min", -kLargest), n.number("max", kLargest));
  }
  const Array raised = n.has_input(1) ? maximum(n[0], n.scalar_input(1)) : n[0];
  return n.has_input(2) ? minimum(raised, n.scalar_input(2)) : raised;
}

/// The identity, as a composite that the trainer can find.
Arrays dropout(const Node& n) {
  const auto certain = [&](size_t i) {
    return n.has_input(i) ? n.certain_number(i) : std::nullopt;
  };
  const auto is_zero = [&](size_t i) { return certain(i) && certain(i)->to_double() == 0; };
  const bool is_random = n.has_input(2) && !is_zero(2) && !is_zero(1);
  if (is_random && (!certain(2) || (n.has_input(1) && !certain(1)))) {
    fail("training mode is not supported");
  }
  ir::Builder& builder = n.builder();
  const Array ratio =
      n.has_input(1)
          ? n.scalar_input(1)
          : nn::scalar(builder, Scalar::from_double(DataType::Float32, n.number("ratio", 0.5)));
  const ir::Values results = builder.composite(
      {std::string(ir::kDropout)}, {n[0].value(), ratio.value()}, [&](const ir::Values& params) {
        if (is_random) {
          // Read, so that it fails in compiling and not here: such a model can still be trained.
          const Dim mode = builder.read(nn::scalar(builder, Dim(1)).value());
          builder.require({at_most(mode, 0), "training mode is not supported outside training"});
        }
        const Array mask = nn::full(builder, n[0].shape(), Scalar::from_int(DataType::Bool, 1));
        return ir::Values{params[0], mask.value()};
      });
  const DataType mask_type = n.opset() < 10 ? n[0].dtype() : DataType::Bool;
  return {{builder, results[0]}, nn::cast({builder, results[1]}, mask_type)};
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", 1, "", unary<Abs>},
      {"Acos", 1, "", call<nn::acos>},
      {"Acosh", 1, "", call<nn::acosh>},
      {"Add", 2, "", binary<Add>},
      {"And", 2, "", binary<And>},
      {"Asin", 1, "", call<nn::asin>},
      {"Asinh", 1, "", call<nn::asinh>},
      {"Atan", 1, "", call<nn::atan>},
      {"Atanh", 1, "", call<nn::atanh>},
      {"BitShift", 2, "direction", bit_shift},
      {"BitwiseAnd", 2, "", binary<And>},
      {"BitwiseNot", 1, "", unary<Not>},
      {"BitwiseOr", 2, "", binary<Or>},
      {"BitwiseXor", 2, "", binary<Xor>},
      // `saturate` and `round_mode` concern only 8-bit floats.
      {"Cast", 1, "to saturate round_mode",
       [](const Node& n) { return cast(n[0], to_data_type(n.get<int64_t>("to"))); }},
      {"CastLike", 2, "saturate round_mode",
       [](const Node& n) { return cast(n[0], n[1].dtype()); }},
      {"Ceil", 1, "", unary<Ceil>},
      {"Clip", 3, "min max", clamp},
      {"Cos", 1, "", unary<Cos>},
      {"Cosh", 1, "", call<nn::cosh>},
      {"Div", 2, "", binary<Div>},
      {"Dropout", 3, "ratio seed", dropout},
      {"Equal", 2, "", binary<Equal>},
      {"Erf", 1, "", error_function},
      {"Exp", 1, "", unary<Exp>},
      {"Expm1", 1, "", unary<Expm1>},
      {"Floor", 1, "", unary<Floor>},
      {"Greater", 2, "", [](const Node& n) { return greater(n[0], n[1]); }},
      {"GreaterOrEqual", 2, "", [](const Node& n) { return greater_equal(n[0], n[1]); }},
      {"Identity", 1, "", [](const Node& n) { return n[0]; }},
      {"IsInf", 1, "detect_negative detect_positive", is_infinite},
      {"IsNaN", 1, "", call<nn::is_nan>},
      {"Less", 2, "", binary<Less>},
      {"LessOrEqual", 2, "", binary<LessEqual>},
      {"Log", 1, "", unary<Log>},
      {"Log1p", 1, "", unary<Log1p>},
      {"Max", kVariadic, "", variadic<Max>},
      {"Mean", kVariadic, "", average},
      {"Min", kVariadic, "", variadic<Min>},
      {"Mod", 2, "fmod", modulo},
      {"Mul", 2, "", binary<Mul>},
      {"Neg", 1, "", unary<Neg>},
      {"Not", 1, "", unary<Not>},
      {"Or", 2, "", binary<Or>},
      {"Pow", 2, "", exponentiate},
      {"Reciprocal", 1, "", [](const Node& n) { return 1 / n[0]; }},
      {"Round", 1, "", unary<Round>},
      {"Sign", 1, "", call<nn::sign>},
      {"Sin", 1, "", unary<Sin>},
      {"Sinh", 1, "", call<nn::sinh>},
      {"Sqrt", 1, "", unary<Sqrt>},
      {"Sub", 2, "", binary<Sub>},
      {"Sum", kVariadic, "", variadic<Add>},
      {"Tan", 1, "", call<nn::tan>},
      {"Tanh", 1, "", unary<Tanh>},
      {"Where", 3, "", [](const Node& n) { return where(n[0], n[1], n[2]); }},
      {"Xor", 2, "", binary<Xor>},
  };
}

}  // namespace minitvm::onnx
