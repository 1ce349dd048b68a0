#include "backend/lower/frame.h"

#include <algorithm>

namespace minitvm::lower {

using ir::Value;
using ir::Values;

Frame::Frame(const Fusion& fusion, const Lifetimes& lifetimes, WeightPlan& weights)
    : fusion_(fusion),
      lifetimes_(lifetimes),
      weights_(weights),
      known_at_entry_(fusion.function().body.binds.begin(), fusion.function().body.binds.end()) {}

void Frame::check(const ir::Require& need, const std::string& source) {
  if (always(need.condition)) return;
  const host::Check check{need.condition, source, need.message, need.shown};
  const SymbolSet sizes = late_sizes(joined(need.shown, {need.condition.slack}));
  if (late_arenas == nullptr || !late_arenas->try_check_early(check, sizes)) emit(check);
}

host::Address Frame::address(Value value) {
  if (const Tensor* tensor = constant(value)) return in_weights(weights_.place(*tensor));
  return places_.at(fusion_.storage(value)).address;
}

const Tensor* Frame::constant(Value value) const {
  const ir::Node* node = fusion_.definition(fusion_.storage(value));
  return node != nullptr && node->is<ir::Constant>() ? &node->as<ir::Constant>()->value : nullptr;
}

Dim Frame::bytes(Value value) const {
  const ir::Type& type = fusion_.function().type(value);
  return product(type.shape) * size_of(type.dtype);
}

SymbolSet Frame::late_sizes(const Dims& dims) const {
  SymbolSet sizes;
  for (const Dim& dim : dims) collect_symbols(dim, sizes);
  std::erase_if(sizes, [&](const Symbol& symbol) { return known_at_entry_.contains(symbol); });
  return sizes;
}

bool Frame::is_known_at_entry(const Dim& dim) const { return late_sizes({dim}).empty(); }

Frame::Place Frame::acquire(const Dim& size, bool counted) {
  if (!counted && is_known_at_entry(size)) {
    const Arena::Handle handle = arena_.acquire(size);
    return {{arena_slot_, arena_.offset(handle)}, handle};
  }
  const host::Slot slot = new_slot();
  if (!counted && late_arenas != nullptr) {
    const auto [address, handle] = late_arenas->acquire(size, late_sizes({size}), slot);
    return {.address = address, .in_late_arena = handle};
  }
  emit(host::Allocate{slot, size});
  return {.address = {slot}, .is_counted = true};
}

void Frame::release(const Place& place) {
  if (place.in_arena) arena_.release(*place.in_arena);
  if (place.in_late_arena) late_arenas->release(*place.in_late_arena);
  if (place.is_counted) emit(host::Release{place.address.slot});
}

host::Address Frame::allocate(Value value) {
  return (places_[value] = acquire(bytes(value), lifetimes_.escapes(value))).address;
}

host::Slot Frame::bind_external(Value value) {
  return (places_[value] = {{new_slot()}}).address.slot;
}

std::vector<host::Slot> Frame::bind_counted(const Values& values) {
  return map_each(values, [&](Value value) {
    return (places_[value] = {.address = {new_slot()}, .is_counted = true}).address.slot;
  });
}

void Frame::drop(const Owned& values) {
  for (const Value value : values) release(places_.at(value));
}

std::vector<host::Address> Frame::hand_over(const Values& values, Owned& owned,
                                            const Values& still_read) {
  return map_each(values, [&](Value value) {
    const Value stored = fusion_.storage(value);
    const auto place = places_.find(stored);
    if (place != places_.end() && place->second.is_counted &&
        (contains(still_read, stored) || owned.erase(stored) == 0)) {
      emit(host::Retain{place->second.address.slot});
    }
    return address(value);
  });
}

std::pair<Dim, host::Slot> Frame::finish() {
  emit(host::Weights{weights_slot_});
  if (packed_slot_ != weights_slot_) emit(host::Weights{packed_slot_, true});
  return {arena_.finish(*code), arena_slot_};
}

Symbols fresh_symbols(size_t count) {
  return map_each(sequence(0, count), [](int64_t) { return Symbol("n"); });
}

}  // namespace minitvm::lower
