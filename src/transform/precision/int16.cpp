#include "transform/precision/int16.h"

#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

using nn::Array;

struct ScaledIntegers {
  Array integers;
  /// This has an extent of 1 along the summed axis.
  Array scale;
};

ScaledIntegers scaled_along(const Array& x, int64_t axis) {
  // The reciprocal of a shorter length would overflow float32.
  constexpr double kLeastLength = 1e-33;
  // The square of any float32 fits float64.
  const Array wide = cast(x, DataType::Float64);
  const Array length = maximum(sqrt(sum(wide * wide, {axis}, nn::Keep::Axes)), kLeastLength);
  const Array scale = cast(length * (1.0 / INT16_MAX), kWide);
  return {cast(round(widen(x) * (1 / scale)), DataType::Int16), scale};
}

bool is_pointwise(const ir::Conv& op, const Dims& filter) {
  const size_t rank = op.strides.size();
  return product(part(filter, 0, rank)) == 1 && op.groups == 1 && op.strides == Ints(rank, 1) &&
         op.input_dilations == Ints(rank, 1) && op.low == Dims(rank) && op.high == Dims(rank);
}

}  // namespace

bool suits_int16(const ir::Function& function, const ir::Node& node) {
  constexpr int64_t kLeastRows = 8;
  constexpr int64_t kLeastColumns = 128;
  constexpr int64_t kLeastDepth = 64;
  // The longer a vector, the smaller its integers. Beyond this they would be as coarse as bfloat16.
  constexpr int64_t kMostDepth = 16384;
  if (!fills_dot_products(function, node)) return false;
  const Dims& left = function.type(node.operands[0]).shape;
  const Dims& right = function.type(node.operands[1]).shape;
  const auto* conv = node.as<ir::Conv>();
  if (conv != nullptr ? !is_pointwise(*conv, right) : node.op != ir::Op(ir::Contract())) {
    return false;
  }
  const int64_t depth = left.back().as_constant().value_or(0);
  return (conv != nullptr || right.size() == 2) && depth >= kLeastDepth && depth <= kMostDepth &&
         right.back().as_constant().value_or(0) >= kLeastColumns &&
         product(part(left, 0, left.size() - 1)).range().high >= kLeastRows;
}

Array int16_product(ir::Op op, const Array& x, const Array& weights) {
  const ScaledIntegers rows = scaled_along(x, -1);
  const ScaledIntegers columns = scaled_along(weights, -2);
  auto* conv = std::get_if<ir::Conv>(&op);
  (conv != nullptr ? conv->accumulator : std::get<ir::Contract>(op).accumulator) = DataType::Int32;
  const Array sums = nn::emit(op, {rows.integers, columns.integers});
  return cast(sums, kWide) * reshape(columns.scale, {weights.extent(-1)}) * rows.scale;
}

}  // namespace minitvm::precision
