#pragma once

#include <map>

#include "transform/autodiff/trace.h"

namespace minitvm::autodiff {

/// The second half of reverse mode. It visits the steps of one Trace in reverse order, and adds
/// each step's contribution to the cotangents of its operands.
class BackwardSweep {
 public:
  /// `type_of` gives the types of the trace's values, which may be another builder's.
  BackwardSweep(const SweepContext& context, ir::Builder& builder,
                std::function<ir::Type(ir::Value)> type_of);

  /// Makes a trace's saved values available again, from a pack that `pack_saved` made.
  void restore_from_pack(const Trace& trace, const ir::Values& packed, ir::Value pack);

  void accumulate(ir::Value value, ir::Value cotangent);
  void run(const Trace& trace, const Optionals& cotangents);
  /// The cotangents so far, with a tensor of zeros for each value that has none.
  ir::Values cotangents_of(const ir::Values& values);

  /// The types that the trace's values have in this sweep.
  ir::Types types(const ir::Values& values) const;

 private:
  BackwardSweep nested() const;
  ir::Value primal(ir::Value value) const;
  ir::Values primals(const ir::Values& values) const;
  Optionals optional_cotangents(const ir::Values& values);
  void accumulate_active(const Step& step, const ir::Values& cotangents);
  void restore_sizes(const Trace& trace, const ir::Values& sizes);
  void restore(const Trace& trace, const ir::Values& values, const ir::Values& restored);

  bool may_be_absent(const Step& step) const;
  void reverse(const Step& step);
  void by_rule(const Step& step);
  void by_users_rule(const Step& step);
  void call(const Step& step);
  void recompute(const Step& step);
  void branch(const Step& step);
  void loop(const Step& step);

  const SweepContext& context_;
  ir::Builder& b_;
  std::function<ir::Type(ir::Value)> type_of_;
  const BackwardSweep* parent_ = nullptr;
  bool in_loop_ = false;
  Substitution symbols_;
  std::map<ir::Value, ir::Value> restored_;
  std::map<ir::Value, ir::Value> cotangents_;
};

}  // namespace minitvm::autodiff
