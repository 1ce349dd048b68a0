#pragma once

#include <unordered_map>
#include <vector>

#include "backend/lower/kernels.h"

namespace minitvm::lower {

/// Says which values in memory each node of a function needs. It looks through reshapes, which
/// share their operand's memory, and past all that fusion keeps out of memory.
class Lifetimes {
 public:
  Lifetimes(const Fusion& fusion, bool is_entry);

  /// The kernel whose root the node is, or else null.
  const FusedKernel* kernel(const ir::Node& node) const;

  /// The values that are in memory once the node has run.
  const ir::Values& made(const ir::Node& node) const;
  /// What the node reads while it runs, other than through the operands that it takes over.
  const ir::Values& borrowed(const ir::Node& node) const { return borrowed_.at(&node); }
  /// Everything that the node needs.
  ir::Values used(const ir::Node& node) const;

  /// Whether the value is handed on to something that counts references: a pack, a call, a loop, a
  /// region's results or an update in place.
  bool escapes(ir::Value value) const { return escapes_[ir::id(value)]; }

 private:
  /// Gives the values from outside that the region needs.
  ir::Values analyse(const ir::Region& region, bool results_escape);
  ir::Values storage(const ir::Values& values) const;
  ir::Values taken(const ir::Node& node) const;

  const Fusion& fusion_;
  std::unordered_map<const ir::Node*, FusedKernel> kernels_;
  std::unordered_map<const ir::Node*, ir::Values> borrowed_;
  std::vector<bool> escapes_;
};

}  // namespace minitvm::lower
