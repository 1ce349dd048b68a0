#pragma once

// Each GraphBuilder has one table of its functions' derivatives, which `build` completes.

#include <memory>

#include "graph/builder/builder_state.h"
#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

inline Functions& functions_of(BuilderState& state) {
  struct Table : nn::Extension {
    Functions functions;

    explicit Table(BuilderState& owner)
        : functions([&owner](const std::string& name) { return owner.function(name).signature; }) {}
    void complete(ir::Module& module) const override { Functions(functions).complete(module); }
  };
  if (!state.extension) state.extension = std::make_unique<Table>(state);
  return static_cast<Table&>(*state.extension).functions;
}

inline Functions& functions_of(GraphBuilder& builder) { return functions_of(state_of(builder)); }
inline Functions& functions_of(const Value& value) { return functions_of(nn::owner_of(value)); }

}  // namespace minitvm::autodiff
