#pragma once

// A portable library has a variant for each kind of processor. Each is scheduled as if it were the
// only one, so each wants the weights in a layout of its own. The library therefore stores them as
// the graph has them, and the variant that runs packs them for itself.

#include <functional>

#include "backend/codegen/codegen.h"
#include "backend/lower/lower.h"

namespace minitvm {

/// Lowers an optimized module for one variant. `is_own` marks the variant that the target's own
/// machine would run. `shared` is null if there is no other variant.
using LowerVariant = std::function<lower::Lowered(const ir::Module& module, const Machine& machine,
                                                  bool is_own, lower::SharedConstants* shared)>;

/// Optimizes and compiles a module, whose weights are bound, for a portable target.
codegen::ObjectCode build_variants(const ir::Module& module, const Target& target,
                                   const LowerVariant& lower);

}  // namespace minitvm
