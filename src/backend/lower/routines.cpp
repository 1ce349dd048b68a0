#include "backend/lower/routines.h"

#include "graph/ir/markers.h"
#include "runtime/routines.h"
#include "support/base/error.h"

namespace minitvm::lower {
namespace {

int64_t sort_type_of(DataType dtype) {
  switch (dtype) {
    case DataType::Float32: return MT_SORT_FLOAT32;
    case DataType::Float64: return MT_SORT_FLOAT64;
    case DataType::Int32: return MT_SORT_INT32;
    case DataType::Int64: return MT_SORT_INT64;
    case DataType::UInt64: return MT_SORT_UINT64;
    default: fail("sort does not take {}", name_of(dtype));
  }
}

}  // namespace

host::LaunchRoutine launch_of_routine(const ir::Function& function, const ir::Node& node) {
  // A routine's loops are scalar, so an element costs as much as many do in a kernel.
  constexpr int64_t kWorkForElement = 16;
  constexpr int64_t kTwoItems = int64_t{2} * MT_SORT_ITEM_BYTES;
  const ir::Type& input = function.type(node.operands[is_tagged(node, ir::kSuppress) ? 1 : 0]);
  const Dim& length = input.shape.back();
  const Dim& count = function.type(node.results[0]).shape.back();
  const Dim rows = product(part(input.shape, 0, input.rank() - 1));
  const Dim work = rows * length * kWorkForElement;
  if (is_tagged(node, ir::kSort)) {
    const Dims sizes{length, count, sort_type_of(input.dtype),
                     ir::setting<int64_t>(node, "descending")};
    return {"mt_sort", {.dims = sizes}, rows, work, min(length, 2 * count) * kTwoItems};
  }
  if (is_tagged(node, ir::kSuppress)) {
    const Dim scratch = length * kTwoItems + count * (5 * size_of(DataType::Float32));
    return {"mt_suppress", {.dims = {input.shape[1], length, count}}, rows, work, scratch};
  }
  return {"mt_true_positions", {.dims = {length, count}}, rows, work, 0};
}

}  // namespace minitvm::lower
