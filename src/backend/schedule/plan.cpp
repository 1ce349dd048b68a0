#include "backend/schedule/plan.h"

#include <algorithm>

#include "backend/schedule/analysis.h"

namespace minitvm::schedule {

using namespace kernel;

StagePlan::StagePlan(Stage definition)
    : stage(std::move(definition)),
      loops(map_each(stage.axes, [](const Axis& axis) { return Loop{axis.name(), axis.kind}; })) {}

Names StagePlan::loop_names() const { return map_each(loops, std::mem_fn(&Loop::name)); }

size_t StagePlan::position(const Name& loop) const {
  const auto found = std::ranges::find(loops, loop, &Loop::name);
  if (found == loops.end()) refuse("{} has no loop {}", name(), loop);
  return found - loops.begin();
}

size_t StagePlan::axis_position(const Name& axis) const {
  const size_t position = index_of(names_of(stage.axes), axis);
  if (position == stage.axes.size()) refuse("{} has no axis {}", name(), axis);
  return position;
}

Plan::Plan(const Kernel& kernel) : stages(kernel.stages.begin(), kernel.stages.end()) {}

const StagePlan& Plan::operator[](const Name& stage) const {
  const auto found = std::ranges::find_if(stages, [&](const StagePlan& plan) {
    const auto is_named = [&](const Result& other) { return other.target.buffer->name == stage; };
    return plan.name() == stage || std::ranges::any_of(plan.stage.others, is_named);
  });
  if (found == stages.end()) refuse("there is no stage {}", stage);
  return *found;
}

StagePlan& Plan::operator[](const Name& stage) {
  return const_cast<StagePlan&>(std::as_const(*this)[stage]);
}

Names Plan::consumers(const Name& stage) const {
  const Buffers outputs = (*this)[stage].stage.outputs();
  const auto reads = [&](const Access& access) { return contains(outputs, access.buffer); };
  Names names;
  for (const StagePlan& plan : stages) {
    if (std::ranges::any_of(loads_of(plan.stage), reads)) names.push_back(plan.name());
  }
  return names;
}

bool Plan::is_constant(const Buffer& buffer) const {
  if (buffer->role != Role::Local) return buffer->role == Role::Constant;
  const Stage& stage = (*this)[buffer->name].stage;
  const std::vector<Access> loads = loads_of(stage);
  return !loads.empty() && stage.others.empty() &&
         std::ranges::all_of(loads, [&](const Access& at) { return is_constant(at.buffer); }) &&
         sizes_of({stage}).empty();
}

StagePlan& Plan::add_producer(const StagePlan& consumer, Stage producer) {
  for (const StagePlan& plan : stages) {
    for (const Access& access : joined(loads_of(plan.stage), {plan.stage.target})) {
      if (access.buffer->name == producer.name()) refuse("{} exists already", producer.name());
    }
  }
  const auto at = std::ranges::find(stages, consumer.name(), &StagePlan::name);
  StagePlan& added = *stages.emplace(at, std::move(producer));
  expect_distinct_names(added);
  return added;
}

void Plan::replace_reads(const Buffer& buffer, const std::function<Expr(const Dims&)>& element) {
  for (StagePlan& plan : stages) kernel::replace_reads(plan.stage, buffer, element);
}

void expect_distinct_names(const StagePlan& plan) {
  for (const Loop& loop : plan.loops) {
    if (std::ranges::count(plan.loops, loop.name, &Loop::name) > 1 ||
        std::ranges::count(plan.stage.axes, loop.name, &Axis::name) > 1) {
      refuse("{} exists already", loop.name);
    }
  }
}

}  // namespace minitvm::schedule
