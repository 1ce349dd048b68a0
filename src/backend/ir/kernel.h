#pragma once

#include <optional>
#include <string>
#include <vector>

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
};

/// For every point of the axes, target = value, or target = combiner(target, value). Unless the
/// buffer is Updated, a combined target starts as the identity. The index of a Local target is
/// the spatial axes, which come first.
struct Stage {
  Axes axes;
  Access target;
  Expr value;
  std::optional<ScalarOp> combiner;
  std::vector<DataIndex> data_indices;

  const std::string& name() const { return target.buffer->name; }
  bool is_reduction() const { return combiner && target.buffer->role != Role::Updated; }
};

/// What to compute, with nothing about how. Stages come after those that they read.
struct Kernel {
  Buffers params;
  /// The symbols that the caller gives values.
  Symbols sizes;
  std::vector<Stage> stages;
};

/// Axes named prefix0, prefix1, ...
Axes make_axes(const std::string& prefix, const Dims& extents, AxisKind kind = AxisKind::Spatial);
Axes axes_of_kind(const Axes& axes, AxisKind kind);
Dims extents_of(const Axes& axes);
/// The axes as coordinates; 0 for those of extent 1.
Dims coordinates_of(const Axes& axes);

/// A stage that fills a new Local buffer over its spatial axes.
Stage local_stage(std::string name, Axes axes, Expr value, std::optional<ScalarOp> combiner = {});

std::vector<Access> loads_of(const Stage& stage);
/// Every Dim that the stage evaluates at a point.
Dims dims_of(const Stage& stage);
void replace_reads(Stage& stage, const Buffer& buffer,
                   const std::function<Expr(const Dims& index)>& element);
/// In its expressions and its target, but not in its axes.
void substitute_in(Stage& stage, const Substitution& values);

/// The symbols in the stages that are not indices.
Symbols sizes_of(const std::vector<Stage>& stages);

/// Floating-point operations, by the usual count: two for each point of a sum of products.
Dim flops_of(const Stage& stage);
/// The factors, if the stage is a sum of products.
std::optional<std::pair<Expr, Expr>> factors_of(const Stage& stage);

/// Throws InternalError if the kernel breaks a rule stated above.
void verify(const Kernel& kernel);

}  // namespace minitvm::kernel
