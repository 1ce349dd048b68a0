// The operations that move elements. Most list the positions that they read or write.

#include <array>
#include <cstring>

#include "graph/reference/operations.h"
#include "support/base/checked.h"
#include "support/base/tensor.h"
#include "support/symbolic/interval.h"

namespace minitvm::ir::reference {
namespace {

/// Copies `count` elements, from position `source` of one tensor to position `target` of another.
void copy(const Tensor& from, int64_t source, Tensor& to, int64_t target, int64_t count) {
  ensure(source >= 0 && source + count <= from.size() && target >= 0 && target + count <= to.size(),
         "an element outside its tensor");
  const int64_t size = size_of(to.dtype());
  std::memcpy(static_cast<std::byte*>(to.data()) + (target * size),
              static_cast<const std::byte*>(from.data()) + (source * size), count * size);
}

int64_t dot(const Ints& a, const Ints& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), int64_t{0});
}

/// A step that overflows belongs to an axis of one element, and is never taken.
Ints scaled(Ints strides, const Ints& factors) {
  for (size_t i = 0; i < strides.size(); ++i) strides[i] = saturating_mul(strides[i], factors[i]);
  return strides;
}

Tensor read(const Tensor& x, const Shape& shape, int64_t start, const Ints& steps) {
  Tensor result(x.dtype(), shape);
  int64_t next = 0;
  for (const int64_t position : positions(shape, start, steps))
    copy(x, position, result, next++, 1);
  return result;
}

/// Puts block[i] at starts + i * dilations.
void write(Tensor& target, const Tensor& block, const Ints& starts, const Ints& dilations) {
  if (block.size() == 0) return;
  const Ints strides = strides_of(target.shape());
  int64_t next = 0;
  for (const int64_t position :
       positions(block.shape(), dot(starts, strides), scaled(strides, dilations))) {
    copy(block, next++, target, position, 1);
  }
}

/// Calls visit(n, position, length) for each index that is in range. The n-th index addresses
/// `length` elements of `x`, starting at `position`.
void for_each_index(const Tensor& x, const std::vector<Tensor>& indices,
                    const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  if (x.size() == 0) return;
  const Ints strides = strides_of(x.shape());
  for (int64_t n = 0; n < indices[0].size(); ++n) {
    int64_t position = 0;
    size_t axis = 0;
    for (; axis < indices.size(); ++axis) {
      const int64_t index = element(indices[axis], n).to_int();
      if (index < 0 || index >= x.shape()[axis]) break;
      position += index * strides[axis];
    }
    if (axis == indices.size()) visit(n, position, strides[axis - 1]);
  }
}

}  // namespace

Ints strides_of(const Shape& shape) {
  Ints strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = saturating_mul(strides[i], shape[i]);
  return strides;
}

Ints positions(const Shape& shape, int64_t start, const Ints& steps) {
  if (contains(shape, 0)) return {};
  Ints outer{start};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Ints inner;
    inner.reserve(outer.size() * shape[axis]);
    for (const int64_t first : outer) {
      for (int64_t i = 0; i < shape[axis]; ++i) inner.push_back(first + (i * steps[axis]));
    }
    outer = std::move(inner);
  }
  return outer;
}

Ints window_steps(const Shape& shape, const Ints& axes, const Ints& strides,
                  const Ints& dilations) {
  Ints steps = strides_of(shape);
  for (size_t i = 0; i < axes.size(); ++i) {
    steps.push_back(saturating_mul(steps[axes[i]], dilations[i]));
    steps[axes[i]] = saturating_mul(steps[axes[i]], strides[i]);
  }
  return steps;
}

Tensor padded(const Tensor& x, Scalar fill, const Ints& low, const Ints& dilations, Shape shape) {
  Tensor result = filled(std::move(shape), fill);
  // Along each axis, these give the first element of x that is not cut off, how many are not, and
  // where they land.
  Ints first;
  Ints counts;
  Ints starts;
  for (size_t i = 0; i < low.size(); ++i) {
    first.push_back(std::max<int64_t>(ceil_div(-low[i], dilations[i]), 0));
    const int64_t end = std::min(ceil_div(result.shape()[i] - low[i], dilations[i]), x.shape()[i]);
    if (end <= first[i]) return result;
    counts.push_back(end - first[i]);
    starts.push_back(low[i] + (first[i] * dilations[i]));
  }
  const Ints strides = strides_of(x.shape());
  write(result, read(x, counts, dot(first, strides), strides), starts, dilations);
  return result;
}

Tensor compute(const Reshape& /*op*/, const Application& at) {
  return at.operands[0].reshaped(at.shape);
}

Tensor compute(const Transpose& op, const Application& at) {
  const Tensor& x = at.operands[0];
  return read(x, at.shape, 0, pick(strides_of(x.shape()), op.order));
}

Tensor compute(const Broadcast& /*op*/, const Application& at) {
  const Tensor& x = at.operands[0];
  const Shape aligned = joined(Shape(at.shape.size() - x.shape().size(), 1), x.shape());
  const Ints moves = map_each(aligned, [](int64_t extent) -> int64_t { return extent != 1; });
  return read(x, at.shape, 0, scaled(strides_of(aligned), moves));
}

Tensor compute(const Slice& op, const Application& at) {
  const Tensor& x = at.operands[0];
  const Ints strides = strides_of(x.shape());
  return read(x, at.shape, dot(map_each(op.starts, at.size), strides), scaled(strides, op.steps));
}

Tensor compute(const Pad& op, const Application& at) {
  return padded(at.operands[0], element(at.operands[1], 0), map_each(op.low, at.size), op.dilations,
                at.shape);
}

Tensor compute(const Concat& op, const Application& at) {
  Tensor result = at.zeros();
  Ints starts(at.shape.size());
  for (const Tensor& block : at.operands) {
    write(result, block, starts, Ints(starts.size(), 1));
    starts[op.axis] += block.shape()[op.axis];
  }
  return result;
}

Tensor compute(const UpdateSlice& op, const Application& at) {
  Tensor result = copy_of(at.operands[0]);
  write(result, at.operands[1], map_each(op.starts, at.size), Ints(op.starts.size(), 1));
  return result;
}

Tensor compute(const Window& op, const Application& at) {
  const Tensor& x = at.operands[0];
  return read(x, at.shape, 0, window_steps(x.shape(), op.axes, op.strides, op.dilations));
}

Tensor compute(const Gather& /*op*/, const Application& at) {
  const Tensor& x = at.operands[0];
  Tensor result = at.zeros();
  for_each_index(x, part(at.operands, 1), [&](int64_t n, int64_t position, int64_t length) {
    copy(x, position, result, n * length, length);
  });
  return result;
}

Tensor compute(const Scatter& op, const Application& at) {
  Tensor result = copy_of(at.operands[0]);
  for_each_index(result, part(at.operands, 2), [&](int64_t n, int64_t position, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      const std::array pair{element(result, position + i),
                            element(at.operands[1], (n * length) + i)};
      set_element(result, position + i, op.combiner ? evaluate(*op.combiner, pair) : pair[1]);
    }
  });
  return result;
}

}  // namespace minitvm::ir::reference
