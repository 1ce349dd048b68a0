// The steps of random programs that compute elements.

#include "support/generator.h"

namespace minitvm::ir {

using enum ScalarOp;

Value Generator::clamped(Value x) {
  const Type& type = b().type(x);
  if (!is_float(type.dtype)) return x;
  return map(Min, {map(Max, {x, splat(type, -3)}), splat(type, 3)});
}

Value Generator::positive(Value x) { return map(Add, {map(Abs, {x}), splat(b().type(x), 0.5)}); }

Value Generator::summand(Value x) {
  if (b().dtype(x) == DataType::Bool) return apply(Cast{DataType::UInt8}, {x});
  return is_narrow_float(b().dtype(x)) ? exact(x) : x;
}

DataType Generator::accumulator(Value x) {
  const DataType dtype = b().dtype(x);
  if (is_integer(dtype) && size_of(dtype) < 4 && chance(70)) return DataType::Int32;
  if (dtype == DataType::Float32 && is_exact(x) && chance(4)) return DataType::Float64;
  return widened(dtype);
}

Value Generator::comparison(Value x) {
  const Values operands{exact(x), like(b().type(x), true)};
  return map(one_of<ScalarOp>({Equal, Less, Less, LessEqual}), operands);
}

Value Generator::elementwise(Value x) {
  const Type& type = b().type(x);
  if (chance(8)) return map(Select, {comparison(x), x, like(type)});
  if (type.dtype == DataType::Bool) return on_bits(x);
  if (chance(40)) return is_float(type.dtype) ? on_floats(x) : on_bits(x);
  if (chance(12)) return map(Max, {x, splat(type, 0)});
  const auto op = one_of<ScalarOp>({Neg, Abs, Add, Add, Add, Sub, Mul, Mul, Min, Max, MulAdd});
  Values operands{x};
  while (operands.size() < arity(op)) operands.push_back(like(type));
  return map(op, pick(operands, permutation(operands.size())));
}

Value Generator::on_floats(Value x) {
  const Type& type = b().type(x);
  const auto op = one_of<ScalarOp>({Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Tanh, Erf,
                                    Sin, Cos, Div, Rem, Pow, Atan2});
  switch (op) {
    case Floor:
    case Ceil:
    case Round: return map(op, {exact(x)});
    case Sqrt:
    case Log:
    case Log1p: return map(op, {positive(x)});
    case Tanh:
    case Erf: return map(op, {x});
    case Div:
    case Atan2: return map(op, {x, positive(like(type))});
    case Rem: return map(op, {exact(x), positive(like(type, true))});
    case Pow: return map(op, {positive(clamped(x)), clamped(like(type))});
    default: return map(op, {clamped(x)});
  }
}

Value Generator::on_bits(Value x) {
  std::vector ops{Not, And, Or, Xor, Min, Max};
  if (is_integer(b().dtype(x))) append(ops, {Div, Rem, ShiftLeft, ShiftRight});
  const ScalarOp op = one_of(ops);
  return op == Not ? map(op, {x}) : map(op, {x, like(b().type(x))});
}

Value Generator::cast(Value x) {
  const DataType to = any_dtype();
  const Value y = apply(Cast{to}, {exact(x)});
  return is_integer(b().dtype(x)) ? clamped(y) : y;
}

Value Generator::reduce(Value x) {
  x = ranked(x);
  const Ints axes = some_axes(b().rank(x));
  const DataType dtype = b().dtype(x);
  if (!is_float(dtype) && chance(30)) {
    return apply(Reduce{one_of<ScalarOp>({And, Or}), axes, dtype}, {x});
  }
  if (chance(35)) {
    const Value extreme = apply(Reduce{one_of<ScalarOp>({Min, Max}), axes, dtype}, {x});
    const bool is_finite = always(at_most(1, product(pick(b().shape(x), axes))));
    return is_finite ? extreme : clamped(extreme);
  }
  x = summand(x);
  if (is_narrow_float(dtype) || chance(85)) return apply(Reduce{Add, axes, accumulator(x)}, {x});
  if (is_float(dtype)) {  // near 1, so that the product neither overflows nor vanishes
    x = map(MulAdd, {map(Tanh, {x}), splat(b().type(x), 0.05), splat(b().type(x), 1)});
  }
  return apply(Reduce{Mul, {axes[0]}, accumulator(x)}, {x});
}

/// As in softmax and the norms: a reduction that is broadcast back and combined with its operand.
Value Generator::normalize(Value x) {
  const Type& type = b().type(x);
  if (type.rank() == 0 || type.dtype == DataType::Bool) return elementwise(x);
  const Ints axes = chance(60) ? Ints{std::ssize(type.shape) - 1} : some_axes(type.rank());
  Dims kept = type.shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  const auto spread = [&](ScalarOp combiner, Value y) {
    const Value total = apply(Reduce{combiner, axes, type.dtype}, {y});
    return apply(Broadcast{type.shape}, {apply(Reshape{kept}, {total})});
  };
  const bool can_sum = !is_narrow_float(type.dtype);
  if (can_sum && chance(40)) return map(Sub, {x, spread(Add, x)});
  const Value shifted = map(Sub, {x, spread(Max, x)});
  if (!can_sum || !is_float(type.dtype) || chance(30)) return shifted;
  const Value powers = map(Exp, {shifted});
  return map(Div, {powers, spread(Add, powers)});
}

Value Generator::running_sum(Value x) {
  if (b().rank(x) == 0 || b().dtype(x) == DataType::Bool) return elementwise(x);
  return apply(CumSum{some_axes(b().rank(x))[0]}, {x});
}

Value Generator::contract(Value x) {
  x = summand(chance(20) ? transpose(x) : x);
  const Type& type = b().type(x);
  const auto rank = static_cast<int64_t>(type.rank());
  const int64_t depth = std::min(rank, one_of<int64_t>({0, 1, 1, 1, 1, 1, 1, 2}));
  const int64_t batch = chance(35) ? between(0, rank - depth) : 0;
  Dims shape = joined(part(type.shape, 0, batch), part(type.shape, rank - depth));
  for (int64_t count = one_of<int64_t>({0, 1, 1, 1, 1, 2}); count > 0; --count) {
    const Dim columns = any_extent();
    const int64_t work =
        estimate(product(type.shape) * product(part(shape, batch + depth)) * columns);
    shape.push_back(work > 200000 ? 2 : columns);
  }
  const DataType sum = accumulator(x);
  const DataType dtype = type.dtype == DataType::UInt8 && chance(50) ? DataType::Int8 : type.dtype;
  if (chance(75)) {
    return apply(Contract{batch, depth, sum}, {x, like(Type::tensor(dtype, shape), sum != dtype)});
  }
  const Ints order = permutation(shape.size());
  const Value stored = source(Type::tensor(dtype, pick(shape, inverse_permutation(order))));
  return apply(Contract{batch, depth, sum}, {x, apply(Transpose{order}, {stored})});
}

Value Generator::convolve(Value x) {
  if (b().rank(x) < 3) x = source(Type::tensor(b().dtype(x), any_shape(between(2, 4))));
  x = summand(x);
  const Type& type = b().type(x);
  const size_t spatial = type.rank() - 2;
  Conv op{several(spatial, {1, 1, 1, 2, 2, 3}), several(spatial, {1, 1, 1, 1, 2}),
          several(spatial, {1, 1, 1, 1, 1, 1, 2})};
  const Ints window =
      chance(30) ? Ints(spatial, one_of<int64_t>({1, 3})) : several(spatial, {1, 2, 3});
  for (size_t i = 0; i < spatial; ++i) {
    const int64_t reach = (window[i] - 1) * op.dilations[i];
    const bool is_long = always(at_most(reach + 2, type.shape[i + 1]));
    op.low.emplace_back(between(is_long && chance(10) ? -1 : 0, reach));
    op.high.push_back(is_long && chance(50) ? 0 : reach - op.low[i]);
  }
  const Dim& channels = type.shape.back();
  if (channels.as_constant() > 1 && chance(40)) {
    op.groups = channels.constant_term() % 2 == 0 && chance(50) ? 2 : channels.constant_term();
  }
  const int64_t width = op.groups > 2 ? between(1, 2) : one_of<int64_t>({1, 3, 4, 8, 17});
  const Dims filter = joined(to_dims(window), {floordiv(channels, op.groups), width * op.groups});
  op.accumulator = accumulator(x);
  return apply(op, {x, source(Type::tensor(type.dtype, filter))});
}

/// Windows, which are then reduced or added back.
Value Generator::pool(Value x) {
  x = ranked(x);
  const Ints axes = part(some_axes(b().rank(x)), 0, 2);
  const Window op{axes, several(axes.size(), {1, 2, 3}), several(axes.size(), {1, 2, 2, 3}),
                  several(axes.size(), {1, 1, 2})};
  const size_t rank = b().rank(x);
  const DataType dtype = b().dtype(x);
  Pad border{Dims(rank), Dims(rank), Ints(rank, 1)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t reach = (op.sizes[i] - 1) * op.dilations[i];
    if (always(at_most(reach, b().shape(x)[axes[i]])) && chance(50)) continue;
    border.low[axes[i]] = reach / 2;
    border.high[axes[i]] = reach - (reach / 2);
  }
  x = apply(border, {x, splat(Type::tensor(dtype, {}), 0)});
  const Value windows = apply(op, {x});
  if (chance(10)) return windows;
  const bool can_sum = dtype != DataType::Bool && !is_narrow_float(dtype);
  if (can_sum && chance(35)) {
    return apply(Unwindow{axes, pick(b().shape(x), axes), op.strides, op.dilations}, {windows});
  }
  const ScalarOp combiner = can_sum && chance(50) ? Add : Max;
  return apply(Reduce{combiner, sequence(rank, rank + axes.size()), dtype}, {windows});
}

}  // namespace minitvm::ir
