#pragma once

// What differentiation keeps in a GraphBuilder from one call to the next.

#include <map>
#include <memory>

#include "graph/builder/builder_state.h"
#include "transform/autodiff/copies.h"
#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

struct BuilderExtension : builder::Extension {
  /// The derivatives of the builder's functions, whose bodies `build` makes.
  Functions functions;
  /// Each function that is built numbers its values separately, so each has its own record.
  std::map<std::shared_ptr<builder::Frame>, Copies> copies;

  explicit BuilderExtension(BuilderState& owner)
      : functions([&owner](const std::string& name) { return owner.function(name).signature; }) {}
  void complete(ir::Module& module) const override { functions.complete(module); }
};

inline BuilderExtension& extension_of(BuilderState& state) {
  if (!state.extension) state.extension = std::make_unique<BuilderExtension>(state);
  return static_cast<BuilderExtension&>(*state.extension);
}

inline Functions& functions_of(GraphBuilder& builder) {
  return extension_of(state_of(builder)).functions;
}
inline Functions& functions_of(const Value& value) {
  return extension_of(builder::owner_of(value)).functions;
}

/// The frame's record of copies, ready for a derivative at the place that is being built.
inline Copies& copies_of(builder::Frame& frame) {
  Copies& copies = extension_of(*frame.owner).copies[frame.shared_from_this()];
  copies.region_start = frame.body_start;
  return copies;
}

}  // namespace minitvm::autodiff
