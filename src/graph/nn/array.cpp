#include "graph/nn/array.h"

#include <algorithm>

#include "graph/nn/broadcast.h"
#include "support/base/error.h"

namespace minitvm::nn {

int64_t Array::axis(int64_t axis) const { return wrap_axis(axis, rank()); }

Ints Array::axes(const Ints& axes) const {
  Ints wrapped = wrap_axes(axes, rank());
  std::ranges::sort(wrapped);
  return wrapped;
}

Arrays arrays_of(ir::Builder& builder, const ir::Values& values) {
  return map_each(values, [&](ir::Value value) { return Array(builder, value); });
}

ir::Values values_of(const Arrays& arrays) { return map_each(arrays, std::mem_fn(&Array::value)); }

Array emit(ir::Op op, const Arrays& operands) {
  ir::Builder& builder = operands.at(0).builder();
  return {builder, builder.apply(std::move(op), values_of(operands))};
}

int64_t wrap_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) fail("a tensor of rank {} has no axis {}", rank, axis);
  return axis < 0 ? axis + count : axis;
}

Ints wrap_axes(const Ints& axes, size_t rank) {
  Ints wrapped = map_each(axes, [&](int64_t axis) { return wrap_axis(axis, rank); });
  if (wrapped.size() + complement(wrapped, rank).size() != rank) {
    fail("the axes {} name one twice", to_string(axes));
  }
  return wrapped;
}

Array constant(ir::Builder& builder, Tensor value) {
  return {builder, builder.apply(ir::Constant{std::move(value)})};
}

Array scalar(ir::Builder& builder, Scalar value) { return constant(builder, filled({}, value)); }

Array scalar(ir::Builder& builder, const Dim& value, DataType dtype) {
  if (const auto number = value.as_constant()) {
    return scalar(builder, Scalar::from_int(dtype, *number));
  }
  return cast({builder, builder.apply(ir::DimValue{value})}, dtype);
}

Array vector_of(ir::Builder& builder, const Dims& values) {
  if (const auto numbers = as_constants(values)) {
    return constant(builder, Tensor::of({std::ssize(values)}, *numbers));
  }
  const auto single = [&](const Dim& value) { return broadcast_to(scalar(builder, value), {1}); };
  return emit(ir::Concat{0}, map_each(values, single));
}

Array full(ir::Builder& builder, const Dims& shape, Scalar value) {
  return broadcast_to(scalar(builder, value), shape);
}

Array iota(ir::Builder& builder, const Dim& extent) {
  return {builder, builder.apply(ir::Iota{extent})};
}

Array cast(const Array& x, DataType dtype) {
  return x.dtype() == dtype ? x : emit(ir::Cast{dtype}, {x});
}

Array map(ScalarOp op, const std::vector<Operand>& operands) {
  const auto choices = operands.begin() + (op == ScalarOp::Select ? 1 : 0);
  const auto model = std::find_if(choices, operands.end(), [](const Operand& operand) {
    return std::holds_alternative<Array>(operand.value);
  });
  ensure(model != operands.end(), "numbers alone have no type");
  ir::Builder& builder = std::get<Array>(model->value).builder();
  const DataType dtype = std::get<Array>(model->value).dtype();
  const Overloaded to_array{[](const Array& array) { return array; },
                            [&](Scalar number) { return scalar(builder, number.cast(dtype)); },
                            [&](const Dim& number) { return scalar(builder, number, dtype); }};
  const auto convert = [&](const Operand& operand) { return std::visit(to_array, operand.value); };
  return emit(ir::Map{op}, broadcast(map_each(operands, convert)));
}

Array composite(const ir::Composite& op, const Arrays& operands, const Formula& formula) {
  ir::Builder& builder = operands.at(0).builder();
  const auto body = [&](const ir::Values& params) {
    return ir::Values{formula(arrays_of(builder, params)).value()};
  };
  return {builder, builder.composite(op, values_of(operands), body)[0]};
}

Array float_composite(const ir::Composite& op, const Arrays& operands, const Formula& formula) {
  for (const Array& operand : operands) {
    if (!is_float(operand.dtype())) {
      fail("{} does not apply to {}", op.tag, name_of(operand.dtype()));
    }
  }
  return composite(op, operands, [&](const Arrays& params) {
    const DataType dtype = params[0].dtype();
    const auto compute_type = [&](const Array& x) { return cast(x, widened(dtype)); };
    return cast(formula(map_each(params, compute_type)), dtype);
  });
}

Array float_composite(const ir::Composite& op, const Array& x,
                      const std::function<Array(const Array&)>& formula) {
  return float_composite(op, Arrays{x}, [&](const Arrays& params) { return formula(params[0]); });
}

}  // namespace minitvm::nn
