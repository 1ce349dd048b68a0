#include "transform/state/kv_cache.h"

#include "graph/ir/markers.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::state {
namespace {

using nn::Array;

/// A row of a panel of float16 fills a cache line.
constexpr int64_t kPanelKeys = 32;

ir::Type buffer_type(const Append& append, int64_t capacity, bool is_narrow, bool is_in_panels) {
  // The only other size that may be open is the batch.
  Dims shape =
      map_each(append.added.shape, [](const Dim& n) { return Dim(n.as_constant().value_or(1)); });
  shape[append.axis] = is_in_panels ? ceildiv(capacity, kPanelKeys) : capacity;
  if (is_in_panels) shape.emplace_back(kPanelKeys);
  const bool narrows = is_narrow && append.added.dtype == DataType::Float32;
  return ir::Type::tensor(narrows ? DataType::Float16 : append.added.dtype, shape);
}

}  // namespace

KvCache::KvCache(ir::Builder& builder, const CachePort& port, int64_t capacity, bool is_narrow)
    : dtype_(port.append.added.dtype),
      axis_(port.append.axis),
      is_in_panels_(port.holds_keys && axis_ + 2 == std::ssize(port.append.added.shape)),
      buffer_(builder,
              builder.parameter(buffer_type(port.append, capacity, is_narrow, is_in_panels_))) {}

Array KvCache::first(const Dim& length) const {
  Array all = buffer_;
  if (is_in_panels_) {
    const Dims rows{all.extent(axis_) * kPanelKeys, all.extent(-2)};
    all = optimize::marked(
        ir::kDecoded, reshape(move_axis(all, -1, -2), joined(part(all.shape(), 0, axis_), rows)));
  }
  return cast(slice(all, axis_, 0, length), dtype_);
}

void KvCache::write(const Array& added, const Dim& start) {
  const auto narrowed = [&](const nn::Arrays& x) { return cast(x[0], buffer_.dtype()); };
  const Array stored = dtype_ == buffer_.dtype()
                           ? added
                           : nn::composite({std::string(ir::kOverflowChecked)}, {added}, narrowed);
  if (!is_in_panels_) {
    buffer_ = written_at(buffer_, stored, axis_, start);
    return;
  }
  nn::Arrays indices = map_each(sequence(0, stored.rank()), [&](int64_t axis) {
    return nn::coordinate(stored.builder(), stored.shape(), axis);
  });
  const Array position = indices[axis_] + start;
  indices[axis_] = position / kPanelKeys;
  indices.push_back(position % kPanelKeys);
  buffer_ = scatter(buffer_, indices, stored);
}

}  // namespace minitvm::state
