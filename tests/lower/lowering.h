#pragma once

#include <gtest/gtest.h>

#include "backend/lower/lower.h"
#include "compile/pipeline/pipeline.h"
#include "graph/reference/evaluate.h"
#include "support/base/machine.h"
#include "support/compare.h"
#include "support/small_modules.h"

namespace minitvm::lower {

/// Lowers a module as it stands, with no graph pass. The target is named, so that every host gets
/// the same decisions.
inline Lowered lower_for_avx2(const ir::Module& module) {
  return lower(module, machine_of(Target("x86-64-v3")));
}

/// Lowers the module for this machine, runs it, and holds the results to the evaluator's.
inline void expect_right_when_lowered(const ir::Module& module) {
  const Machine& machine = machine_of(Target());
  const NamedTensors inputs = random_inputs(module);
  const Executable executable = build_uncached(lower(module, machine), machine, 1);
  EXPECT_TRUE(close(ir::evaluate(module, inputs), executable.run(inputs)));
}

}  // namespace minitvm::lower
