#include "backend/schedule/plan.h"

#include <algorithm>
#include <array>

namespace minitvm::schedule {
namespace {

using namespace kernel;

void expect_serial(const Loop& loop) {
  if (loop.mode != LoopMode::Serial || !loop.binding.empty()) {
    refuse("{} is already annotated", loop.name);
  }
}

}  // namespace

void expect_factor(int64_t factor) {
  if (factor < 1 || factor > kMaxExtent) refuse("{} is no usable factor", factor);
}

StagePlan::StagePlan(Stage definition)
    : stage(std::move(definition)),
      loops(map_each(stage.axes, [](const Axis& axis) { return Loop{axis.name(), axis.kind}; })) {}

size_t StagePlan::position(const Name& loop) const {
  const auto found = std::ranges::find(loops, loop, &Loop::name);
  if (found == loops.end()) refuse("{} has no loop {}", stage.name(), loop);
  return found - loops.begin();
}

size_t StagePlan::axis_position(const Name& axis) const {
  const size_t position = index_of(map_each(stage.axes, std::mem_fn(&Axis::name)), axis);
  if (position == stage.axes.size()) refuse("{} has no axis {}", stage.name(), axis);
  return position;
}

Plan::Plan(const Kernel& kernel) : stages_(kernel.stages.begin(), kernel.stages.end()) {}

void Plan::apply(const Step& step) {
  steps_.push_back(step);
  try {
    std::visit([this](const auto& kind) { run(kind); }, step);
  } catch (const Illegal& reason) {
    const std::string line = config_of({step}).text();
    refuse("{}: {}", line.substr(0, line.find('\n')), reason.what());
  }
}

const StagePlan& Plan::operator[](const Name& stage) const {
  for (const StagePlan& plan : stages_) {
    if (plan.stage.name() == stage) return plan;
  }
  refuse("there is no stage {}", stage);
}

Names Plan::consumers(const Name& stage) const {
  Names names;
  for (const StagePlan& plan : stages_) {
    const auto reads = [&](const Access& access) { return access.buffer->name == stage; };
    if (std::ranges::any_of(loads_of(plan.stage), reads)) names.push_back(plan.stage.name());
  }
  return names;
}

void Plan::run(const Split& step) {
  StagePlan& plan = *find(step.stage);
  const auto at = plan.loops.begin() + plan.position(step.loop);
  expect_factor(step.factor);
  expect_serial(*at);
  for (const Name& name : {outer(step.loop), inner(step.loop)}) {
    if (std::ranges::count(plan.loops, name, &Loop::name) != 0) refuse("{} exists already", name);
  }
  at->name = outer(step.loop);
  plan.history.push_back({step, at->kind});
  plan.loops.insert(at + 1, {inner(step.loop), at->kind});
}

void Plan::run(const Fuse& step) {
  StagePlan& plan = *find(step.stage);
  const size_t at = plan.position(step.outer);
  if (plan.position(step.inner) != at + 1) refuse("the loops are not neighbours");
  if (plan.loops[at].kind != plan.loops[at + 1].kind) refuse("the loops differ in kind");
  expect_serial(plan.loops[at]);
  expect_serial(plan.loops[at + 1]);
  plan.loops.erase(plan.loops.begin() + at + 1);
  if (plan.history.empty() &&
      plan.axis_position(step.inner) == plan.axis_position(step.outer) + 1) {
    merge_axes(plan, plan.axis_position(step.outer));
  } else {
    plan.history.push_back({step, plan.loops[at].kind});
  }
}

void Plan::run(const Reorder& step) {
  StagePlan& plan = *find(step.stage);
  const auto from = map_each(step.loops, [&](const Name& name) { return plan.position(name); });
  auto to = from;
  std::ranges::sort(to);
  if (std::ranges::adjacent_find(to) != to.end()) refuse("a loop is listed twice");
  std::vector<Loop> loops = plan.loops;
  for (size_t i = 0; i < from.size(); ++i) loops[to[i]] = plan.loops[from[i]];

  const auto ordered = [](std::vector<Loop> all) {
    std::erase_if(all, [](const Loop& loop) { return loop.kind != AxisKind::Ordered; });
    return map_each(all, std::mem_fn(&Loop::name));
  };
  if (ordered(loops) != ordered(plan.loops)) refuse("ordered loops must keep their order");
  plan.loops = std::move(loops);
}

void Plan::run(const Annotate& step) {
  StagePlan& plan = *find(step.stage);
  Loop& loop = plan.loops[plan.position(step.loop)];
  if (loop.mode != step.mode) expect_serial(loop);
  if (step.mode == LoopMode::Parallel && loop.kind != AxisKind::Spatial) {
    refuse("its iterations write the same elements");
  }
  if (step.mode == LoopMode::Vector && loop.kind == AxisKind::Ordered) {
    refuse("its iterations must run in order");
  }
  loop.mode = step.mode;
}

void Plan::run(const Bind& step) {
  const Names indices{"block.x", "block.y", "block.z", "thread.x", "thread.y", "thread.z"};
  using enum LoopMode;
  const std::array modes{Parallel, Parallel, Parallel, ThreadX, ThreadY, ThreadZ};
  if (!contains(indices, step.index)) refuse("the indices are {}", join(indices));
  StagePlan& plan = *find(step.stage);
  Loop& loop = plan.loops[plan.position(step.loop)];
  expect_serial(loop);
  if (loop.kind != AxisKind::Spatial) refuse("its iterations write the same elements");
  if (std::ranges::count(plan.loops, step.index, &Loop::binding) != 0) {
    refuse("another loop is bound to {}", step.index);
  }
  loop.binding = step.index;
  loop.mode = modes.at(index_of(indices, step.index));
}

void Plan::run(const ComputeAt& step) {
  StagePlan& plan = *find(step.stage);
  if (plan.stage.target.buffer->role != Role::Local) refuse("an output is computed whole");
  find(step.consumer)->position(step.loop);
  plan.place = step;
}

void Plan::run(const ComputeRoot& step) { find(step.stage)->place.reset(); }

void Plan::run(const Prefetch& step) const { (*this)[step.stage].position(step.loop); }

std::list<StagePlan>::iterator Plan::find(const Name& stage) {
  const StagePlan* wanted = &(*this)[stage];
  return std::ranges::find_if(stages_, [&](const StagePlan& plan) { return &plan == wanted; });
}

/// Fuses two axes in the stage's definition, and in its storage if that is ours. A consumer with
/// the same fused loop then reads an exact range, where a box around two axes would be too large.
void Plan::merge_axes(StagePlan& plan, size_t first) {
  Stage& stage = plan.stage;
  const Axes pair = part(stage.axes, first, first + 2);
  const Dims shape = extents_of(pair);
  const Axis merged{Symbol::index(pair[0].name(), product(shape)), pair[0].kind};
  const Dims coordinates = unflatten(merged.symbol, shape);
  substitute_in(stage, {{pair[0].symbol, coordinates[0]}, {pair[1].symbol, coordinates[1]}});
  stage.axes[first] = merged;
  stage.axes.erase(stage.axes.begin() + first + 1);

  const Buffer old = stage.target.buffer;
  if (old->role != Role::Local || merged.kind != AxisKind::Spatial) return;
  stage = local_stage(old->name, stage.axes, stage.value, stage.combiner);
  replace_reads(old, [&](Dims index) {
    index[first] = flatten(part(index, first, first + 2), shape);
    index.erase(index.begin() + first + 1);
    return load(stage.target.buffer, index);
  });
}

void Plan::replace_reads(const Buffer& buffer, const std::function<Expr(const Dims&)>& element) {
  for (StagePlan& plan : stages_) kernel::replace_reads(plan.stage, buffer, element);
}

}  // namespace minitvm::schedule
