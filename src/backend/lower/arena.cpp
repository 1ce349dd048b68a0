#include "backend/lower/arena.h"

#include <algorithm>

#include "support/base/checked.h"

namespace minitvm::lower {
namespace {

constexpr Interval kOffsets{0, INT64_MAX};

}  // namespace

Arena::Handle Arena::acquire(const Dim& bytes) {
  Buffer buffer{Symbol("at", kOffsets), ceildiv(max(bytes, 0), kAlignment) * kAlignment};
  buffer.typical_bytes = std::max<int64_t>(estimate(buffer.bytes), 1);
  const Handle handle = buffers_.size();

  // The buffer takes the lowest gap that fits, which is the likeliest to be in the cache still.
  buffer.typical_offset = INT64_MAX;
  for (auto gap = gaps_.lower_bound({buffer.typical_bytes, 0}); gap != gaps_.end();
       gap = gaps_.upper_bound({gap->first, INT64_MAX})) {
    buffer.typical_offset = std::min(buffer.typical_offset, gap->second);
  }
  const auto above = live_.lower_bound(buffer.typical_offset);
  if (above != live_.begin()) buffer.below = {std::prev(above)->second};
  if (above != live_.end()) buffers_[above->second].below.push_back(handle);
  gaps_.erase(gap_below(above));
  live_.emplace(buffer.typical_offset, handle);
  buffers_.push_back(std::move(buffer));
  gaps_.insert(gap_below(above));
  return handle;
}

void Arena::release(Handle buffer) {
  const auto here = live_.find(buffers_[buffer].typical_offset);
  gaps_.erase(gap_below(here));
  gaps_.erase(gap_below(std::next(here)));
  gaps_.insert(gap_below(live_.erase(here)));
}

Arena::Gap Arena::gap_below(Live::const_iterator above) const {
  int64_t start = 0;
  if (above != live_.begin()) {
    const Buffer& below = buffers_[std::prev(above)->second];
    start = checked_add(below.typical_offset, below.typical_bytes);
  }
  return {above == live_.end() ? INT64_MAX : above->first - start, start};
}

Dim Arena::finish(host::Code& code) const {
  Ints order = sequence(0, buffers_.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return buffers_[i].typical_offset; });

  // A value that is not constant goes by its symbol, so that expressions do not pile up.
  const auto named = [&](const Symbol& symbol, const Dim& value) {
    code.push_back({host::Assign{{.symbols = {symbol}}, {.dims = {value}}}});
    return value.as_constant() ? value : Dim(symbol);
  };
  const auto higher = [&](const Dim& a, const Dim& b) {
    const Dim top = max(a, b);
    return top == a || top == b ? top : named(Symbol("top", kOffsets), top);
  };
  Dims ends(buffers_.size());
  Dim total;
  for (const int64_t i : order) {
    Dim start;
    for (const Handle below : buffers_[i].below) start = higher(start, ends[below]);
    ends[i] = named(buffers_[i].offset, start) + buffers_[i].bytes;
    total = higher(total, ends[i]);
  }
  return total;
}

host::Workspace Arena::as_workspace(host::Slot slot, const Dim& bytes) const {
  return {slot, bytes, map_each(buffers_, std::mem_fn(&Buffer::offset)),
          map_each(buffers_, std::mem_fn(&Buffer::bytes))};
}

}  // namespace minitvm::lower
