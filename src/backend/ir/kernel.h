#pragma once

// The kernel IR says what one launch computes, with nothing about loops. A product with a ReLU is a
// kernel of two stages:
//
//   s0[i0, i1] add= mul(in0[i0, k0], in1[k0, i1])      over i0, i1 and the reduction axis k0
//   out[i0, i1] = max(s0[i0, i1], 0)                   over i0 and i1

#include <optional>
#include <string>
#include <vector>

#include "backend/ir/combiner.h"
#include "backend/ir/expr.h"

namespace minitvm::kernel {

/// What a schedule may do with an axis follows from its kind alone.
enum class AxisKind : uint8_t {
  Spatial,  // its points are independent
  Reduce,   // its points are combined, in any order
  Ordered,  // a point may see what earlier ones wrote, so they run in order
};

struct Axis {
  Symbol symbol;  // an index symbol, which knows its extent
  AxisKind kind = AxisKind::Spatial;

  const std::string& name() const { return symbol.name(); }
  const Dim& extent() const { return symbol.extent(); }
};
using Axes = std::vector<Axis>;

/// An index symbol that takes its value from data. Points where that is outside its extent are
/// skipped.
struct DataIndex {
  Symbol symbol;
  Expr position;
  /// Whether nearly all points are skipped, so that their cost need not be counted.
  bool is_rarely_inside = false;
};

/// A value, and the element that it goes to.
struct Result {
  Access target;
  Expr value;
};

/// For every point of the axes, target = value, or target = combiner(target, value). Unless the
/// buffer is Updated, a combined target starts as the identity. The index of a Local target is
/// the spatial axes, which come first.
struct Stage {
  Axes axes;
  Access target;
  Expr value;
  std::optional<Combiner> combiner;
  std::vector<DataIndex> data_indices;
  /// Further outputs, or the further accumulators of an online reduction. They have the first
  /// target's index, and all the values are evaluated before any target is written.
  std::vector<Result> others;
  /// Points outside this are skipped. A reduction leaves out those terms, and any other stage
  /// leaves those elements undefined.
  Condition domain;

  const std::string& name() const { return target.buffer->name; }
  bool is_reduction() const { return combiner && target.buffer->role != Role::Updated; }
  bool is_online() const { return combiner && combiner->online() != nullptr; }

  /// These include the first result.
  std::vector<Result> results() const { return joined({{target, value}}, others); }
  Buffers outputs() const;
  Exprs values() const;
};

/// What to compute, with nothing about how. Stages come after those that they read.
struct Kernel {
  Buffers params;
  /// The symbols that the caller gives values.
  Symbols sizes;
  std::vector<Stage> stages;
};

/// Makes axes that are named prefix0, prefix1 and so on.
Axes make_axes(const std::string& prefix, const Dims& extents, AxisKind kind = AxisKind::Spatial);
Axes axes_of_kind(const Axes& axes, AxisKind kind);
Dims extents_of(const Axes& axes);
/// The axes' symbols as coordinates, with 0 for an axis of extent 1.
Dims coordinates_of(const Axes& axes);

/// A stage that fills a new Local buffer over its spatial axes.
Stage local_stage(std::string name, Axes axes, Expr value, std::optional<Combiner> combiner = {});
/// A stage that fills a new Local buffer for each value. They are called NAME, NAME.1 and so on.
Stage local_stage(const std::string& name, const Axes& axes, const Exprs& values,
                  std::optional<Combiner> combiner = {});

std::vector<Access> loads_of(const Stage& stage);
/// Every Dim that the stage evaluates at a point.
Dims dims_of(const Stage& stage);
void replace_reads(Stage& stage, const Buffer& buffer,
                   const std::function<Expr(const Dims& index)>& element);
/// Substitutes in the stage's expressions, targets and domain, but not in its axes.
void substitute_in(Stage& stage, const Substitution& values);
/// Applies a rule of `transform` to all the stage's expressions.
void transform_exprs(Stage& stage, const std::function<Expr(const Expr&)>& rule);

/// The symbols in the stages that are not indices.
Symbols sizes_of(const std::vector<Stage>& stages);

/// The stage's floating-point operations, by the usual count of two for each term of a sum of
/// products.
Dim flops_of(const Stage& stage);
/// The kernel's useful operations. Where a mask hides some of attention's scores, only the visible
/// share is counted.
Dim flops_of(const Kernel& kernel);
/// The factors, if the stage is a sum of products.
std::optional<std::pair<Expr, Expr>> factors_of(const Stage& stage);

/// Throws InternalError if the kernel breaks a rule stated above.
void verify(const Kernel& kernel);

}  // namespace minitvm::kernel
