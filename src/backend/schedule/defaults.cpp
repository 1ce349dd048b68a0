#include "backend/schedule/defaults.h"

#include <algorithm>
#include <cstdlib>
#include <deque>

#include "backend/ir/print.h"
#include "backend/schedule/apply.h"
#include "backend/schedule/rules/cpu.h"
#include "backend/schedule/rules/gpu.h"
#include "backend/schedule/rules/online.h"
#include "support/base/error.h"
#include "support/base/handle.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using autoschedule::Choice;
using autoschedule::ScheduleConfig;
using autoschedule::SearchSpace;

/// Runs the rules on every stage, from the last to the first, and says why steps were skipped.
Names run_rules(ScheduleBuilder& builder, bool with_winograd) {
  Names reasons;
  choose_blocks(builder);
  if (builder.machine.device) inline_elementwise(builder);
  // New stages go before their consumer, so this loop meets them too.
  const std::list<StagePlan>& stages = builder.plan().stages;
  for (auto next = stages.end(); next != stages.begin();) {
    const Name name = (--next)->name();
    if (!builder.scheduled.insert(name).second) continue;
    try {
      builder.machine.device ? schedule_on_gpu(builder, name)
                             : schedule_on_cpu(builder, name, with_winograd);
    } catch (const Illegal& illegal) {
      // The rule has asked for something that a skipped step would have made.
      reasons.emplace_back(illegal.what());
    }
  }
  return joined(builder.skipped(), reasons);
}

std::optional<Scheduled> if_legal(const Kernel& kernel, const ScheduleConfig& config,
                                  const Machine& machine) {
  Applied applied = schedule::apply(kernel, config, machine);
  if (applied.index() != 0) return std::nullopt;
  return Scheduled{config, std::get<0>(std::move(applied))};
}

/// Some decisions arise only after another has gone a certain way, so each way is followed once.
std::vector<Decision> all_decisions(const Kernel& kernel, const Machine& machine,
                                    bool with_winograd) {
  std::vector<Decision> all;
  for (std::deque<SearchSpace::Values> paths(1); !paths.empty(); paths.pop_front()) {
    ScheduleBuilder builder(kernel, machine, paths.front());
    run_rules(builder, with_winograd);
    for (const Decision& decision : builder.decisions()) {
      if (std::ranges::count(all, decision.name, &Decision::name) != 0) continue;
      all.push_back(decision);
      for (const int64_t option : decision.options) {
        if (decision.kind == Choice::Kind::Ordered || option == decision.usual) continue;
        paths.emplace_back(paths.front())[decision.name] = option;
      }
    }
  }
  return all;
}

}  // namespace

Scheduled schedule_by_default(const Kernel& kernel, const Machine& machine, bool with_winograd) {
  ScheduleBuilder builder(kernel, machine);
  Names faults = run_rules(builder, with_winograd);
  if (faults.empty()) {
    Applied applied = make_nests(builder.plan(), machine);
    if (applied.index() == 0) return {builder.config(), std::get<0>(std::move(applied))};
    faults = {std::get<Refusal>(applied).reason};
  }
  if (std::getenv("MINITVM_STRICT_SCHEDULES") != nullptr) {
    internal_error("the default schedule is illegal: " + faults[0] + "\n" + print(kernel) +
                   builder.config().text());
  }
  return without_illegal_steps(kernel, builder.config(), machine);
}

Scheduled without_illegal_steps(const Kernel& kernel, const ScheduleConfig& config,
                                const Machine& machine) {
  using enum autoschedule::ScheduleTransform;
  // Some steps prove illegal only once the loops are made. No later step relies on one of these.
  constexpr std::array kOptional{Prefetch, StoreAt, Unroll, Vectorize, ComputeAt, Parallel};
  const auto& steps = config.transforms();
  const auto without = [&](const std::function<bool(size_t)>& is_dropped) {
    ScheduleConfig rest;
    for (size_t i = 0; i < steps.size(); ++i) {
      if (!is_dropped(i)) rest.add_transform(steps[i].loop, steps[i].param);
    }
    return if_legal(kernel, rest, machine);
  };
  std::optional<Scheduled> found = if_legal(kernel, config, machine);
  // Each kind of step is tried in turn: without any one of them, and then without all.
  for (const auto kind : kOptional) {
    const auto is_of_kind = [&](size_t i) { return steps[i].param.transform == kind; };
    for (size_t one = 0; one < steps.size() && !found; ++one) {
      if (is_of_kind(one)) found = without([&](size_t i) { return i == one; });
    }
    if (!found) found = without(is_of_kind);
  }
  if (!found) found = if_legal(kernel, plain_schedule(kernel, machine), machine);
  ensure(found.has_value(), "the plain schedule is illegal");
  return *found;
}

ScheduleConfig plain_schedule(const Kernel& kernel, const Machine& machine) {
  constexpr int64_t kPointsPerTask = 256;
  ScheduleConfig config;
  for (const Stage& stage : kernel.stages) {
    const auto add = [&](const Name& loop, const Param& param) {
      config.add_transform(LoopRef{stage.name(), loop}.path(), param);
    };
    const Names points = names_of(spatial_axes(stage));
    if (points.empty()) continue;
    Names others = names_of(stage.axes);
    std::erase_if(others, [&](const Name& axis) { return contains(points, axis); });
    add(points[0], Param::reorder(joined(part(points, 1), others)));
    for (const Name& next : part(points, 1)) add(points[0], Param::fuse(next));
    add(points[0], Param::split(kPointsPerTask));
    add(outer(points[0]), Param::parallel());
    if (machine.device) add(inner(points[0]), Param::bind("thread.x"));
  }
  return config;
}

SearchSpace derive_space(const Kernel& kernel, const Machine& machine, bool with_winograd) {
  const std::vector<Decision> decisions = all_decisions(kernel, machine, with_winograd);
  std::vector<Choice> choices;
  autoschedule::Point usual;
  for (const Decision& decision : decisions) {
    choices.push_back({decision.name, decision.kind, std::ssize(decision.options)});
    usual.push_back(static_cast<int64_t>(index_of(decision.options, decision.usual)));
  }
  const auto rule = [=](const autoschedule::Point& point) {
    SearchSpace::Values answers;
    for (size_t i = 0; i < decisions.size(); ++i) {
      answers[decisions[i].name] = decisions[i].options[point[i]];
    }
    // An illegal schedule is returned too, and is refused with its reason when it is applied.
    ScheduleBuilder builder(kernel, machine, answers);
    run_rules(builder, with_winograd);
    return builder.config();
  };
  return handle_to<SearchSpace>(choices, map_each(decisions, std::mem_fn(&Decision::options)),
                                usual, rule);
}

}  // namespace minitvm::schedule
