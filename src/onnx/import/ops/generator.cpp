// These operators make a tensor from attributes and sizes.

#include <algorithm>
#include <array>

#include "graph/nn/indexing.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/strings.h"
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

Array constant_node(const Node& n) {
  if (n.has("value_strings")) {
    return constant_strings(n.builder(), n.get<proto::Texts>("value_strings")).value();
  }
  if (n.has("value_string")) {
    const proto::Tensor scalar{.strings = {n.get<std::string_view>("value_string")}};
    return constant_strings(n.builder(), scalar).value();
  }
  if (n.has("value") && n.get<proto::Tensor>("value").data_type == ElementType::String) {
    return constant_strings(n.builder(), n.get<proto::Tensor>("value")).value();
  }
  return nn::constant(n.builder(), constant_value(n));
}

Array constant_of_shape(const Node& n) {
  const Tensor value = n.has("value") ? value_of(n) : floats({}, {0});
  if (value.size() != 1) fail("the value has {} elements, not one", value.size());
  return nn::full(n.builder(), n.shape("input"), element(value, 0));
}

Array shape_of(const Node& n) {
  const Dims shape = elements_of(n.any("data")).shape();
  const auto rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(n.integer("start", 0));
  const int64_t end = std::max(start, bound(n.integer("end", rank)));
  return nn::vector_of(n.builder(), part(shape, start, end));
}

Dim range_length(const Node& n) {
  const DataType type = n["start"].dtype();
  if (type == DataType::Bool || type != n["delta"].dtype()) {
    fail("start and delta must be numbers of one type, not {} and {}", name_of(type),
         name_of(n["delta"].dtype()));
  }
  const auto delta = n.certain_number("delta");
  if (delta && delta->to_double() == 0) fail("delta is 0");
  if (is_integer(type) && delta) {
    return max(-floordiv(n.dim("start") - n.dim("limit"), delta->to_int()), 0);
  }
  // This is the specification's formula, in the operands' own precision.
  const auto real = [&](const Array& x) {
    return is_float(x.dtype()) ? widen(x) : cast(x, DataType::Float64);
  };
  const auto start = n.certain_number("start");
  const auto limit = n.certain_number("limit");
  if (start && limit && delta) {
    const DataType dtype = widened(type);
    const Scalar span = evaluate(ScalarOp::Sub, std::array{limit->cast(dtype), start->cast(dtype)});
    const Scalar steps = evaluate(ScalarOp::Div, std::array{span, delta->cast(dtype)});
    return max(evaluate(ScalarOp::Ceil, std::array{steps}).to_int(), 0);
  }
  const Array step = real(n.scalar_input("delta"));
  const Dim is_zero = n.builder().read(cast(equal(step, 0), DataType::Int64).value(), {0, 1});
  n.builder().require({equal(is_zero, 0), "delta is 0"});
  const Array steps = ceil((real(n.scalar_input("limit")) - real(n.scalar_input("start"))) / step);
  return n.builder().read(cast(steps, DataType::Int64).value(), {0, kMaxExtent});
}

Array range(const Node& n) {
  const DataType dtype = n["start"].dtype();
  const Array counts = cast(nn::iota(n.builder(), range_length(n)), widened(dtype));
  return cast(counts * widen(n.scalar_input("delta")) + widen(n.scalar_input("start")), dtype);
}

Array eye_like(const Node& n) {
  if (n["input"].rank() != 2) fail("{} is no matrix", to_string(n["input"].type()));
  const Array row = nn::iota(n.builder(), n["input"].extent(0));
  const DataType dtype =
      n.has("dtype") ? to_data_type(n.get<int64_t>("dtype")) : n["input"].dtype();
  return scatter(nn::full(n.builder(), n["input"].shape(), Scalar::from_int(dtype, 0)),
                 {row, row + n.integer("k", 0)},
                 nn::full(n.builder(), row.shape(), Scalar::from_int(dtype, 1)));
}

}  // namespace

Operators generator_operators() {
  return {
      {"Constant", "",
       "value value_float value_floats value_int value_ints value_string value_strings",
       constant_node},
      {"ConstantOfShape", "input", "value", constant_of_shape},
      {"EyeLike", "input", "dtype k", eye_like},
      {"Range", "start limit delta", "stash_type", range},
      {"Shape", "data", "end start", shape_of, Trait::SmallTypes},
      {"Size", "data", "",
       [](const Node& n) {
         return nn::scalar(n.builder(), product(elements_of(n.any("data")).shape()));
       },
       Trait::SmallTypes},
  };
}

}  // namespace minitvm::onnx
