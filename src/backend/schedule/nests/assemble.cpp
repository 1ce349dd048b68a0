// Turns a plan into loop nests. A stage at the root starts a nest of its own. A stage that is
// computed inside another gets its loops inserted at the top of that loop's body, and computes only
// the region that one iteration reads, into a buffer of just that size.
//
// Stages are placed from the last to the first. When a stage's turn comes, every load of it is
// therefore already in the tree, and the region can be inferred from those loads.

#include "backend/schedule/nests/assemble.h"

#include <algorithm>
#include <ranges>

#include "backend/schedule/nests/stage_loops.h"
#include "support/base/error.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using Path = std::vector<Stmt*>;

/// Gives the statements from the outside in, down to the last loop over `variable`. An earlier loop
/// over it would only set up a reduction's accumulators.
Path path_to(Block& block, const Symbol& variable) {
  for (size_t i = block.size(); i-- > 0;) {
    const auto* loop = block[i].as<For>();
    if (loop != nullptr && loop->variable == variable) return {&block[i]};
    const Path rest = path_to(block[i].body, variable);
    if (!rest.empty()) return joined({&block[i]}, rest);
  }
  return {};
}

std::vector<Access> loads_from(const Block& block, const Buffers& buffers) {
  std::vector<Access> loads = loads_of(block);
  std::erase_if(loads, [&](const Access& access) { return !contains(buffers, access.buffer); });
  return loads;
}

/// Sends the block's accesses to the buffers that hold just the region. A register tile has its
/// spare rows too, and a clamped index into it would keep it out of the registers.
void redirect(Block& block, const Buffers& from, const Buffers& to, const Region& region,
              bool is_tile) {
  const auto rebase = [&](Access access) {
    if (!contains(from, access.buffer)) return access;
    for (size_t i = 0; i < region.size(); ++i) {
      const std::optional<Dim> free = unclamped(access.index[i], access.buffer->shape[i] - 1);
      if (is_tile && free && always(in_range(*free - region[i].start, region[i].extent))) {
        access.index[i] = *free;
      }
      access.index[i] = region[i].place_of(access.index[i] - region[i].start);
    }
    return Access{to[index_of(from, access.buffer)], access.index};
  };
  for_each_stmt(block, [&](Stmt& stmt) { transform_accesses(stmt, rebase); });
}

class Assembler {
 public:
  explicit Assembler(const Machine& machine) : is_on_device_(machine.device.has_value()) {}

  void place(const StagePlan& plan) { plan.place ? place_inside(plan) : place_at_root(plan); }

  /// The region of a stage that has a place, or nothing if the stage is never read.
  std::optional<Region> region_of(const StagePlan& plan) {
    const Path path = path_to_place(plan);
    const std::vector<Access> loads = loads_from(path.back()->body, plan.stage.outputs());
    size_t everywhere = 0;
    for (const Nest& nest : all_.nests)
      everywhere += loads_from(nest.body, plan.stage.outputs()).size();
    const Symbol& variable = find(*plan.place).second;
    if (loads.size() != everywhere)
      refuse("{} is also read outside {}", plan.name(), variable.name());
    if (loads.empty()) return std::nullopt;

    SymbolSet fixed;
    for (const Stmt* stmt : path) {
      if (const auto* loop = stmt->as<For>()) fixed.insert(loop->variable);
    }
    Region region = region_read(loads, fixed, facts_along(path));
    if (!plan.store_place || find(*plan.store_place).second == variable) return region;
    if (!fixed.contains(find(*plan.store_place).second) ||
        path.back()->as<For>()->mode != LoopMode::Serial) {
      refuse("{} must be stored outside a serial loop in which it is computed", plan.name());
    }
    return as_line_buffer(region, variable);
  }

  Assembly finish(const Plan& plan) {
    for (const auto& [loop, buffer] : plan.prefetches) {
      all_.prefetches.emplace_back(find(loop).second, buffer);
    }
    for (const auto& [loop, instruction] : plan.tensorized) {
      all_.tensorized.emplace(find(loop).second, instruction);
    }
    std::ranges::reverse(all_.nests);
    return std::move(all_);
  }

 private:
  void place_at_root(const StagePlan& plan) {
    const Buffers outputs = plan.stage.outputs();
    Region region;
    if (outputs[0]->role == Role::Local) {
      region = map_each(outputs[0]->shape, [](const Dim& extent) { return Span{0, extent}; });
    }
    all_.nests.push_back({.name = plan.name(), .params = outputs, .output_count = outputs.size()});
    all_.nests.back().body = build(plan, region, outputs, {}, all_.nests.size() - 1);
  }

  void place_inside(const StagePlan& plan) {
    const std::optional<Region> region = region_of(plan);
    if (!region) return;
    const Path path = path_to_place(plan);
    const Buffers storage = map_each(plan.stage.outputs(), [&](const Buffer& whole) {
      return make_buffer(whole->name, Role::Local, whole->dtype,
                         map_each(*region, std::mem_fn(&Span::stored_extent)));
    });
    Block& body = path.back()->body;
    redirect(body, plan.stage.outputs(), storage, *region, plan.stage.value->as<Dot>() != nullptr);
    const size_t nest_index = find(*plan.place).first;
    append(all_.nests[nest_index].locals, storage);
    body = joined(build(plan, *region, storage, facts_along(path), nest_index), body);
  }

  std::vector<Condition> facts_along(const Path& path) {
    std::vector<Condition> facts;
    for (const Stmt* stmt : path) {
      if (const auto* when = stmt->as<When>()) append(facts, open_parts(when->condition));
      if (const auto* loop = stmt->as<For>()) append(facts, facts_[loop->variable]);
    }
    return facts;
  }

  /// Gives the statements down to the one at the top of whose body the stage goes.
  Path path_to_place(const StagePlan& plan) {
    const auto& [nest_index, variable] = find(*plan.place);
    Path path = path_to(all_.nests[nest_index].body, variable);
    Block& body = path.back()->body;
    const auto* next = body.empty() ? nullptr : body[0].as<For>();
    if (path.back()->as<For>()->mode == LoopMode::Vector ||
        (next != nullptr && next->mode == LoopMode::Parallel)) {
      refuse("{} cannot be computed in a vector loop or between parallel ones", plan.name());
    }
    // An iteration that a domain skips needs no producers, unless they fill a line buffer.
    if (skipping_.contains(variable) && !plan.store_place && body.size() == 1) {
      path.push_back(body.data());
    }
    return path;
  }

  Block build(const StagePlan& plan, const Region& region, const Buffers& storage,
              const std::vector<Condition>& facts, size_t nest_index) {
    StageLoops made = make_loops(plan, region, storage, facts, is_on_device_);
    if (made.compensation) all_.compensations.push_back(*made.compensation);
    for (const auto& [name, record] : made.loops) {
      loops_.emplace(std::pair(plan.name(), name), std::pair(nest_index, record.variable));
      facts_[record.variable] = record.facts;
      if (record.skips_iterations) skipping_.insert(record.variable);
    }
    Nest& nest = all_.nests[nest_index];
    for (const Symbol& size : sizes_of({plan.stage})) {
      if (!contains(nest.sizes, size)) nest.sizes.push_back(size);
    }
    nest.work += flops_of(plan.stage) + product(extents_of(plan.stage.axes));
    return std::move(made.block);
  }

  /// Gives the index of the loop's nest, and the loop's variable.
  const std::pair<size_t, Symbol>& find(const LoopRef& ref) const {
    const auto found = loops_.find({ref.stage, ref.loop});
    if (found == loops_.end()) refuse("{} has no loop {}", ref.stage, ref.loop);
    return found->second;
  }

  bool is_on_device_;
  Assembly all_;
  std::map<std::pair<Name, Name>, std::pair<size_t, Symbol>> loops_;
  std::map<Symbol, std::vector<Condition>> facts_;
  /// The loops whose whole body lies under a test of a domain.
  SymbolSet skipping_;
};

}  // namespace

std::pair<Nest*, Stmt*> Assembly::find(const Symbol& loop) {
  for (Nest& nest : nests) {
    if (const Path path = path_to(nest.body, loop); !path.empty()) return {&nest, path.back()};
  }
  internal_error("a loop has been lost");
}

Assembly assemble(const Plan& plan, const Machine& machine) {
  Assembler assembler(machine);
  for (const StagePlan& stage : std::views::reverse(plan.stages)) assembler.place(stage);
  return assembler.finish(plan);
}

Dims extents_at_a_time(const Plan& plan, const Name& stage, const Machine& machine) {
  const StagePlan& own = plan[stage];
  if (!own.place) return own.stage.target.buffer->shape;
  Names downstream = plan.consumers(stage);
  for (const StagePlan& other : plan.stages) {
    if (contains(downstream, other.name())) append(downstream, plan.consumers(other.name()));
  }
  Assembler assembler(machine);
  for (const StagePlan& other : std::views::reverse(plan.stages)) {
    if (contains(downstream, other.name())) assembler.place(other);
  }
  const std::optional<Region> region = assembler.region_of(own);
  return region ? map_each(*region, std::mem_fn(&Span::stored_extent))
                : own.stage.target.buffer->shape;
}

}  // namespace minitvm::schedule
