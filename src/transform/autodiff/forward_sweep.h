#pragma once

#include "graph/ir/rewriter.h"
#include "transform/autodiff/trace.h"

namespace minitvm::autodiff {

/// The first half of reverse mode. It copies nodes into a builder, and makes branches, loops and
/// calls return the inner values that the backward sweep will read. Those extra results are the
/// tape. Straight-line code needs no tape, since its values stay in scope.
class ForwardSweep {
 public:
  ForwardSweep(const SweepContext& context, ir::Builder& builder);

  ir::Rewriter& rewriter() { return rewriter_; }

  /// Records a region whose backward sweep will be built in the same scope.
  Trace record(const ir::Region& region, const ir::Values& arguments);

  /// What was in scope before a region began.
  struct Outside {
    SymbolSet symbols;
    ir::Value end;
  };
  /// Records a region whose backward sweep will be built in another scope, and works out which
  /// values have to be saved for it.
  Trace record_and_save(const ir::Region& region, const ir::Values& arguments,
                        const Outside& outside);

 private:
  ir::Values rewrite(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                     const ir::Values& operands);
  ir::Values record_node(const ir::Node& node, const ir::Op& op, const ir::Values& operands);
  ir::Values splice_composite(const ir::Node& node, const ir::Values& operands);
  void run(Step& step);
  void call(Step& step, const std::string& forward);
  void branch(Step& step);
  void while_loop(Step& step);
  void scan(Step& step, bool with_list);
  ir::Values loop_step(Step& step, const ir::Values& params, const std::optional<ir::Value>& list,
                       const Outside& outside);
  ir::Values unrecorded(const std::function<ir::Values()>& copy);
  Outside here() const { return {b_.symbols(), b_.next_value()}; }

  const SweepContext& context_;
  ir::Builder& b_;
  ir::Rewriter rewriter_;
  /// The steps of the region that is being recorded, or null while nodes are only being copied.
  std::vector<Step>* steps_ = nullptr;
};

/// A pack of sizes and of values whose types may mention them.
ir::Value pack_saved(ir::Builder& builder, const ir::Values& sizes, const ir::Values& values);

}  // namespace minitvm::autodiff
