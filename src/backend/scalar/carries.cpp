#include "backend/scalar/carries.h"

#include <algorithm>

namespace minitvm::scalar {
namespace {

/// Up to this size, choosing among registers is as quick as indexing memory.
constexpr int64_t kMostInRegisters = 16;

/// Follows a carry from the start of a step to its end, and notes each node that takes it over.
bool is_updated_in_place(const ir::Node& loop, size_t carry, Takeovers& takeovers) {
  const ir::Region& body = loop.regions.back();
  takeovers.emplace(&loop, carry);
  ir::Value version = body.params[carry];
  while (!contains(body.results, version)) {
    const auto last = std::find_if(body.nodes.rbegin(), body.nodes.rend(), [&](const auto& node) {
      return contains(uses_of(node), version);
    });
    if (last == body.nodes.rend()) return false;
    const size_t place = index_of(last->operands, version);
    if (last->is<ir::Scatter, ir::UpdateSlice>()) {
      if (place != 0 || contains(part(last->operands, 1), version)) return false;
      takeovers.emplace(&*last, 0);
    } else if (!last->is<ir::While, ir::Scan>() || place >= carry_count(*last) ||
               std::ranges::count(uses_of(*last), version) != 1 ||
               !is_updated_in_place(*last, place, takeovers)) {
      return false;
    }
    version = last->results[place];
  }
  return body.results[carry] == version && std::ranges::count(body.results, version) == 1;
}

}  // namespace

size_t carry_count(const ir::Node& loop) {
  return loop.is<ir::Scan>() ? loop.as<ir::Scan>()->carries : loop.operands.size();
}

Takeovers find_carries_in_memory(const ir::Function& function, const ir::Node& loop) {
  Takeovers all;
  for (size_t i = 0; i < carry_count(loop); ++i) {
    const ir::Type& type = function.type(loop.operands[i]);
    Takeovers found;
    if (type.is_tensor() && product(type.shape).range().high > kMostInRegisters &&
        is_updated_in_place(loop, i, found)) {
      all.merge(found);
    }
  }
  return all;
}

}  // namespace minitvm::scalar
