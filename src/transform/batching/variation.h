#pragma once

#include <map>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::batching {

/// Finds the values and the sizes that differ between examples: those that depend on a batched
/// parameter, and those that come out of a branch or a loop whose test does.
class Variation {
 public:
  Variation(const ir::Function& function, const ir::Values& batched_params);

  bool operator()(ir::Value value) const { return values_[ir::id(value)]; }
  bool operator()(const Symbol& symbol) const { return symbols_.contains(symbol); }
  bool any(const ir::Values& values) const;

  /// The varying sizes that a node's operation mentions, or that any inside its regions do.
  Symbols sizes_in(const ir::Node& node) const;
  /// Whether the node reads anything that varies.
  bool reaches(const ir::Node& node) const;
  bool is_mentioned_by(const ir::Op& op) const;

  /// Whether the examples' values cannot be stacked into one tensor, because their shapes differ
  /// or they are no tensors.
  bool is_ragged(ir::Value value) const;
  /// The scalar from which a varying size was read.
  ir::Value source_of(const Symbol& symbol) const { return sources_.at(symbol); }

 private:
  void visit(const ir::Region& region);
  void visit_composite(const ir::Node& node);
  void visit_control(const ir::Node& node);
  void mark(const ir::Values& values);
  void mark(const Symbols& symbols);
  void pair_up(const ir::Values& from, const ir::Values& to);
  bool has_varying_size(ir::Value value) const;

  const ir::Function& function_;
  std::vector<bool> values_;
  SymbolSet symbols_;
  std::map<Symbol, ir::Value> sources_;
  bool has_changed_ = false;
};

}  // namespace minitvm::batching
