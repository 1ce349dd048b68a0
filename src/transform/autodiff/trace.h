#pragma once

// What the forward sweep of reverse mode leaves for the backward sweep. Its values are those of the
// forward sweep's copy of the function.

#include <string>
#include <vector>

#include "transform/autodiff/activity.h"
#include "transform/autodiff/presence.h"

namespace minitvm::autodiff {

/// What both sweeps know of the function that is being differentiated.
struct Subject {
  const ir::Function& function;
  ir::Values sources;
  Functions& functions;
  SharedRules rules;
  Activity active;
  Presence present;
};

struct Trace;

/// An active node.
struct Step {
  const ir::Node* node = nullptr;
  Treatment treatment = Treatment::Primitive;
  /// A while loop is recorded as the scan that it turned out to be.
  ir::Op op;
  std::string source;
  /// Of a checkpoint, everything that it uses.
  ir::Values operands;
  std::vector<bool> active;
  ir::Values results;
  std::vector<Trace> regions;
  /// The further results that carry what its regions or its callee saved.
  ir::Values tape;
  /// The function that runs a call or a custom rule backwards.
  std::string backward;
  /// Of a checkpoint, the function's symbols as they stood.
  Substitution symbols;
};

/// The active nodes of a region, and what running them backwards needs.
struct Trace {
  ir::Values params;
  std::vector<bool> active_params;
  std::vector<Step> steps;
  ir::Values results;
  std::vector<bool> active_results;

  /// From around the region: the active values that it uses, and the values that the backward
  /// sweep reads. Neither needs saving, which keeps loop invariants off the tape.
  ir::Values captured;
  ir::Values borrowed;

  /// From inside it. `sizes` are the symbols as scalars; views and constants are made again.
  Symbols symbols;
  ir::Values sizes;
  ir::Values saved;
  std::vector<ir::Node> replayed;

  /// Of a loop: the sizes and saved values that come from the step's tape, a sequence each. Any
  /// others are in a list of packs, which ends the tape; `list` is the part that a step finds.
  ir::Values stacked;
  std::optional<ir::Value> list;
};

}  // namespace minitvm::autodiff
