#pragma once

// What the forward sweep of reverse mode leaves for the backward sweep. Its values are those of the
// forward sweep's copy of the function.

#include <string>
#include <vector>

#include "transform/autodiff/activity.h"
#include "transform/autodiff/copies.h"
#include "transform/autodiff/presence.h"

namespace minitvm::autodiff {

/// The function that is being differentiated, and the analyses that both sweeps use.
struct SweepContext {
  const ir::Function& function;
  ir::Values sources;
  Functions& functions;
  SharedRules rules;
  Activity active;
  Presence present;
  Copies* copies = nullptr;
};

struct Trace;

/// The record of one active node.
struct Step {
  const ir::Node* node = nullptr;
  Treatment treatment = Treatment::Primitive;
  /// A while loop is recorded as the scan that it turned out to be.
  ir::Op op;
  std::string source;
  /// For a checkpoint, these include the values that its body captures.
  ir::Values operands;
  std::vector<bool> active;
  ir::Values results;
  std::vector<Trace> regions;
  /// The extra results that carry the values saved by its regions or its callee.
  ir::Values tape;
  /// The function that runs a call or a custom rule backwards.
  std::string backward;
  /// For a checkpoint, the values of the function's symbols at the time of the step.
  Substitution symbols;
};

/// The active nodes of a region, and what running them backwards needs.
struct Trace {
  ir::Values params;
  std::vector<bool> active_params;
  std::vector<Step> steps;
  ir::Values results;
  std::vector<bool> active_results;

  /// These come from outside the region. `captured` are the active values that it uses, and
  /// `borrowed` are the values that the backward sweep reads. Neither needs saving, which keeps
  /// loop invariants off the tape.
  ir::Values captured;
  ir::Values borrowed;

  /// These come from inside the region. `sizes` holds its symbols as scalars. Views and constants
  /// are not saved, since replaying their nodes costs nothing.
  Symbols symbols;
  ir::Values sizes;
  ir::Values saved;
  std::vector<ir::Node> replayed;

  /// A loop saves a value of fixed shape by stacking it, with one slice for each iteration. Any
  /// other value goes into a linked list of packs, which is the last entry of the tape. `list` is
  /// that list as an iteration receives it.
  ir::Values stacked;
  std::optional<ir::Value> list;
};

}  // namespace minitvm::autodiff
