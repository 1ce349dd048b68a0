#pragma once

// Lambda lifting. A function in the IR can use only its parameters, so the values and sizes that a
// body takes from around it become its first parameters:
//
//   f = (x) -> x * w;  f(a)     becomes     f(w, x) = x * w;  f(w, a)

#include <functional>
#include <optional>
#include <string>

#include "graph/builder/builder_state.h"

namespace minitvm::builder {

/// A function of the builder's module, with what it takes from the place where it was made.
struct Lifted {
  std::string name;
  ir::Signature signature;
  /// The symbolic sizes that it captures. Each is passed as an empty tensor that has the size for
  /// an extent.
  Symbols sizes;
  ir::Values captures;

  /// The arguments that come before the caller's own.
  ir::Values environment(ir::Builder& builder) const;
  size_t environment_size() const { return sizes.size() + captures.size(); }
  ir::Values call(BuilderState& state, const ir::Values& arguments) const;
};

/// `self` is the function that is being made. It can be called only if `results` were given.
using LiftedBody = std::function<ir::Values(const Lifted& self, const ir::Values& params)>;

/// Makes a function of a body. If the body calls itself and turns out to capture more than those
/// calls passed, it is built again.
Lifted lift(BuilderState& state, const std::string& stem, const ir::Types& params,
            const std::optional<ir::Types>& results, const LiftedBody& body);
Lifted lift(BuilderState& state, const std::string& stem, const ir::Types& params,
            const GraphBuilder::Body& body);

}  // namespace minitvm::builder
