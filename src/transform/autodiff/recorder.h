#pragma once

#include "graph/ir/rewriter.h"
#include "transform/autodiff/trace.h"

namespace minitvm::autodiff {

/// The forward sweep: copies nodes into a builder, and has branches, loops and calls hand out what
/// the backward sweep will need from inside them. Straight-line code needs nothing of the kind.
class Recorder {
 public:
  Recorder(const Subject& subject, ir::Builder& builder);

  ir::Rewriter& rewriter() { return rewriter_; }

  /// For a backward sweep in the same scope.
  Trace record(const ir::Region& region, const ir::Values& arguments);

  /// What was in scope before a region began.
  struct Outside {
    SymbolSet symbols;
    ir::Value end;
  };
  /// For a backward sweep elsewhere, so it also works out what to save.
  Trace record_and_save(const ir::Region& region, const ir::Values& arguments,
                        const Outside& outside);

 private:
  ir::Values rewrite(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                     const ir::Values& operands);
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

  const Subject& subject_;
  ir::Builder& b_;
  ir::Rewriter rewriter_;
  /// Null while nodes are only being copied.
  std::vector<Step>* steps_ = nullptr;
};

/// A pack of sizes and of values whose types may mention them.
ir::Value pack_saved(ir::Builder& builder, const ir::Values& sizes, const ir::Values& values);

}  // namespace minitvm::autodiff
