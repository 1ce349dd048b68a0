// Operators that make a tensor from attributes and sizes.

#include <algorithm>
#include <array>

#include "nn/activation.h"
#include "nn/indexing.h"
#include "nn/movement.h"
#include "nn/random.h"
#include "nn/reduction.h"
#include "onnx/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

Tensor floats(Shape shape, const std::vector<double>& values) {
  return Tensor::of(std::move(shape),
                    map_each(values, [](double x) { return static_cast<float>(x); }));
}

Tensor value_of(const Node& n) {
  n.set_small_type(0, small_type(n.get<proto::Tensor>("value").data_type));
  return n.tensor("value");
}

Tensor constant_value(const Node& n) {
  if (n.has("value_int")) return Tensor::of({}, Ints{n.get<int64_t>("value_int")});
  if (n.has("value_float")) return floats({}, {n.get<double>("value_float")});
  if (n.has("value_ints")) {
    const Ints& values = n.get<Ints>("value_ints");
    return Tensor::of({std::ssize(values)}, values);
  }
  if (n.has("value_floats")) {
    const auto& values = n.get<std::vector<double>>("value_floats");
    return floats({std::ssize(values)}, values);
  }
  return value_of(n);
}

Array constant_of_shape(const Node& n) {
  const Tensor value = n.has("value") ? value_of(n) : floats({}, {0});
  if (value.size() != 1) fail("the value has {} elements, not one", value.size());
  return nn::full(n.builder(), n.shape(0), element(value, 0));
}

Array shape_of(const Node& n) {
  const auto rank = static_cast<int64_t>(n[0].rank());
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(n.integer("start", 0));
  const int64_t end = std::max(start, bound(n.integer("end", rank)));
  return nn::vector_of(n.builder(), part(n[0].shape(), start, end));
}

Dim range_length(const Node& n) {
  const auto delta = n.certain_number(2);
  if (delta && delta->to_double() == 0) fail("delta is 0");
  if (is_integer(n[0].dtype()) && delta) {
    return max(-floordiv(n.dim(0) - n.dim(1), delta->to_int()), 0);
  }
  // The specification's formula, in the operands' own precision.
  const auto real = [&](const Array& x) {
    return is_float(x.dtype()) ? widen(x) : cast(x, DataType::Float64);
  };
  const auto start = n.certain_number(0);
  const auto limit = n.certain_number(1);
  if (start && limit && delta) {
    const DataType dtype = widened(delta->dtype());
    const Scalar span = evaluate(ScalarOp::Sub, std::array{limit->cast(dtype), start->cast(dtype)});
    const Scalar steps = evaluate(ScalarOp::Div, std::array{span, delta->cast(dtype)});
    return max(evaluate(ScalarOp::Ceil, std::array{steps}).to_int(), 0);
  }
  const Array step = real(n.scalar_input(2));
  const Dim is_zero = n.builder().read(cast(equal(step, 0), DataType::Int64).value(), {0, 1});
  n.builder().require({equal(is_zero, 0), "delta is 0"});
  const Array steps = ceil((real(n.scalar_input(1)) - real(n.scalar_input(0))) / step);
  return n.builder().read(cast(steps, DataType::Int64).value(), {0, kMaxExtent});
}

Array range(const Node& n) {
  const DataType dtype = n[0].dtype();
  const Array counts = cast(nn::iota(n.builder(), range_length(n)), widened(dtype));
  return cast(counts * widen(n.scalar_input(2)) + widen(n.scalar_input(0)), dtype);
}

Array eye_like(const Node& n) {
  if (n[0].rank() != 2) fail("{} is no matrix", to_string(n[0].type()));
  const Array row = nn::coordinate(n.builder(), n[0].shape(), 0);
  const Array column = nn::coordinate(n.builder(), n[0].shape(), 1);
  const DataType dtype = n.has("dtype") ? to_data_type(n.get<int64_t>("dtype")) : n[0].dtype();
  return cast(equal(column - row, n.integer("k", 0)), dtype);
}

// ---- Random numbers

/// Each node draws numbers of its own.
Array key_of(const Node& n) {
  const proto::Texts& outputs = n.message().outputs;
  const std::string identity = fmt::format("{} {} {}", n.builder().source,
                                           outputs.empty() ? "" : outputs[0], n.number("seed", 0));
  uint64_t number = 0;
  for (const unsigned char letter : identity) number = nn::derived_key(number, letter);
  return derived_key(n.scope().context().seed.value(), Scalar::from_bits(DataType::UInt64, number));
}

DataType drawn_type(const Node& n) {
  if (n.has("dtype")) return to_data_type(n.get<int64_t>("dtype"));
  return n.has_input(0) ? n[0].dtype() : DataType::Float32;
}

Dims drawn_shape(const Node& n) {
  return n.has_input(0) ? n[0].shape() : to_dims(n.get<Ints>("shape"));
}

Array random_uniform(const Node& n) {
  const double low = n.number("low", 0);
  const Array unit = uniform(key_of(n), drawn_shape(n), drawn_type(n));
  return cast(unit * (n.number("high", 1) - low) + low, drawn_type(n));
}

Array random_normal(const Node& n) {
  return cast(normal(key_of(n), drawn_shape(n)) * n.number("scale", 1) + n.number("mean", 0),
              drawn_type(n));
}

Array bernoulli(const Node& n) {
  return cast(less(uniform(key_of(n), n[0].shape()), cast(n[0], DataType::Float64)), drawn_type(n));
}

Array multinomial(const Node& n) {
  const Array logits = cast(n.of_rank(0, 2), DataType::Float64);
  const Array bounds = unsqueeze(cumsum(softmax(logits, {1}), 1), {1});
  const Dims shape{logits.extent(0), n.has("sample_size") ? n.positive("sample_size") : 1, 1};
  const Array draws = uniform(key_of(n), shape) * slice(bounds, 2, logits.extent(1) - 1, 1);
  const Array classes = sum(cast(less_equal(bounds, draws), DataType::Int64), {2});
  return cast(classes, to_data_type(n.integer("dtype", static_cast<int64_t>(DataType::Int32))));
}

}  // namespace

Operators source_operators() {
  return {
      {"Bernoulli", 1, "dtype seed", bernoulli, Trait::Random},
      {"Constant", 0, "value value_float value_floats value_int value_ints",
       [](const Node& n) { return nn::constant(n.builder(), constant_value(n)); }},
      {"ConstantOfShape", 1, "value", constant_of_shape},
      {"EyeLike", 1, "dtype k", eye_like},
      {"Multinomial", 1, "dtype sample_size seed", multinomial, Trait::Random},
      {"RandomNormal", 0, "dtype mean scale seed shape", random_normal, Trait::Random},
      {"RandomNormalLike", 1, "dtype mean scale seed", random_normal, Trait::Random},
      {"RandomUniform", 0, "dtype high low seed shape", random_uniform, Trait::Random},
      {"RandomUniformLike", 1, "dtype high low seed", random_uniform, Trait::Random},
      {"Range", 3, "stash_type", range},
      {"Shape", 1, "end start", shape_of, Trait::SmallTypes},
      {"Size", 1, "", [](const Node& n) { return nn::scalar(n.builder(), product(n[0].shape())); },
       Trait::SmallTypes},
  };
}

}  // namespace minitvm::onnx
