#include "onnx/import/sizes.h"

#include "graph/nn/movement.h"
#include "support/symbolic/length.h"

namespace minitvm::onnx {

Dim as_symbol(ir::Builder& builder, const Dim& size) {
  if (size.as_constant()) return size;
  builder.require({at_most(0, size), "the size {} is negative", {size}});
  builder.require({at_most(size, kMaxExtent), "an axis of {} is too long", {size}});
  return builder.read(nn::scalar(builder, size).value(), {0, kMaxExtent});
}

nn::Array with_short_extents(nn::Array x) {
  for (size_t axis = 0; axis < x.type().shape.size(); ++axis) {
    const Dim extent = x.extent(axis);
    if (is_long(extent)) x = nn::slice(x, axis, 0, as_symbol(x.builder(), extent));
  }
  return x;
}

nn::Arrays parts_of(const nn::Array& x, int64_t axis, const Dims& sizes) {
  Dims starts{0};
  for (const Dim& size : sizes) {
    const Dim end = starts.back() + size;
    starts.push_back(is_long(end) ? as_symbol(x.builder(), end) : end);
  }
  const Dims totals{starts.back(), x.extent(axis)};
  x.builder().require({equal(totals[0], totals[1]), "the parts add up to {}, not {}", totals});
  return map_each(sequence(0, sizes.size()),
                  [&](int64_t i) { return nn::slice(x, axis, starts[i], sizes[i]); });
}

}  // namespace minitvm::onnx
