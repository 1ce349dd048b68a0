#pragma once

// Making a function of a body that uses the values around it, which become its first arguments.

#include <functional>
#include <optional>
#include <string>

#include "graph/builder/builder_state.h"

namespace minitvm::nn {

/// A function of the builder's module, with what it takes from the place where it was made.
struct Lifted {
  std::string name;
  ir::Signature signature;
  /// Each is passed as an empty tensor that has it for an extent.
  Symbols sizes;
  ir::Values captures;

  /// The arguments that come before the caller's own.
  ir::Values environment(ir::Builder& builder) const;
  size_t environment_size() const { return sizes.size() + captures.size(); }
  ir::Values call(BuilderState& state, const ir::Values& arguments) const;
};

/// `self` is the function that is being made. It can be called only if `results` were given.
using LiftedBody = std::function<ir::Values(const Lifted& self, const ir::Values& params)>;

/// A body that calls itself is built again if that shows it to capture more than it was passed.
Lifted lift(BuilderState& state, const std::string& stem, const ir::Types& params,
            const std::optional<ir::Types>& results, const LiftedBody& body);
Lifted lift(BuilderState& state, const std::string& stem, const ir::Types& params,
            const GraphBuilder::Body& body);

}  // namespace minitvm::nn
