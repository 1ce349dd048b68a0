// The operations that compute elements. Reductions of floats run in double and round once, so that
// they favour no order of summing.

#include <array>

#include "graph/reference/operations.h"
#include "support/base/checked.h"

namespace minitvm::ir::reference {
namespace {

Tensor converted(const Tensor& x, DataType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor result(dtype, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) set_element(result, i, element(x, i));
  return result;
}

/// Combines each element of the operand into the result at the position that `steps` give it.
Tensor accumulate(ScalarOp combiner, const Application& at, const Ints& steps) {
  const Tensor& x = at.operands[0];
  const DataType wide = is_float(at.dtype) ? DataType::Float64 : at.dtype;
  Tensor totals = filled(at.shape, identity_of(combiner, wide).value());
  int64_t next = 0;
  for (const int64_t position : positions(x.shape(), 0, steps)) {
    const std::array pair{element(totals, position), element(x, next++).cast(at.dtype).cast(wide)};
    set_element(totals, position, evaluate(combiner, pair));
  }
  return converted(totals, at.dtype);
}

/// Runs `loops` on plain arrays (a, b, sums): of double, or for integers of uint64_t, which wraps
/// as every narrower type does.
template <class Loops>
Tensor sum_products(const Tensor& a, const Tensor& b, const Application& at, const Loops& loops) {
  const auto run = [&]<class T>(T /*zero*/) {
    const Tensor wide_a = converted(converted(a, at.dtype), data_type_of<T>());
    const Tensor wide_b = converted(converted(b, at.dtype), data_type_of<T>());
    Tensor sums(data_type_of<T>(), at.shape);
    loops(wide_a.values<T>().data(), wide_b.values<T>().data(), sums.values<T>().data());
    return converted(sums, at.dtype);
  };
  if (a.size() == 0 || b.size() == 0) return at.zeros();
  return is_float(at.dtype) ? run(0.0) : run(uint64_t{0});
}

/// sums += vector . matrix, whose `depth` rows of `width` elements lie `pitch` apart.
template <class T>
void add_product(T* sums, const T* vector, const T* matrix, int64_t depth, int64_t width,
                 int64_t pitch) {
  for (int64_t k = 0; k < depth; ++k) {
    const T factor = vector[k];
    const T* row = matrix + (k * pitch);
    for (int64_t j = 0; j < width; ++j) sums[j] += factor * row[j];
  }
}

int64_t count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, checked_mul);
}

Tensor padded_input(const Conv& op, const Application& at) {
  const Tensor& x = at.operands[0];
  const Ints low = joined(joined({0}, map_each(op.low, at.size)), {0});
  const Ints dilations = joined(joined({1}, op.input_dilations), {1});
  Shape shape = x.shape();
  for (size_t i = 1; i + 1 < shape.size(); ++i) {
    const int64_t gaps = checked_mul(std::max<int64_t>(shape[i] - 1, 0), dilations[i] - 1);
    shape[i] += low[i] + gaps + at.size(op.high[i - 1]);
  }
  return padded(x, Scalar::from_int(x.dtype(), 0), low, dilations, shape);
}

}  // namespace

Tensor compute(const Constant& op, const Application& /*at*/) { return op.value; }

Tensor compute(const Iota& /*op*/, const Application& at) {
  Tensor result = at.zeros();
  const auto values = result.values<int64_t>();
  std::iota(values.begin(), values.end(), int64_t{0});
  return result;
}

Tensor compute(const DimValue& op, const Application& at) {
  return Tensor::of<int64_t>({}, {at.size(op.dim)});
}

Tensor compute(const Map& op, const Application& at) {
  Tensor result = at.zeros();
  std::vector<Scalar> scalars;
  for (int64_t i = 0; i < result.size(); ++i) {
    scalars.clear();
    for (const Tensor& operand : at.operands) scalars.push_back(element(operand, i));
    set_element(result, i, evaluate(op.op, scalars));
  }
  return result;
}

Tensor compute(const Cast& op, const Application& at) { return converted(at.operands[0], op.to); }

Tensor compute(const Unwindow& op, const Application& at) {
  return accumulate(ScalarOp::Add, at, window_steps(at.shape, op.axes, op.strides, op.dilations));
}

Tensor compute(const Reduce& op, const Application& at) {
  Ints steps = strides_of(at.shape);
  for (const int64_t axis : op.axes) steps.insert(steps.begin() + axis, 0);
  return accumulate(op.combiner, at, steps);
}

Tensor compute(const CumSum& op, const Application& at) {
  const int64_t stride = strides_of(at.shape)[op.axis];
  Tensor sums = at.zeros();
  for (int64_t i = 0; i < sums.size(); ++i) {
    Scalar sum = element(at.operands[0], i);
    if ((i / stride) % at.shape[op.axis] != 0) {
      sum = evaluate(ScalarOp::Add, std::array{element(sums, i - stride), sum});
    }
    set_element(sums, i, sum);
  }
  return sums;
}

Tensor compute(const Contract& op, const Application& at) {
  const Shape& right = at.operands[1].shape();
  const int64_t batches = count(part(right, 0, op.batch));
  const int64_t depth = count(part(right, op.batch, op.batch + op.depth));
  const int64_t columns = count(part(right, op.batch + op.depth));
  const int64_t rows = count(at.shape) / (batches * columns);
  return sum_products(at.operands[0], at.operands[1], at, [&](auto* a, auto* b, auto* sums) {
    for (int64_t row = 0; row < batches * rows; ++row) {
      add_product(sums + (row * columns), a + (row * depth), b + (row / rows * depth * columns),
                  depth, columns, columns);
    }
  });
}

Tensor compute(const Conv& op, const Application& at) {
  const Tensor input = padded_input(op, at);
  const Tensor& filter = at.operands[1];
  const size_t spatial = op.strides.size();
  const Ints steps =
      window_steps(input.shape(), sequence(1, spatial + 1), op.strides, op.dilations);
  const Ints windows = positions(part(at.shape, 0, spatial + 1), 0, steps);
  const Ints taps = positions(part(filter.shape(), 0, spatial), 0, part(steps, spatial + 2));
  const int64_t depth = filter.shape()[spatial];
  const int64_t outputs = at.shape.back();
  const int64_t width = outputs / op.groups;
  return sum_products(input, filter, at, [&](auto* x, auto* w, auto* sums) {
    for (int64_t window = 0; window < std::ssize(windows); ++window) {
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        for (int64_t group = 0; group < op.groups; ++group) {
          add_product(sums + (window * outputs) + (group * width),
                      x + windows[window] + taps[tap] + (group * depth),
                      w + (tap * depth * outputs) + (group * width), depth, width, outputs);
        }
      }
    }
  });
}

}  // namespace minitvm::ir::reference
