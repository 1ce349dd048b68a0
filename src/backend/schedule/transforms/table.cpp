#include "backend/schedule/transforms/table.h"

#include <algorithm>

#include "backend/schedule/transforms/blockwise.h"
#include "backend/schedule/transforms/transforms.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::schedule {
namespace {

using autoschedule::ScheduleConfig;
using autoschedule::ScheduleTransform;

// ---- Finding what a transform names. Users may leave out a loop's stage.

LoopRef loop_named(const Plan& plan, const Name& name) {
  if (const size_t colon = name.rfind(':'); colon != Name::npos) {
    return {name.substr(0, colon), name.substr(colon + 1)};
  }
  Names all;
  for (auto stage = plan.stages.rbegin(); stage != plan.stages.rend(); ++stage) {
    if (contains(stage->loop_names(), name)) return {stage->name(), name};
    for (const Loop& loop : stage->loops) all.push_back(LoopRef{stage->name(), loop.name}.path());
  }
  refuse("there is no loop {}; there are {}", name, join(all));
}

/// A stage may also be named by one of its loops.
Name stage_named(const Plan& plan, const Name& name) {
  if (std::ranges::count(plan.stages, name, &StagePlan::name) != 0) return name;
  const auto has_loop = [&](const StagePlan& stage) { return contains(stage.loop_names(), name); };
  const bool is_loop = name.find(':') != Name::npos || std::ranges::any_of(plan.stages, has_loop);
  return is_loop ? loop_named(plan, name).stage : name;
}

/// Gives the one stage that some loops belong to, and their bare names. If no name includes a
/// stage, it is the last stage that has all the loops.
std::pair<Name, Names> loops_named(const Plan& plan, const Names& names) {
  std::optional<Name> stage;
  const Names loops = map_each(names, [&](const Name& name) {
    if (name.find(':') == Name::npos) return name;
    const auto [owner, loop] = loop_named(plan, name);
    if (stage.value_or(owner) != owner) refuse("{} is not a loop of {}", name, *stage);
    stage = owner;
    return loop;
  });
  for (auto next = plan.stages.rbegin(); !stage && next != plan.stages.rend(); ++next) {
    const auto is_own = [&](const Name& loop) { return contains(next->loop_names(), loop); };
    if (std::ranges::all_of(loops, is_own)) stage = next->name();
  }
  return {stage ? *stage : loop_named(plan, loops[0]).stage, loops};
}

// ---- The table

/// What a transform applies to.
enum class Subject : uint8_t {
  OneStage,
  OneLoop,
  SomeLoops,  // the entry's loop, and then the parameter's names
};

/// A transform's arguments, once its subject has been found in the plan.
struct Arguments {
  Plan& plan;
  StagePlan& stage;
  const Names& loops;
  const Ints& factors;
  const Names& names;
};

constexpr int kAny = -1;
constexpr int kOnePerLoop = -2;

struct TransformRow {
  ScheduleTransform transform;
  std::string_view name;
  Subject subject;
  /// How many factors and names the transform takes.
  int factors;
  int names;
  void (*run)(const Arguments&);
};

const std::vector<TransformRow>& transform_table() {
  using namespace transforms;
  using enum ScheduleTransform;
  using enum Subject;
  using Args = const Arguments&;
  static const std::vector<TransformRow> table{
      {Split, "split", OneLoop, 1, 0, [](Args a) { split(a.stage, a.loops[0], a.factors[0]); }},
      {Fuse, "fuse", SomeLoops, 0, 1,
       [](Args a) { fuse(a.plan, a.stage, a.loops[0], a.loops[1]); }},
      {Reorder, "reorder", SomeLoops, 0, kAny, [](Args a) { reorder(a.stage, a.loops); }},
      {Parallel, "parallel", OneLoop, 0, 0, [](Args a) { parallel(a.stage, a.loops[0]); }},
      {Vectorize, "vectorize", OneLoop, 1, 0,
       [](Args a) { vectorize(a.stage, a.loops[0], a.factors[0]); }},
      {Unroll, "unroll", OneLoop, 1, 0, [](Args a) { unroll(a.stage, a.loops[0], a.factors[0]); }},
      {Tile, "tile", SomeLoops, kOnePerLoop, kAny,
       [](Args a) { tile(a.stage, a.loops, a.factors); }},
      {Bind, "bind", OneLoop, 0, 1, [](Args a) { bind_to(a.stage, a.loops[0], a.names[0]); }},
      {CacheRead, "cache_read", OneStage, 0, 1,
       [](Args a) { cache_read(a.plan, a.stage, a.names[0]); }},
      {CacheWrite, "cache_write", OneStage, 0, 0, [](Args a) { cache_write(a.plan, a.stage); }},
      {ComputeAt, "compute_at", OneStage, 0, 1,
       [](Args a) { compute_at(a.plan, a.stage, loop_named(a.plan, a.names[0])); }},
      {ComputeInline, "compute_inline", OneStage, 0, 0,
       [](Args a) { compute_inline(a.plan, a.stage); }},
      {ComputeRoot, "compute_root", OneStage, 0, 0, [](Args a) { a.stage.place.reset(); }},
      {Rfactor, "rfactor", OneLoop, 1, 0,
       [](Args a) { rfactor(a.plan, a.stage, a.loops[0], a.factors[0]); }},
      {Pack, "pack", OneLoop, 2, 0,
       [](Args a) { pack(a.plan, a.stage, a.loops[0], a.factors[0], a.factors[1]); }},
      {Prefetch, "prefetch", OneLoop, 0, 1,
       [](Args a) { prefetch(a.plan, a.stage, a.loops[0], a.names[0]); }},
      {Winograd, "winograd", OneStage, 1, 0,
       [](Args a) { winograd(a.plan, a.stage, a.factors[0]); }},
      {Tensorize, "tensorize", OneLoop, 0, 1,
       [](Args a) { tensorize(a.plan, a.stage, a.loops[0], a.names[0]); }},
      {StoreAt, "store_at", OneStage, 0, 1,
       [](Args a) { store_at(a.plan, a.stage, loop_named(a.plan, a.names[0])); }},
      {Blockwise, "blockwise", OneLoop, 1, 0,
       [](Args a) { blockwise(a.plan, a.stage, a.loops[0], a.factors[0]); }},
  };
  return table;
}

const TransformRow& row_of(ScheduleTransform transform) {
  const auto row = std::ranges::find(transform_table(), transform, &TransformRow::transform);
  if (row == transform_table().end()) {
    fail("there is no transform number {}", static_cast<int>(transform));
  }
  return *row;
}

}  // namespace

ScheduleTransform parse_transform(std::string_view name) {
  const auto row = std::ranges::find(transform_table(), name, &TransformRow::name);
  if (row != transform_table().end()) return row->transform;
  const Names names = map_each(transform_table(), [](auto& each) { return Name(each.name); });
  fail("there is no transform '{}'; there are {}{}", name, join(names), suggestion(name, names));
}

void check_arguments(const Name& subject, const Param& param) {
  const TransformRow& row = row_of(param.transform);
  const auto expect = [&](const char* what, int64_t wanted, int64_t given) {
    if (wanted == kAny || wanted == given) return;
    fail("{} of {} takes {} {}{}, not {}", row.name, subject, wanted, what, wanted == 1 ? "" : "s",
         given);
  };
  expect("name", row.names, std::ssize(param.names));
  expect("factor", row.factors == kOnePerLoop ? std::ssize(param.names) + 1 : row.factors,
         std::ssize(param.factors));
}

void apply_transform(Plan& plan, const ScheduleConfig::Entry& entry) {
  const auto& [subject, param] = entry;
  const TransformRow& row = row_of(param.transform);
  const Names others = row.subject == Subject::SomeLoops ? param.names : Names();
  const auto [stage, loops] = row.subject == Subject::OneStage
                                  ? std::pair(stage_named(plan, subject), Names())
                                  : loops_named(plan, joined({subject}, others));
  try {
    row.run({plan, plan[stage], loops, param.factors, param.names});
  } catch (const Illegal& reason) {
    // The message spells out the stage, since it may not be the one that the user had in mind.
    const Name path = loops.empty() ? stage : LoopRef{stage, loops[0]}.path();
    const std::string line = ScheduleConfig().add_transform(path, param).text();
    refuse("{}: {}", line.substr(0, line.find('\n')), reason.what());
  }
  // Some transforms remove the stage.
  const auto left = std::ranges::find(plan.stages, stage, &StagePlan::name);
  if (left != plan.stages.end()) left->is_transformed = true;
}

void apply_transforms(Plan& plan, const ScheduleConfig& config) {
  for (const ScheduleConfig::Entry& entry : config.transforms()) apply_transform(plan, entry);
}

}  // namespace minitvm::schedule

namespace minitvm::autoschedule {

std::string to_string(ScheduleTransform transform) {
  return std::string(schedule::row_of(transform).name);
}

}  // namespace minitvm::autoschedule
