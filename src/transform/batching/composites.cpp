#include "transform/batching/composites.h"

#include <algorithm>
#include <array>

#include "graph/ir/debugging.h"
#include "transform/batching/variation.h"

namespace minitvm::batching {

using namespace ir;

namespace {

constexpr std::array<std::string_view, 3> kMarkers{kBarrier, kCheckpoint, kStopGradient};
constexpr std::array<std::string_view, 4> kLeading{"determinant", "log_softmax", "softmax", kSort};

bool is_elementwise(const Function& function, const Node& node, const Variation& varies) {
  const Dims& shape = function.type(node.results[0]).shape;
  const auto fits = [&](Value x) { return !varies(x) || function.type(x).shape == shape; };
  return node.results.size() == 1 && std::ranges::all_of(node.operands, fits) &&
         uses_of(node) == node.operands && !any_node(node.regions[0], [](const Node& inner) {
           return !inner.is<Constant, Broadcast, Map, Cast, Composite>();
         });
}

}  // namespace

Tagging tagging_of(const Function& function, const Node& composite, const Variation& varies) {
  const std::string& tag = composite.as<Composite>()->tag;
  if (tag == kCustomVjp) return Tagging::CustomRule;
  if (contains(kMarkers, tag) || composite.results.empty() || is_silent(composite))
    return Tagging::Marker;
  if (contains(kLeading, tag) || tag.starts_with("linalg.")) return Tagging::Leading;
  return is_elementwise(function, composite, varies) ? Tagging::Elementwise : Tagging::Dropped;
}

Composite with_axes_shifted(Composite op) {
  if (const auto found = op.settings.find("axes"); found != op.settings.end()) {
    for (int64_t& axis : std::get<Ints>(found->second)) ++axis;
  }
  return op;
}

}  // namespace minitvm::batching
