#include "backend/schedule/defaults.h"

#include <algorithm>
#include <cstdlib>

#include "backend/ir/print.h"
#include "backend/schedule/apply.h"
#include "backend/schedule/default_rules.h"
#include "backend/schedule/device/rules.h"
#include "support/base/checked.h"
#include "support/base/error.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

bool suits_register_tiles(const Draft& draft, const Name& name) {
  const Stage& stage = draft.stage(name);
  return stage.is_reduction() && !long_axes(stage, AxisKind::Spatial).empty() &&
         !reduces_along_vectors(draft, name);
}

void schedule_root(Draft& draft, const Name& root) {
  draft.scheduled.insert(root);
  if (draft.plan[root].place && !draft.rows_at_a_time.contains(root)) {
    schedule_rows(draft, root);
    return;
  }
  if (try_schedule_winograd(draft, root, root)) return;
  const bool is_cached = suits_register_tiles(draft, root);
  if (is_cached) draft.plan.apply(CacheWrite{root});

  std::optional<Name> sum;
  for (const Name& producer : draft.private_producers(root)) {
    if (suits_register_tiles(draft, producer) &&
        reads_point_for_point(draft.stage(root), draft.stage(producer)) &&
        (!sum || factors_of(draft.stage(producer)))) {
      sum = producer;
    }
  }
  if (!sum || axes_of_kind(draft.stage(root).axes, AxisKind::Spatial).size() !=
                  draft.stage(root).axes.size()) {
    schedule_rows(draft, root);
    return;
  }
  draft.scheduled.insert(*sum);
  if (!is_cached && try_schedule_winograd(draft, root, *sum)) return;
  if (!try_schedule_product(draft, root, *sum)) schedule_windows(draft, root, *sum);
}

}  // namespace

Outcome follow_rules(const Kernel& kernel, const Machine& machine, bool with_winograd,
                     const autoschedule::SearchSpace::Values& given) {
  Draft draft{Plan(kernel), machine, with_winograd, given};
  const auto schedule = machine.device ? schedule_grid : schedule_root;
  try {
    if (machine.device) inline_elementwise(draft);
    // New stages go before their consumer, so this loop meets them too.
    for (auto next = draft.plan.stages().end(); next != draft.plan.stages().begin();) {
      const Name name = (--next)->stage.name();
      if (!draft.scheduled.contains(name)) schedule(draft, name);
    }
  } catch (const Illegal&) {  // NOLINT(bugprone-empty-catch): applying the steps gives the reason
  }
  return {draft.plan.steps(), std::move(draft.decisions)};
}

Scheduled schedule_by_default(const Kernel& kernel, const Machine& machine, bool with_winograd) {
  auto config = config_of(follow_rules(kernel, machine, with_winograd, {}).steps);
  auto applied = schedule::apply(kernel, config, machine);
  if (applied.index() != 0 && std::getenv("MINITVM_STRICT_SCHEDULES") == nullptr) {
    config = plain_schedule(kernel, machine);
    applied = schedule::apply(kernel, config, machine);
  }
  if (const auto* refusal = std::get_if<Refusal>(&applied)) {
    internal_error("the default schedule is illegal: " + refusal->reason + "\n" + print(kernel));
  }
  return {std::move(config), std::get<std::vector<Nest>>(std::move(applied))};
}

autoschedule::ScheduleConfig plain_schedule(const Kernel& kernel, const Machine& machine) {
  constexpr int64_t kPointsPerTask = 256;
  Schedule steps;
  for (const Stage& stage : kernel.stages) {
    const Name& name = stage.name();
    const Names points = names_of(axes_of_kind(stage.axes, AxisKind::Spatial));
    if (points.empty()) continue;
    Names others = names_of(stage.axes);
    std::erase_if(others, [&](const Name& axis) { return contains(points, axis); });
    steps.emplace_back(Reorder{name, joined(points, others)});
    for (const Name& next : part(points, 1)) steps.emplace_back(Fuse{name, points[0], next});
    steps.emplace_back(Split{name, points[0], kPointsPerTask});
    steps.emplace_back(Annotate{name, outer(points[0]), LoopMode::Parallel});
    if (machine.device) steps.emplace_back(Bind{name, inner(points[0]), "thread.x"});
  }
  return config_of(steps);
}

int64_t Draft::decide(const Name& stage, Decision decision) {
  decision.name = stage + ":" + decision.name;
  const std::set<int64_t> options(decision.options.begin(), decision.options.end());
  decision.options.assign(options.begin(), options.end());
  const auto found = given.find(decision.name);
  if (options.size() > 1 && !is_constant(plan[stage].stage.target.buffer)) {
    decisions.push_back(decision);
  }
  return found != given.end() ? found->second : decision.usual;
}

int64_t Draft::number(const Name& stage, const Name& what, int64_t usual, Ints options) {
  options.push_back(usual);
  return decide(stage, {what, autoschedule::Choice::Kind::Ordered, std::move(options), usual});
}

bool Draft::flag(const Name& stage, const Name& what, bool usual) {
  return decide(stage, {what, autoschedule::Choice::Kind::Flag, {0, 1}, usual ? 1 : 0}) != 0;
}

bool Draft::is_constant(const Buffer& buffer) const {
  if (buffer->role != Role::Local) return buffer->role == Role::Constant;
  const std::vector<Access> loads = loads_of(stage(buffer->name));
  return !loads.empty() &&
         std::ranges::all_of(loads, [&](const Access& at) { return is_constant(at.buffer); }) &&
         sizes_of({stage(buffer->name)}).empty();
}

void Draft::annotate(const Name& stage, const Names& loops, LoopMode mode) {
  if (mode == LoopMode::Parallel && plan[stage].place) return;  // its consumer has the threads
  for (const Name& loop : loops) plan.apply(Annotate{stage, loop, mode});
}

int64_t Draft::lanes(const Name& name) const {
  int64_t widest = 1;
  for_each_node(stage(name).value, [&](const ExprNode& node) {
    widest = std::max(widest, size_of(widened(node.dtype)));
  });
  return machine.vector_bytes / widest;
}

Names Draft::private_producers(const Name& name) const {
  Names producers;
  for (const Access& access : loads_of(stage(name))) {
    const Name& producer = access.buffer->name;
    if (access.buffer->role == Role::Local && !scheduled.contains(producer) &&
        !contains(producers, producer) && plan.consumers(producer) == Names{name}) {
      producers.push_back(producer);
    }
  }
  return producers;
}

Names names_of(const Axes& axes) { return map_each(axes, std::mem_fn(&Axis::name)); }

bool reads_point_for_point(const Stage& consumer, const Stage& producer) {
  const Axes spatial = axes_of_kind(producer.axes, AxisKind::Spatial);
  return names_of(spatial) == names_of(consumer.axes) &&
         extents_of(spatial) == extents_of(consumer.axes) &&
         std::ranges::all_of(loads_of(consumer), [&](const Access& access) {
           return access.buffer != producer.target.buffer ||
                  access.index == coordinates_of(consumer.axes);
         });
}

bool reads_own_row(const Stage& consumer, const Stage& producer, size_t depth) {
  const Axes row = part(consumer.axes, 0, depth);
  const Dims& shape = producer.target.buffer->shape;
  return shape.size() >= depth && part(shape, 0, depth) == extents_of(row) &&
         std::ranges::all_of(loads_of(consumer), [&](const Access& access) {
           return access.buffer != producer.target.buffer ||
                  part(access.index, 0, depth) == coordinates_of(row);
         });
}

Axes long_axes(const Stage& stage, AxisKind kind) {
  Axes axes = axes_of_kind(stage.axes, kind);
  std::erase_if(axes, [](const Axis& axis) { return axis.extent() == 1; });
  return axes;
}

bool runs_through(const Dim& dim, const Axis& a, const Axis& b) {
  if (a.extent() == 1 || b.extent() == 1) return true;
  const auto step = stride_of(dim, b.symbol);
  return step && stride_of(dim, a.symbol) == *step * b.extent();
}

void fuse_contiguous(Draft& draft, const Name& stage, size_t first, AxisKind kind,
                     const std::function<Dims()>& dims) {
  for (size_t i = draft.stage(stage).axes.size(); i-- > first + 1;) {
    const Axis a = draft.stage(stage).axes[i - 1];
    const Axis b = draft.stage(stage).axes[i];
    const auto is_contiguous = [&](const Dim& dim) { return runs_through(dim, a, b); };
    if (a.kind == kind && b.kind == kind && std::ranges::all_of(dims(), is_contiguous)) {
      draft.plan.apply(Fuse{stage, a.name(), b.name()});
    }
  }
}

void cut_reduction(Draft& draft, const Name& sum, const Name& loop, int64_t length) {
  const Names spatial = names_of(axes_of_kind(draft.stage(sum).axes, AxisKind::Spatial));
  draft.plan.apply(Split{sum, loop, length});
  Names order = map_each(draft.plan[sum].loops, std::mem_fn(&Loop::name));
  std::erase(order, outer(loop));
  draft.plan.apply(Reorder{sum, joined({outer(loop)}, order)});
  draft.plan.apply(Rfactor{sum, outer(loop), 0});
  draft.plan.apply(Reorder{sum, joined(spatial, {outer(loop)})});
}

bool try_cut_evenly(Draft& draft, const Name& sum, int64_t most, int64_t wanted) {
  const Axes reduced = long_axes(draft.stage(sum), AxisKind::Reduce);
  const auto extent = reduced.empty() ? std::nullopt : reduced[0].extent().as_constant();
  if (!extent || is_partial(sum)) return false;
  Ints options = sequence(1, most + 1);
  // A remainder would put a test in the hot loop.
  std::erase_if(options, [&](int64_t parts) { return *extent % parts != 0; });
  const int64_t usual = *std::prev(std::ranges::upper_bound(options, wanted));
  const int64_t parts = draft.number(sum, "parts", usual, options);
  if (parts > 1) cut_reduction(draft, sum, reduced[0].name(), *extent / parts);
  return parts > 1;
}

int64_t typical(const Dim& extent) { return std::max<int64_t>(estimate(extent), 1); }

Ints ladder(int64_t limit) {
  Ints rungs{1};
  while (rungs.back() < limit) {
    const int64_t last = rungs.back();
    rungs.push_back(last % 3 == 0 ? last / 3 * 4 : ceil_div(last * 3, 2));
  }
  return rungs;
}

int64_t even_part(int64_t count, int64_t limit) {
  const int64_t whole = std::max<int64_t>(count, 1);
  return ceil_div(whole, ceil_div(whole, std::max<int64_t>(limit, 1)));
}

}  // namespace minitvm::schedule
