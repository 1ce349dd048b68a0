// The rule for elementwise work and for reductions along rows. Stages that work on the same rows
// are computed together, a row at a time, so softmax and the norms make one pass over memory:
//
//   parallel for each few rows:
//     compute their maxima, then their exponentials, then the sums of those
//     divide, while the rows are still in the first-level cache
//
// A stage on its own just has its contiguous axes fused, its last one vectorized, and its outer
// ones divided among the threads.

#include <algorithm>
#include <array>
#include <bit>

#include "backend/schedule/rules/cpu.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A task should have this many elements: enough to pay for finding its coordinates, and few enough
/// to share out evenly.
constexpr int64_t kLeastTask = 256;
constexpr int64_t kLongRow = 2048;
constexpr int64_t kHugeRow = kLongRow * kLongRow / kLeastTask;
/// A cache line holds this many float32 elements.
constexpr int64_t kLine = 16;

/// Gives a reduction vectors of partial results, whose lanes are combined at the end.
void vectorize_reduction(ScheduleBuilder& builder, const Name& name) {
  fuse_contiguous(builder, name, 0, AxisKind::Reduce);
  const Axis axis = non_unit_axes(builder.stage(name), AxisKind::Reduce).back();
  // Several vectors of partial results hide the latency of combining.
  int64_t width = builder.lanes(name);
  for (int doubling = 0; doubling < 2 && width * 2 <= kMaxLanes; ++doubling) {
    const bool leaves_tail = axis.extent().as_constant().value_or(0) % (width * 2) != 0;
    if (estimate(axis.extent()) >= width * (leaves_tail ? 16 : 3)) width *= 2;
  }
  const int64_t lanes = builder.lanes(name);
  width = lanes * builder.choose_number(name, "partial vectors", width / lanes, {1, 2, 4});
  builder.apply(name, axis.name(), Param::rfactor(width));

  const Name parts = partial(name);
  const Name lane = inner(axis.name());
  const Names reduced = names_of(reduction_axes(builder.stage(parts)));
  builder.reorder(parts, joined(reduced, {lane}));
  builder.vectorize(parts, lane);
  builder.vectorize(name, lane);
  const Axes spatial = spatial_axes(builder.stage(name));
  if (!spatial.empty()) builder.compute_at(parts, {name, spatial.back().name()});
  builder.scheduled.insert(parts);
}

/// If the stage reads some buffer with a long stride along its last axis, gives the axis along
/// which that buffer is contiguous.
std::optional<size_t> transposed_axis(const Stage& stage) {
  for (const Access& access : loads_of(stage)) {
    const auto stride = [&](size_t axis) {
      return stride_of(access.position(), stage.axes[axis].symbol);
    };
    if (estimate(stride(stage.axes.size() - 1).value_or(0)) < kLine) continue;
    for (size_t axis = 0; axis + 1 < stage.axes.size(); ++axis) {
      if (stride(axis) == Dim(1)) return axis;
    }
  }
  return std::nullopt;
}

/// An exponential or a polynomial is a long chain of dependent operations.
bool has_long_chain(const Stage& stage) {
  bool has_chain = false;
  for_each_node(stage.value, [&](const ExprNode& node) {
    const auto* apply = node.as<Apply>();
    using enum ScalarOp;
    has_chain |= apply != nullptr && contains(std::array{Exp, MulAdd, Tanh, Atan2}, apply->op);
  });
  return has_chain;
}

/// The long chains of two vectors can overlap.
int64_t usual_vectors(const ScheduleBuilder& builder, const Name& name) {
  const Stage& stage = builder.stage(name);
  const Dim row = spatial_axes(stage).back().extent();
  return has_long_chain(stage) && common_factor(row) >= 16 * builder.lanes(name) ? 2 : 1;
}

/// A last axis of two or four elements would leave most lanes idle. If the stage only reads nearby
/// elements, as one that interleaves or repeats them does, that axis joins the one before it.
void fuse_short_last_axis(ScheduleBuilder& builder, const Name& name) {
  constexpr int64_t kNear = 4;
  const Stage& stage = builder.stage(name);
  if (stage.axes.size() < 2 || !has_only_spatial_axes(stage) || is_conditional(stage.value)) return;
  const Axes last = part(stage.axes, stage.axes.size() - 2);
  const auto is_near = [&](const Access& access) {
    return std::ranges::all_of(last, [&](const Axis& axis) {
      const auto stride = stride_of(access.position(), axis.symbol);
      return stride && std::abs(stride->as_constant().value_or(kLine)) <= kNear;
    });
  };
  if ((last[1].extent() == 2 || last[1].extent() == 4) &&
      std::ranges::all_of(loads_of(stage), is_near) &&
      is_contiguous_over(stage.target.position(), last[0], last[1])) {
    builder.fuse(name, names_of(last));
  }
}

/// A small window that tests for the border at each step is unrolled, so that those tests can leave
/// the loop over the row.
void unroll_guarded_window(ScheduleBuilder& builder, const Name& name) {
  constexpr int64_t kMostPoints = 9;
  const Stage& stage = builder.stage(name);
  const Axes window = non_unit_axes(stage, AxisKind::Reduce);
  if (window.size() > 1 && stage.value->as<Guard>() != nullptr &&
      product(extents_of(window)).as_constant().value_or(INT64_MAX) <= kMostPoints) {
    builder.unroll(name, names_of(window));
  }
}

/// A loop that could be parallel, and roughly how often it runs.
struct OuterLoop {
  Name name;
  int64_t trips;
};

/// Vectorizes the stage, leaving its first `fixed` axes alone. Gives the spatial loops that are
/// then outermost.
std::vector<OuterLoop> vectorize_stage(ScheduleBuilder& builder, const Name& name, size_t fixed,
                                       bool is_root) {
  const bool along = vectorizes_reduction_axis(builder, name);
  if (along) {
    vectorize_reduction(builder, name);
  } else {
    fuse_contiguous(builder, name, fixed, AxisKind::Spatial);
    if (is_root) fuse_short_last_axis(builder, name);
  }
  const Stage& stage = builder.stage(name);
  const Axes spatial = spatial_axes(stage);
  auto leading =
      map_each(spatial, [](const Axis& a) { return OuterLoop{a.name(), estimate(a.extent())}; });
  Names trailing = names_of(stage.axes);
  std::erase_if(trailing, [&](const Name& axis) { return contains(names_of(spatial), axis); });

  if (!along && spatial.size() > fixed && spatial.back().extent() != 1 &&
      (trailing.empty() || stride_of(stage.target.position(), spatial.back().symbol) == Dim(1))) {
    const bool is_wide = spatial.back().extent().range().high > builder.lanes(name);
    const int64_t lanes =
        builder.lanes(name) *
        (is_wide ? builder.choose_number(name, "vectors", usual_vectors(builder, name), {1, 2, 4})
                 : 1);
    // A scatter or a running sum takes a piece of a row at each step, and not one vector of it.
    const bool steps_by_pieces =
        is_root && is_wide && !axes_of_kind(stage.axes, AxisKind::Ordered).empty();
    if (steps_by_pieces || (is_root && spatial.back().extent().range().high > kLongRow)) {
      const OuterLoop row = leading.back();
      const int64_t piece = builder.choose_number(
          name, "piece", steps_by_pieces ? kLeastTask : kLongRow / 2, {256, 4096, 16384});
      builder.split(name, row.name, piece);
      leading.back() = {outer(row.name), 1 + (row.trips / piece)};
      leading.push_back({inner(row.name), std::min(row.trips, piece)});
    }
    if (const auto axis = is_root && trailing.empty() ? transposed_axis(stage) : std::nullopt) {
      // A transpose goes in strips, so that each cache line of the source is used up once it is
      // loaded. A long source row gets a longer strip, which the hardware prefetcher can follow.
      OuterLoop& across = leading[*axis];
      const int64_t strip = builder.choose_number(
          name, "strip", across.trips >= kLongRow / 2 ? 8 * kLine : kLine, {4, 8, 16, 32, 64});
      builder.split(name, across.name, strip);
      trailing.push_back(inner(across.name));
      across = {outer(across.name), 1 + (across.trips / strip)};
    }
    builder.split(name, leading.back().name, lanes);
    const OuterLoop whole = leading.back();
    leading.back() = {outer(whole.name), 1 + (whole.trips / lanes)};
    if (steps_by_pieces) {
      trailing.push_back(outer(whole.name));
      leading.pop_back();
    }
    trailing.push_back(inner(whole.name));
    builder.vectorize(name, trailing.back());
  }
  const Names order = joined(map_each(leading, std::mem_fn(&OuterLoop::name)), trailing);
  if (order != builder.plan()[name].loop_names()) {
    builder.reorder(name, order);
  }
  if (!along) unroll_guarded_window(builder, name);
  return leading;
}

/// Makes the loop stand for groups of its steps. Partial results that were computed at each step
/// still are.
void group_steps(ScheduleBuilder& builder, const Name& name, OuterLoop& loop, int64_t steps) {
  const bool holds_partials = builder.scheduled.contains(partial(name)) &&
                              builder.plan()[partial(name)].place == LoopRef{name, loop.name};
  builder.split(name, loop.name, steps);
  if (holds_partials) builder.compute_at(partial(name), {name, inner(loop.name)});
  loop.name = outer(loop.name);
}

/// How many of a reduction's terms lie side by side, as those of a 7x7 image do. A product counts
/// only its last axis, since it does better in register tiles.
int64_t contiguous_terms(const Stage& stage, const Axes& reduced) {
  size_t first = reduced.size() - 1;
  const auto joins = [&](const Dim& dim) {
    return is_contiguous_over(dim, reduced[first - 1], reduced[first]);
  };
  while (first > 0 && !factors_of(stage) && std::ranges::all_of(dims_of(stage), joins)) --first;
  return estimate(product(extents_of(part(reduced, first))));
}

bool is_matrix_product(const ScheduleBuilder& builder, const Stage& stage) {
  return factors_of(stage) && !vectorizes_reduction_axis(builder, stage.name());
}

/// Whether the stage is the epilogue of a product, and so belongs in that product's tiles.
bool has_product_under(const ScheduleBuilder& builder, const Stage& stage) {
  return std::ranges::any_of(builder.private_producers(stage.name()), [&](const Name& producer) {
    return is_matrix_product(builder, builder.stage(producer)) &&
           reads_elementwise(stage, builder.stage(producer));
  });
}

/// The stages that can be computed inside the root's first `depth` loops with nothing done twice.
/// There are none if that would leave no loop to vectorize.
Names stages_sharing_rows(const ScheduleBuilder& builder, const Name& root, size_t depth) {
  Names members{root};
  const auto is_placed_like_root = [&](const StagePlan& plan) {
    return plan.place == builder.plan()[root].place && !plan.store_place;
  };
  bool has_vectors = builder.stage(root).axes.size() > depth;
  for (auto plan = builder.plan().stages.rbegin(); plan != builder.plan().stages.rend(); ++plan) {
    const Stage& stage = plan->stage;
    const auto shares_rows = [&](const Name& consumer) {
      return contains(members, consumer) && reads_own_row(builder.stage(consumer), stage, depth);
    };
    if (stage.target.buffer->role == Role::Local && !builder.scheduled.contains(stage.name()) &&
        is_placed_like_root(*plan) && !is_matrix_product(builder, stage) &&
        !has_product_under(builder, stage) &&
        std::ranges::all_of(builder.plan().consumers(stage.name()), shares_rows)) {
      members.push_back(stage.name());
      has_vectors = has_vectors || vectorizes_reduction_axis(builder, stage.name());
    }
  }
  return has_vectors ? part(members, 1) : Names{};
}

}  // namespace

bool vectorizes_reduction_axis(const ScheduleBuilder& builder, const Name& name) {
  const Stage& stage = builder.stage(name);
  const Axes reduced = non_unit_axes(stage, AxisKind::Reduce);
  const Axes spatial = non_unit_axes(stage, AxisKind::Spatial);
  if (!stage.is_reduction() || stage.is_online() || reduced.empty() ||
      contiguous_terms(stage, reduced) < builder.lanes(name)) {
    return false;
  }
  if (spatial.empty()) return true;
  if (!loads_vectorize_along(stage, reduced.back()) || loads_vectorize_along(stage, spatial.back()))
    return false;
  // A product packs its strided operand instead, if each element is then used several times.
  return !factors_of(stage) || std::ranges::any_of(loads_of(stage), [&](const Access& access) {
    return access.buffer->role != Role::Constant &&
           std::ranges::all_of(spatial, [&](const Axis& a) { return depends_on(access, a); });
  });
}

void schedule_inside(ScheduleBuilder& builder, const Name& stage, const LoopRef& place,
                     size_t fixed) {
  vectorize_stage(builder, stage, fixed, false);
  builder.compute_at(stage, place);
  builder.scheduled.insert(stage);
}

void schedule_rows(ScheduleBuilder& builder, const Name& root) {
  if (try_schedule_turned_filter(builder, root)) return;
  const Axes axes = builder.stage(root).axes;
  const int64_t points = estimate(product(extents_of(axes)));
  // A row is one point of the first `depth` axes. The depth that takes in the most stages wins.
  Names members;
  size_t depth = 0;
  for (size_t d = 1; d <= axes.size() && axes[d - 1].kind == AxisKind::Spatial; ++d) {
    // A batch of long signals is likely to be just one.
    const Dim rows = product(extents_of(part(axes, 0, d)));
    const Dim row = product(extents_of(part(axes, d)));
    const bool is_signal = d == 1 && !rows.as_constant() && !row.as_constant();
    const bool is_one_large_row =
        is_signal ? estimate(row) > kLongRow : rows == 1 && points > kHugeRow;
    const Names found = stages_sharing_rows(builder, root, d);
    if (!found.empty() && found.size() >= members.size() && !is_one_large_row) {
      members = found;
      depth = d;
    }
  }

  const bool is_nested = builder.is_nested(root);
  if (is_nested && depth == 0)
    depth = std::max<size_t>(spatial_axes(builder.stage(root)).size(), 1) - 1;
  std::vector<OuterLoop> leading = vectorize_stage(builder, root, depth, depth == 0 && !is_nested);
  if (!members.empty() && !builder.stage(root).combiner && leading[depth - 1].trips > 1) {
    // A short row's passes mostly wait for each other, and those of several rows can overlap.
    const int64_t row = std::max<int64_t>(estimate(product(extents_of(part(axes, depth)))), 1);
    const int64_t usual = std::min(kLongRow / 2 / row, leading[depth - 1].trips / 8);
    const int64_t together = builder.choose_number(
        root, "rows together", std::bit_floor<uint64_t>(std::clamp<int64_t>(usual, 1, 8)),
        {1, 2, 4, 8});
    if (together > 1) {
      const Name rows = inner(leading[depth - 1].name);
      group_steps(builder, root, leading[depth - 1], together);
      // Where each row gives one number, a costly function of those numbers takes them together.
      if (depth == axes.size() && has_long_chain(builder.stage(root)))
        builder.vectorize(root, rows);
    }
  }
  size_t parallel = is_nested ? 0 : depth;
  if (depth == 0 && !is_nested) {
    // The outermost loop is always shared out, since an unknown extent may turn out large.
    int64_t task = points;
    for (const OuterLoop& loop : leading) task /= std::max<int64_t>(loop.trips, 1);
    for (parallel = leading.size(); parallel > 1 && task < kLeastTask;) {
      OuterLoop& loop = leading[parallel - 1];
      task = std::max<int64_t>(task, 1);
      // The loops outside a long one may turn out to run only once, so a task takes a piece of it.
      if (task * loop.trips > kHugeRow) {
        group_steps(builder, root, loop, kLongRow / task);
        break;
      }
      task *= leading[--parallel].trips;
    }
    if (as_constants(extents_of(axes)) && points <= kLongRow) parallel = 0;
  }
  // Where it is part of a larger model, a small kernel may do better on one thread.
  if (parallel > 0) {
    const Ints options = depth == 0 ? sequence(0, leading.size() + 1) : Ints{0};
    parallel =
        builder.choose_number(root, "parallel loops", static_cast<int64_t>(parallel), options);
  }
  for (const OuterLoop& loop : part(leading, 0, parallel)) {
    builder.parallel(root, {loop.name});
  }
  for (const Name& member : members) {
    schedule_inside(builder, member, {root, leading[depth - 1].name}, depth);
  }
}

}  // namespace minitvm::schedule
