// Elementwise work, and reductions along rows. Softmax and the norms come out as one pass over
// memory, with each row's statistics computed while it is in the first-level cache.

#include <algorithm>
#include <bit>

#include "backend/schedule/default_rules.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// Elements in a task: enough to pay for finding its coordinates, few enough to share out evenly.
constexpr int64_t kLeastTask = 256;
constexpr int64_t kLongRow = 2048;
/// Elements in a cache line, for the usual type.
constexpr int64_t kLine = 16;

void vectorize_along(Draft& draft, const Name& name) {
  fuse_contiguous(draft, name, 0, AxisKind::Reduce, [&] { return dims_of(draft.stage(name)); });
  const Axis axis = long_axes(draft.stage(name), AxisKind::Reduce).back();
  // Several vectors of partial results hide the latency of combining.
  int64_t width = draft.lanes(name);
  for (int doubling = 0; doubling < 2 && width * 2 <= kMaxLanes; ++doubling) {
    const bool leaves_tail = axis.extent().as_constant().value_or(0) % (width * 2) != 0;
    if (estimate(axis.extent()) >= width * (leaves_tail ? 16 : 3)) width *= 2;
  }
  const int64_t lanes = draft.lanes(name);
  width = lanes * draft.number(name, "partial vectors", width / lanes, {1, 2, 4});
  draft.plan.apply(Rfactor{name, axis.name(), width});

  const Name parts = partial(name);
  const Name lane = inner(axis.name());
  const Names reduced = names_of(axes_of_kind(draft.stage(parts).axes, AxisKind::Reduce));
  draft.plan.apply(Reorder{parts, joined(reduced, {lane})});
  draft.annotate(parts, {lane}, LoopMode::Vector);
  draft.annotate(name, {lane}, LoopMode::Vector);
  const Axes spatial = axes_of_kind(draft.stage(name).axes, AxisKind::Spatial);
  if (!spatial.empty()) draft.plan.apply(ComputeAt{parts, name, spatial.back().name()});
  draft.scheduled.insert(parts);
}

/// An axis along which the stage reads memory in order, if it does not along its last.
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

/// An exponential is a long chain of steps, and those of two vectors can overlap.
int64_t usual_vectors(const Draft& draft, const Name& name) {
  const Stage& stage = draft.stage(name);
  bool has_chain = false;
  for_each_node(stage.value, [&](const ExprNode& node) {
    has_chain |= node.as<Apply>() != nullptr && node.as<Apply>()->op == ScalarOp::Exp;
  });
  const Dim row = axes_of_kind(stage.axes, AxisKind::Spatial).back().extent();
  return has_chain && row.as_constant().value_or(0) >= 16 * draft.lanes(name) ? 2 : 1;
}

/// A loop that could be parallel, and roughly how often it runs.
struct Candidate {
  Name name;
  int64_t trips;
};

/// Vectorizes the stage past its first `fixed` axes. Gives the spatial loops that then lead it.
std::vector<Candidate> vectorize(Draft& draft, const Name& name, size_t fixed, bool is_root) {
  const bool along = reduces_along_vectors(draft, name);
  if (along) {
    vectorize_along(draft, name);
  } else {
    fuse_contiguous(draft, name, fixed, AxisKind::Spatial,
                    [&] { return dims_of(draft.stage(name)); });
  }
  const Stage& stage = draft.stage(name);
  const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);
  auto leading =
      map_each(spatial, [](const Axis& a) { return Candidate{a.name(), estimate(a.extent())}; });
  Names trailing = names_of(stage.axes);
  std::erase_if(trailing, [&](const Name& axis) { return contains(names_of(spatial), axis); });

  if (!along && spatial.size() > fixed && spatial.back().extent() != 1 &&
      (trailing.empty() || stride_of(stage.target.position(), spatial.back().symbol) == Dim(1))) {
    const bool is_wide = spatial.back().extent().range().high > draft.lanes(name);
    const int64_t lanes =
        draft.lanes(name) *
        (is_wide ? draft.number(name, "vectors", usual_vectors(draft, name), {1, 2, 4}) : 1);
    if (is_root && spatial.back().extent().range().high > kLongRow) {
      const Candidate row = leading.back();
      const int64_t piece = draft.number(name, "piece", kLongRow / 2, {256, 4096, 16384});
      draft.plan.apply(Split{name, row.name, piece});
      leading.back() = {outer(row.name), 1 + (row.trips / piece)};
      leading.push_back({inner(row.name), std::min(row.trips, piece)});
    }
    if (const auto axis = is_root && trailing.empty() ? transposed_axis(stage) : std::nullopt) {
      // Each line of the source is used up while it is in the cache.
      Candidate& across = leading[*axis];
      const int64_t strip = draft.number(name, "strip", kLine, {4, 8, 32, 64});
      draft.plan.apply(Split{name, across.name, strip});
      trailing.push_back(inner(across.name));
      across = {outer(across.name), 1 + (across.trips / strip)};
    }
    draft.plan.apply(Split{name, leading.back().name, lanes});
    trailing.push_back(inner(leading.back().name));
    draft.annotate(name, {trailing.back()}, LoopMode::Vector);
    leading.back() = {outer(leading.back().name), 1 + (leading.back().trips / lanes)};
  }
  const Names order = joined(map_each(leading, std::mem_fn(&Candidate::name)), trailing);
  if (order != map_each(draft.plan[name].loops, std::mem_fn(&Loop::name))) {
    draft.plan.apply(Reorder{name, order});
  }
  return leading;
}

bool is_matrix_work(const Draft& draft, const Stage& stage) {
  return factors_of(stage) && !reduces_along_vectors(draft, stage.name());
}

/// The stages that can be computed, with nothing done twice, inside the root's first `depth` loops.
Names row_members(const Draft& draft, const Name& root, size_t depth) {
  Names members{root};
  bool has_vectors = draft.stage(root).axes.size() > depth;
  for (auto plan = draft.plan.stages().rbegin(); plan != draft.plan.stages().rend(); ++plan) {
    const Stage& stage = plan->stage;
    const auto shares_rows = [&](const Name& consumer) {
      return contains(members, consumer) && reads_own_row(draft.stage(consumer), stage, depth);
    };
    if (stage.target.buffer->role == Role::Local && !draft.scheduled.contains(stage.name()) &&
        !plan->place && !is_matrix_work(draft, stage) &&
        std::ranges::all_of(draft.plan.consumers(stage.name()), shares_rows)) {
      members.push_back(stage.name());
      has_vectors = has_vectors || reduces_along_vectors(draft, stage.name());
    }
  }
  return has_vectors ? part(members, 1) : Names{};
}

}  // namespace

bool reduces_along_vectors(const Draft& draft, const Name& name) {
  const Stage& stage = draft.stage(name);
  const Axes reduced = long_axes(stage, AxisKind::Reduce);
  const Axes spatial = long_axes(stage, AxisKind::Spatial);
  if (!stage.is_reduction() || reduced.empty() ||
      estimate(reduced.back().extent()) < draft.lanes(name)) {
    return false;
  }
  const auto is_dense_along = [&](const Axis& axis) {
    return std::ranges::all_of(loads_of(stage), [&](const Access& access) {
      const auto stride = stride_of(access.position(), axis.symbol);
      return stride == Dim(0) || stride == Dim(1);
    });
  };
  if (spatial.empty()) return true;
  if (!is_dense_along(reduced.back()) || is_dense_along(spatial.back())) return false;
  // A product repacks its strided factor instead, if each element is then used several times.
  return !factors_of(stage) || std::ranges::any_of(loads_of(stage), [&](const Access& access) {
    return access.buffer->role != Role::Constant &&
           std::ranges::all_of(
               spatial, [&](const Axis& a) { return mentions(access.position(), a.symbol); });
  });
}

void schedule_inside(Draft& draft, const ComputeAt& place, size_t fixed) {
  vectorize(draft, place.stage, fixed, false);
  draft.plan.apply(place);
  draft.scheduled.insert(place.stage);
}

std::optional<Name> source_of_rows(const Draft& draft, const Name& name) {
  const size_t depth = draft.stage(name).target.buffer->shape.size() - 1;
  if (is_matrix_work(draft, draft.stage(name))) return name;
  if (draft.stage(name).combiner) return std::nullopt;
  const Names members = joined({name}, row_members(draft, name, depth));
  for (const StagePlan& plan : draft.plan.stages()) {
    const Stage& product = plan.stage;
    const Names consumers = draft.plan.consumers(product.name());
    const auto shares_rows = [&](const Name& consumer) {
      return contains(members, consumer) && reads_own_row(draft.stage(consumer), product, depth);
    };
    if (consumers.empty() || !is_matrix_work(draft, product) ||
        !std::ranges::all_of(consumers, shares_rows)) {
      continue;
    }
    const Stage& first = draft.stage(consumers[0]);
    const bool is_epilogue =
        consumers.size() == 1 && !first.combiner && reads_point_for_point(first, product);
    return is_epilogue ? first.name() : product.name();
  }
  return std::nullopt;
}

void schedule_rows(Draft& draft, const Name& root) {
  const Axes axes = draft.stage(root).axes;
  const int64_t points = estimate(product(extents_of(axes)));
  Names members;
  size_t depth = 0;
  for (size_t d = 1; d <= axes.size() && axes[d - 1].kind == AxisKind::Spatial; ++d) {
    const bool is_one_large_row =
        product(extents_of(part(axes, 0, d))) == 1 && points > kLongRow * kLongRow / kLeastTask;
    const Names found = row_members(draft, root, d);
    if (!found.empty() && found.size() >= members.size() && !is_one_large_row) {
      members = found;
      depth = d;
    }
  }

  const bool is_placed = draft.plan[root].place.has_value();
  if (is_placed && depth == 0) depth = axes.size() - 1;
  std::vector<Candidate> leading = vectorize(draft, root, depth, depth == 0);
  if (!members.empty() && !draft.stage(root).combiner && leading[depth - 1].trips > 1) {
    // A short row's passes mostly wait for each other, and those of several rows can overlap.
    const int64_t row = std::max<int64_t>(estimate(product(extents_of(part(axes, depth)))), 1);
    const int64_t usual = std::min(kLongRow / 2 / row, leading[depth - 1].trips / 8);
    const int64_t together =
        draft.number(root, "rows together",
                     std::bit_floor<uint64_t>(std::clamp<int64_t>(usual, 1, 8)), {1, 2, 4, 8});
    if (together > 1) {
      draft.plan.apply(Split{root, leading[depth - 1].name, together});
      leading[depth - 1].name = outer(leading[depth - 1].name);
    }
  }
  size_t parallel = is_placed ? 0 : depth;
  if (depth == 0 && !is_placed) {
    // The outermost loop is always shared out, since an unknown extent may turn out large.
    int64_t task = points;
    for (const Candidate& loop : leading) task /= std::max<int64_t>(loop.trips, 1);
    for (parallel = leading.size(); parallel > 1 && task < kLeastTask;) {
      task = std::max<int64_t>(task, 1) * leading[--parallel].trips;
    }
    if (as_constants(extents_of(axes)) && points <= kLongRow) parallel = 0;
  }
  // Where it is part of a larger model, a small kernel may do better on one thread.
  if (parallel > 0) {
    const Ints options = depth == 0 ? sequence(0, leading.size() + 1) : Ints{0};
    parallel = draft.number(root, "parallel loops", static_cast<int64_t>(parallel), options);
  }
  for (const Candidate& loop : part(leading, 0, parallel)) {
    draft.annotate(root, {loop.name}, LoopMode::Parallel);
  }
  for (const Name& member : members) {
    schedule_inside(draft, {member, root, leading[depth - 1].name}, depth);
  }
}

}  // namespace minitvm::schedule
