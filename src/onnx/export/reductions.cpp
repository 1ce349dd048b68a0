#include <algorithm>

#include "onnx/export/operations.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

/// ONNX combines nothing bitwise. For one bit, And is a minimum and Or a maximum.
Name combine_bits(Writer& w, ScalarOp combiner, DataType dtype, const Names& x,
                  const Combination& basic) {
  const DataType wide = carrier(dtype);
  Name result = w.number(wide, 0);
  for (int64_t bit = 0; bit < 8 * size_of(dtype); ++bit) {
    const Name mask = w.scalar(Scalar::from_bits(wide, uint64_t{1} << bit));
    const auto is_set = [&](const Name& v) {
      return w.cast(w.cast(w.add("BitwiseAnd", {v, mask}), DataType::Bool), DataType::Int32);
    };
    const Name extreme = basic(combiner == And ? Min : Max, map_each(x, is_set));
    const Name holds = w.add("Less", {w.number(DataType::Int32, 0), extreme});
    result = w.add("Where", {holds, w.add("BitwiseOr", {result, mask}), result});
  }
  return narrowed(w, result, dtype);
}

Name combine_extremes(Writer& w, ScalarOp combiner, DataType dtype, const Names& x,
                      const Combination& basic) {
  if (is_float(dtype)) {
    // ONNX does not say that NaN wins. A sum of magnitudes is NaN only where there is one.
    const Name sum = basic(Add, map_each(x, [&](const Name& v) { return w.add("Abs", {v}); }));
    return w.add("Where", {w.add("IsNaN", {sum}), sum, basic(combiner, x)});
  }
  if (dtype == DataType::UInt64) {
    const auto reordered = [&](const Name& v) {
      return w.add("BitwiseXor", {v, w.scalar(Scalar::lowest(DataType::Int64))});
    };
    return reordered(basic(combiner, map_each(x, reordered)));
  }
  if (carrier(dtype) == dtype) return basic(combiner, x);
  // With no elements, ONNX would give the carrier's extreme value rather than this type's.
  const Wire identity{w.scalar(identity_of(combiner, dtype).value()), dtype};
  return apply(w, combiner, {{basic(combiner, x), dtype}, identity});
}

/// ONNX Runtime's ReduceSum and ReduceProd take integers through float64. A scatter is exact.
Wire reduce_integers(Writer& w, const Wire& x, const ir::Reduce& op) {
  const Ints kept = complement(op.axes, x.shape.size());
  const Dims shape = pick(x.shape, kept);
  const Wire identity{w.scalar(identity_of(op.combiner, x.dtype).value()), x.dtype};
  const Wire total =
      scatter(w, expand(w, identity, {1, product(shape)}), transpose(w, x, joined(op.axes, kept)),
              {zeros(w, DataType::Int64, {product(pick(x.shape, op.axes))})}, op.combiner);
  return reshape(w, total, shape);
}

Wire multiply(Writer& w, const Wire& a, const Wire& b) {
  return {narrowed(w, w.add("MatMul", {a.name, b.name}), a.dtype), a.dtype,
          joined(part(a.shape, 0, a.shape.size() - 1), {b.shape.back()})};
}

/// Gives the padding of a convolution, for an input with `before` axes ahead of the spatial ones.
ir::Pad padding(const Dims& low, const Dims& high, const Ints& dilations, size_t before) {
  const auto framed = [&]<class T>(const std::vector<T>& inner, T rest) {
    return joined(joined(std::vector<T>(before, rest), inner), std::vector<T>(2 - before, rest));
  };
  return {framed(low, Dim(0)), framed(high, Dim(0)), framed(dilations, int64_t{1})};
}

/// Convolves by a product with the windows, for the types that runtimes do not convolve.
Wire conv_by_windows(Writer& w, const Wire& x, const Wire& filter, const ir::Conv& op,
                     const Dims& shape) {
  const size_t rank = op.strides.size();
  const Dims sizes = part(filter.shape, 0, rank);
  const Dim rows = product(part(shape, 0, rank + 1));
  const Dim& channels = filter.shape[rank];
  const Dim depth = channels * product(sizes);
  const Dim columns = floordiv(shape.back(), op.groups);

  const Wire padded =
      pad(w, x, w.number(x.dtype, 0), padding(op.low, op.high, op.input_dilations, 1));
  const Wire windows = window(w, padded, sequence(1, rank + 1), sizes, op.strides, op.dilations);
  const Wire left = transpose(w, reshape(w, windows, {rows, op.groups, depth}), {1, 0, 2});
  const Wire grouped = reshape(w, filter, {product(sizes), channels, op.groups, columns});
  const Wire right = reshape(w, transpose(w, grouped, {2, 1, 0, 3}), {op.groups, depth, columns});
  return reshape(w, transpose(w, multiply(w, left, right), {1, 0, 2}), shape);
}

/// Writes a Conv, whose input and result are channels-first.
Wire conv_directly(Writer& w, Wire x, const Wire& filter, const ir::Conv& op) {
  const int64_t rank = std::ssize(op.strides);
  encode::Attributes attributes{
      {"strides", op.strides}, {"dilations", op.dilations}, {"group", op.groups}};
  const auto pads = as_constants(joined(op.low, op.high));
  if (pads && std::ranges::min(*pads) >= 0 && op.input_dilations == Ints(rank, 1)) {
    attributes.emplace("pads", *pads);
  } else {
    x = pad(w, x, w.number(x.dtype, 0), padding(op.low, op.high, op.input_dilations, 2));
  }
  const Wire weights = transpose(w, filter, joined({rank + 1, rank}, sequence(0, rank)));
  return {w.add("Conv", {x.name, weights.name}, attributes), x.dtype};
}

/// Writes a channels-first ConvTranspose, which avoids multiplying the zeros that dilating the
/// input would insert.
Wire conv_transposed(Writer& w, const Wire& x, const Wire& filter, const ir::Conv& op) {
  const int64_t rank = std::ssize(op.strides);
  const Dims sizes = part(filter.shape, 0, rank);
  const Dim columns = floordiv(filter.shape.back(), op.groups);
  const Wire grouped = reshape(w, flip(w, filter, sequence(0, rank)),
                               {product(sizes), filter.shape[rank], op.groups, columns});
  const Wire weights =
      reshape(w, transpose(w, grouped, {2, 1, 3, 0}), joined({x.shape[1], columns}, sizes));
  Wire whole{
      w.add("ConvTranspose", {x.name, weights.name},
            {{"strides", op.input_dilations}, {"dilations", op.dilations}, {"group", op.groups}}),
      x.dtype,
      {x.shape[0], filter.shape.back()}};
  // That is the result with as much padding as any window can reach.
  Dims low = op.low;
  Dims high = op.high;
  for (int64_t i = 0; i < rank; ++i) {
    const Dim reach = (sizes[i] - 1) * op.dilations[i];
    whole.shape.push_back((x.shape[i + 2] - 1) * op.input_dilations[i] + 1 + reach);
    low[i] += -reach;
    high[i] += -reach;
  }
  return pad(w, whole, w.number(x.dtype, 0), padding(low, high, Ints(rank, 1), 2));
}

}  // namespace

Name combine(Writer& w, ScalarOp combiner, DataType dtype, const Names& x,
             const Combination& basic) {
  if (dtype == DataType::Bool) {
    const Names numbers = map_each(x, [&](const Name& v) { return w.cast(v, DataType::Int32); });
    const Name extreme = basic(combiner == And || combiner == Min ? Min : Max, numbers);
    return w.add("Less", {w.number(DataType::Int32, 0), extreme});
  }
  if (combiner == And || combiner == Or) return combine_bits(w, combiner, dtype, x, basic);
  if (combiner == Min || combiner == Max) return combine_extremes(w, combiner, dtype, x, basic);
  return narrowed(w, basic(combiner, x), dtype);
}

Wire reduce(Writer& w, const Wire& x, const ir::Reduce& op) {
  Wire terms = convert(w, x, op.accumulator);
  if (op.axes.empty()) return terms;
  if (is_integer(terms.dtype) && (op.combiner == Add || op.combiner == Mul)) {
    return reduce_integers(w, terms, op);
  }
  const auto reduce_by = [&](ScalarOp combiner, const Names& v) {
    static const std::map<ScalarOp, std::string> kOperators{
        {Add, "ReduceSum"}, {Mul, "ReduceProd"}, {Min, "ReduceMin"}, {Max, "ReduceMax"}};
    return w.add(kOperators.at(combiner), {v[0], w.integers(op.axes)}, {{"keepdims", 0}});
  };
  return {combine(w, op.combiner, terms.dtype, {terms.name}, reduce_by), terms.dtype,
          pick(x.shape, complement(op.axes, x.shape.size()))};
}

Wire contract(Writer& w, const Wire& a, const Wire& b, const ir::Contract& op) {
  const size_t rows_end = a.shape.size() - op.depth;
  const Dims batch = part(a.shape, 0, op.batch);
  const Dims rows = part(a.shape, op.batch, rows_end);
  const Dim depth = product(part(a.shape, rows_end));
  const Dims columns = part(b.shape, op.batch + op.depth);
  const Wire left =
      reshape(w, convert(w, a, op.accumulator), joined(batch, {product(rows), depth}));
  const Wire right =
      reshape(w, convert(w, b, op.accumulator), joined(batch, {depth, product(columns)}));
  return reshape(w, multiply(w, left, right), joined(joined(batch, rows), columns));
}

Wire conv(Writer& w, const Wire& input, const Wire& filter, const ir::Conv& op, const Dims& shape) {
  if (contains(joined(filter.shape, shape), Dim(0))) return zeros(w, op.accumulator, shape);
  const Wire x = convert(w, input, op.accumulator);
  const Wire weights = convert(w, filter, op.accumulator);
  const int64_t rank = std::ssize(op.strides);
  if (carrier(x.dtype) != DataType::Float32 || rank == 0) {
    return conv_by_windows(w, x, weights, op, shape);
  }
  const Ints order = joined({0, rank + 1}, sequence(1, rank + 1));
  const bool transposes = op.input_dilations != Ints(rank, 1) && op.strides == Ints(rank, 1) &&
                          always(at_most(1, product(part(x.shape, 1, rank + 1))));
  const Wire planes = transpose(w, x, order);
  const Wire result =
      transposes ? conv_transposed(w, planes, weights, op) : conv_directly(w, planes, weights, op);
  return transpose(w, {narrowed(w, result.name, x.dtype), x.dtype, pick(shape, order)},
                   inverse_permutation(order));
}

}  // namespace minitvm::onnx
