#include "backend/lower/late_arenas.h"

#include <algorithm>
#include <map>

namespace minitvm::lower {

LateArenas::Late* LateArenas::find(const SymbolSet& sizes) {
  const auto found = std::ranges::find_if(
      arenas_, [&](const Late& late) { return std::ranges::includes(late.sizes, sizes); });
  return found != arenas_.end() ? &*found : nullptr;
}

std::pair<host::Address, LateArenas::Handle> LateArenas::acquire(const Dim& bytes,
                                                                 const SymbolSet& sizes,
                                                                 host::Slot spare) {
  Late* late = find(sizes);
  if (late == nullptr) {
    // The sizes that an earlier arena has are known here too.
    SymbolSet known = arenas_.empty() ? SymbolSet() : arenas_.back().sizes;
    known.insert(sizes.begin(), sizes.end());
    late = &arenas_.emplace_back(Late{known, spare, code_.size()});
  }
  const Arena::Handle buffer = late->arena.acquire(bytes);
  return {{late->slot, late->arena.offset(buffer)},
          {static_cast<size_t>(late - arenas_.data()), buffer}};
}

void LateArenas::release(const Handle& handle) {
  arenas_[handle.arena].arena.release(handle.buffer);
  arenas_[handle.arena].last = code_.size();
}

void LateArenas::keep_through_last_instruction() {
  for (Late& late : arenas_) {
    if (late.last + 1 == code_.size()) ++late.last;
  }
}

bool LateArenas::try_check_early(const host::Check& check, const SymbolSet& sizes) {
  Late* late = sizes.empty() ? nullptr : find(sizes);
  if (late != nullptr) late->checks.push_back({check});
  return late != nullptr;
}

void LateArenas::finish() {
  std::map<size_t, host::Code> inserted;
  for (const Late& late : arenas_) {
    host::Code& start = inserted[late.first];
    append(start, late.checks);
    const Dim bytes = late.arena.finish(start);
    start.push_back({host::Allocate{late.slot, bytes}});
    inserted[late.last].push_back({host::Release{late.slot}});
  }
  for (auto next = inserted.rbegin(); next != inserted.rend(); ++next) {
    code_.insert(code_.begin() + static_cast<ptrdiff_t>(next->first), next->second.begin(),
                 next->second.end());
  }
}

}  // namespace minitvm::lower
