// The steps of random programs that move elements. Each is valid at any extents.

#include "support/generator.h"

namespace minitvm::ir {

Value Generator::ranked(Value x) {
  return b().rank(x) > 0 ? x : apply(Broadcast{{any_extent()}}, {x});
}

Value Generator::reshape(Value x) {
  // Cuts the extents into factors, and groups those anew.
  Dims factors;
  for (const Dim& extent : b().shape(x)) {
    const int64_t factor = between(2, 4);
    append(factors,
           mod(extent, factor) == 0 ? Dims{floordiv(extent, factor), factor} : Dims{extent});
    if (chance(10)) factors.emplace_back(1);
  }
  if (chance(25)) factors = pick(factors, permutation(factors.size()));
  Dims shape;
  for (const Dim& factor : factors) {
    if (shape.empty() || (shape.size() < 4 && chance(60))) shape.emplace_back(1);
    shape.back() *= factor;
  }
  return apply(Reshape{shape}, {x});
}

Value Generator::transpose(Value x) { return apply(Transpose{permutation(b().rank(x))}, {x}); }

Value Generator::broadcast(Value x) {
  Dims shape = b().shape(x);
  const size_t unit = index_of(shape, Dim(1));
  if (unit < shape.size()) shape[unit] = between(1, 4);
  if (unit == shape.size() || chance(30)) shape.insert(shape.begin(), between(1, 3));
  return apply(Broadcast{shape}, {x});
}

/// Combines x with an input that has a size of its own, which may turn out to be 1.
Value Generator::broadcast_at_run_time(Value x) {
  const Type& type = b().type(x);
  const auto is_given = [&](const Dim& extent) {
    return extent.as_constant() || contains(to_dims(frame_.sizes), extent);
  };
  if (depth_ > 0 || type.rank() == 0 || !std::ranges::all_of(type.shape, is_given)) {
    return broadcast(x);
  }
  Dims shape = type.shape;
  Dim& extent = shape[some_axes(type.rank())[0]];
  const Symbol own("c" + std::to_string(one_or_.size()));
  one_or_.emplace(own, std::exchange(extent, own));
  const Value other = apply(Broadcast{type.shape}, {input(Type::tensor(type.dtype, shape))});
  return map(type.dtype == DataType::Bool ? ScalarOp::Xor : ScalarOp::Add, {x, other});
}

Value Generator::slice(Value x) {
  Slice op;
  for (const Dim& extent : b().shape(x)) {
    const int64_t step = one_of<int64_t>({1, 1, 1, 1, 2, 3, -1, -2});
    const Dim skipped = min(one_of<int64_t>({0, 0, 1, 2}), floordiv(extent, 2));
    op.starts.push_back(step > 0 ? skipped : extent - 1 - skipped);
    op.sizes.push_back(ceildiv(extent - skipped, std::abs(step)));
    if (chance(15)) op.sizes.back() = min(op.sizes.back(), between(1, 4));
    op.steps.push_back(step);
  }
  return apply(op, {x});
}

Value Generator::pad(Value x) {
  x = ranked(x);
  const size_t rank = b().rank(x);
  Pad op{Dims(rank), Dims(rank), Ints(rank, 1)};
  for (const int64_t axis : part(some_axes(rank), 0, 2)) {
    op.low[axis] = between(-1, 2);
    op.high[axis] = between(-1, 2);
    op.high[axis] = max(op.high[axis], -op.low[axis] - b().shape(x)[axis]);
    op.dilations[axis] = one_of<int64_t>({1, 1, 1, 2, 3});
  }
  return apply(op, {x, like(Type::tensor(b().dtype(x), {}))});
}

Value Generator::concat(Value x) {
  if (b().rank(x) == 0) return elementwise(x);
  const int64_t axis = some_axes(b().rank(x))[0];
  Values parts{x};
  for (int64_t count = between(1, 2); count > 0; --count) {
    Type type = b().type(x);
    if (chance(60)) type.shape[axis] = between(0, 3);
    parts.push_back(like(type));
  }
  return apply(Concat{axis}, pick(parts, permutation(parts.size())));
}

Value Generator::update(Value x) {
  Type block = b().type(x);
  UpdateSlice op;
  for (Dim& extent : block.shape) {
    op.starts.push_back(min(between(0, 2), floordiv(extent, 2)));
    extent = extent - op.starts.back();
    if (chance(50)) extent = min(extent, between(1, 3));
  }
  return apply(op, {x, like(block)});
}

/// For the first axes of x, with repeats, and some out of range.
Values Generator::indices(Value x) {
  Dims shape;
  for (int64_t rank = between(0, 2); rank > 0; --rank) shape.emplace_back(between(1, 4));
  if (!shape.empty() && chance(30)) shape[0] = b().shape(x)[0];
  const Type type = Type::tensor(DataType::Int64, shape);
  return map_each(Ints(b().rank(x) > 1 && chance(30) ? 2 : 1), [&](int64_t) {
    const Value index = map(ScalarOp::Rem, {source(type), splat(type, 4)});
    return chance(50) ? map(ScalarOp::Abs, {index}) : index;
  });
}

Value Generator::gather(Value x) {
  x = ranked(x);
  return apply(Gather{}, joined({x}, indices(x)));
}

Value Generator::scatter(Value x) {
  if (b().rank(x) == 0) return elementwise(x);
  const Values at = indices(x);
  const DataType dtype = b().dtype(x);
  Scatter op;
  if (chance(65)) {
    const ScalarOp sum = dtype == DataType::Bool ? ScalarOp::Or : ScalarOp::Add;
    const ScalarOp times = dtype == DataType::Bool ? ScalarOp::And : ScalarOp::Mul;
    op.combiner = one_of<ScalarOp>({sum, sum, times, ScalarOp::Min, ScalarOp::Max});
  }
  const Dims shape = joined(b().shape(at[0]), part(b().shape(x), at.size()));
  return apply(op, joined({x, like(Type::tensor(dtype, shape))}, at));
}

Value Generator::views(Value x) {
  using G = Generator;
  for (int64_t count = between(1, 3); count > 0; --count) {
    x = (this->*one_of<Step>({&G::reshape, &G::reshape, &G::transpose, &G::transpose, &G::slice,
                              &G::slice, &G::pad, &G::broadcast}))(x);
  }
  return x;
}

/// Cuts or lengthens an axis by a number that depends on the data.
Value Generator::resize_by_data(Value x) {
  if (b().rank(x) == 0) return elementwise(x);
  const Type& type = b().type(x);
  const size_t rank = type.rank();
  const Value count =
      apply(Reduce{ScalarOp::Add, sequence(0, rank), DataType::Int64}, {comparison(x)});
  const Dim size = b().read(map(ScalarOp::Rem, {count, integer(7)}), {0, 5});
  const int64_t axis = some_axes(rank)[0];
  Dims shape = type.shape;
  if (chance(50)) {
    shape[axis] = size;
    return apply(Concat{axis}, {x, like(Type::tensor(type.dtype, shape))});
  }
  shape[axis] = min(shape[axis], size);
  return apply(Slice{Dims(rank), shape, Ints(rank, 1)}, {x});
}

}  // namespace minitvm::ir
