// Between a ScheduleConfig's transforms and steps.

#include "backend/schedule/steps.h"

#include <algorithm>

#include "backend/schedule/plan.h"

namespace minitvm::schedule {
namespace {

using autoschedule::ScheduleConfig;
using autoschedule::ScheduleTransform;
using kernel::LoopMode;
using Param = autoschedule::ScheduleParam;

Name path(const Name& stage, const Name& loop) { return stage + ":" + loop; }

Param param_for(LoopMode mode) {
  if (mode == LoopMode::Parallel) return Param::parallel();
  return mode == LoopMode::Vector ? Param::vectorize() : Param::unroll();
}

ScheduleConfig::Entry entry_of(const Step& step) {
  using Entry = ScheduleConfig::Entry;
  return std::visit(
      Overloaded{
          [](const Split& s) { return Entry{path(s.stage, s.loop), Param::split(s.factor)}; },
          [](const Fuse& s) { return Entry{path(s.stage, s.outer), Param::fuse(s.inner)}; },
          [](const Reorder& s) {
            return Entry{path(s.stage, s.loops.at(0)), Param::reorder(part(s.loops, 1))};
          },
          [](const Annotate& s) { return Entry{path(s.stage, s.loop), param_for(s.mode)}; },
          [](const Bind& s) { return Entry{path(s.stage, s.loop), Param::bind(s.index)}; },
          [](const CacheRead& s) { return Entry{s.stage, Param::cache_read(s.buffer)}; },
          [](const CacheWrite& s) { return Entry{s.stage, Param::cache_write()}; },
          [](const ComputeAt& s) {
            return Entry{s.stage, Param::compute_at(path(s.consumer, s.loop))};
          },
          [](const ComputeInline& s) { return Entry{s.stage, Param::compute_inline()}; },
          [](const ComputeRoot& s) { return Entry{s.stage, Param::compute_root()}; },
          [](const Pack& s) { return Entry{path(s.stage, s.axis), Param::pack(s.load, s.width)}; },
          [](const Rfactor& s) { return Entry{path(s.stage, s.loop), Param::rfactor(s.width)}; },
          [](const Prefetch& s) { return Entry{path(s.stage, s.loop), Param::prefetch(s.buffer)}; },
          [](const Winograd& s) { return Entry{s.stage, Param::winograd(s.tile)}; },
          [](const Tensorize& s) {
            return Entry{path(s.stage, s.axis), Param::tensorize(s.instruction)};
          },
      },
      step);
}

Names loop_names(const StagePlan& plan) { return map_each(plan.loops, std::mem_fn(&Loop::name)); }

/// The stage and the loop that a path names.
std::pair<Name, Name> resolve(const Plan& plan, const Name& name) {
  if (const size_t colon = name.rfind(':'); colon != Name::npos) {
    return {name.substr(0, colon), name.substr(colon + 1)};
  }
  Names all;
  for (auto stage = plan.stages().rbegin(); stage != plan.stages().rend(); ++stage) {
    if (contains(loop_names(*stage), name)) return {stage->stage.name(), name};
    for (const Loop& loop : stage->loops) all.push_back(path(stage->stage.name(), loop.name));
  }
  refuse("there is no loop {}; there are {}", name, join(all));
}

/// A transform of a stage may name it by one of its loops too.
Name stage_named(const Plan& plan, const Name& name) {
  const auto is_named = [&](const StagePlan& stage) { return stage.stage.name() == name; };
  const auto has_loop = [&](const StagePlan& stage) { return contains(loop_names(stage), name); };
  const bool is_loop = name.find(':') != Name::npos || std::ranges::any_of(plan.stages(), has_loop);
  return is_loop && std::ranges::none_of(plan.stages(), is_named) ? resolve(plan, name).first
                                                                  : name;
}

/// The transform's own loop and those that it names, all of one stage. That is the last which has
/// them all, unless some name says.
std::pair<Name, Names> loops_named(const Plan& plan, const ScheduleConfig::Entry& entry) {
  std::optional<Name> stage;
  const Names loops = map_each(joined({entry.loop}, entry.param.names), [&](const Name& name) {
    if (name.find(':') == Name::npos) return name;
    const auto [owner, loop] = resolve(plan, name);
    if (stage.value_or(owner) != owner) refuse("{} is not a loop of {}", name, *stage);
    stage = owner;
    return loop;
  });
  for (auto next = plan.stages().rbegin(); !stage && next != plan.stages().rend(); ++next) {
    const auto is_own = [&](const Name& loop) { return contains(loop_names(*next), loop); };
    if (std::ranges::all_of(loops, is_own)) stage = next->stage.name();
  }
  return {stage ? *stage : resolve(plan, loops[0]).first, loops};
}

void annotate_part(Plan& plan, const Name& stage, Name loop, int64_t factor, LoopMode mode) {
  if (factor != 0) {
    plan.apply(Split{stage, loop, factor});
    loop = inner(loop);
    if (mode == LoopMode::Vector) {
      Names order = loop_names(plan[stage]);
      std::erase(order, loop);
      plan.apply(Reorder{stage, joined(order, {loop})});
    }
  }
  plan.apply(Annotate{stage, loop, mode});
}

void tile(Plan& plan, const Name& stage, const Names& loops, const Ints& sizes) {
  for (size_t i = 0; i < loops.size(); ++i) plan.apply(Split{stage, loops[i], sizes[i]});
  plan.apply(Reorder{stage, joined(map_each(loops, outer), map_each(loops, inner))});
}

void apply_entry(Plan& plan, const ScheduleConfig::Entry& entry) {
  const Ints& factors = entry.param.factors;
  const Names& names = entry.param.names;
  const auto stage = [&] { return stage_named(plan, entry.loop); };
  const auto at_loop = [&](const std::function<void(const Name&, const Name&)>& transform) {
    std::apply(transform, resolve(plan, entry.loop));
  };
  const auto at_loops = [&](const std::function<void(const Name&, const Names&)>& transform) {
    std::apply(transform, loops_named(plan, entry));
  };
  const auto annotate = [&](LoopMode mode, int64_t factor) {
    at_loop([&](auto& s, auto& loop) { annotate_part(plan, s, loop, factor, mode); });
  };
  switch (entry.param.transform) {
    case ScheduleTransform::Split:
      return at_loop([&](auto& s, auto& loop) { plan.apply(Split{s, loop, factors[0]}); });
    case ScheduleTransform::Fuse:
      return at_loops([&](auto& s, auto& loops) { plan.apply(Fuse{s, loops[0], loops[1]}); });
    case ScheduleTransform::Reorder:
      return at_loops([&](auto& s, auto& loops) { plan.apply(Reorder{s, loops}); });
    case ScheduleTransform::Parallel: return annotate(LoopMode::Parallel, 0);
    case ScheduleTransform::Vectorize: return annotate(LoopMode::Vector, factors[0]);
    case ScheduleTransform::Unroll: return annotate(LoopMode::Unrolled, factors[0]);
    case ScheduleTransform::Tile:
      return at_loops([&](auto& s, auto& loops) { tile(plan, s, loops, factors); });
    case ScheduleTransform::Bind:
      return at_loop([&](auto& s, auto& loop) { plan.apply(Bind{s, loop, names[0]}); });
    case ScheduleTransform::CacheRead: return plan.apply(CacheRead{stage(), names[0]});
    case ScheduleTransform::CacheWrite: return plan.apply(CacheWrite{stage()});
    case ScheduleTransform::ComputeAt: {
      const auto [consumer, loop] = resolve(plan, names[0]);
      return plan.apply(ComputeAt{stage(), consumer, loop});
    }
    case ScheduleTransform::ComputeInline: return plan.apply(ComputeInline{stage()});
    case ScheduleTransform::ComputeRoot: return plan.apply(ComputeRoot{stage()});
    case ScheduleTransform::Rfactor:
      return at_loop([&](auto& s, auto& loop) { plan.apply(Rfactor{s, loop, factors[0]}); });
    case ScheduleTransform::Pack:
      return at_loop([&](auto& s, auto& i) { plan.apply(Pack{s, factors[0], i, factors[1]}); });
    case ScheduleTransform::Prefetch:
      return at_loop([&](auto& s, auto& loop) { plan.apply(Prefetch{s, loop, names[0]}); });
    case ScheduleTransform::Winograd: return plan.apply(Winograd{stage(), factors[0]});
    case ScheduleTransform::Tensorize:
      return at_loop([&](auto& s, auto& loop) { plan.apply(Tensorize{s, loop, names[0]}); });
  }
}

}  // namespace

ScheduleConfig config_of(const Schedule& steps) {
  ScheduleConfig config;
  for (const Step& step : steps) {
    auto [loop, param] = entry_of(step);
    config.add_transform(std::move(loop), std::move(param));
  }
  return config;
}

void Plan::apply(const ScheduleConfig& config) {
  for (const ScheduleConfig::Entry& entry : config.transforms()) apply_entry(*this, entry);
}

}  // namespace minitvm::schedule
