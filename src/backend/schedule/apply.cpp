// Turns a plan into loop nests. A stage at the root starts a nest of its own. A stage that is
// computed inside another gets its loops inserted at the top of that loop's body, and computes only
// the region that one iteration reads, into a buffer of just that size.
//
// Stages are placed from the last to the first. When a stage's turn comes, every load of it is
// therefore already in the tree, and the region can be inferred from those loads.

#include "backend/schedule/apply.h"

#include <algorithm>

#include "backend/schedule/device/tensor_cores.h"
#include "backend/schedule/device/threads.h"
#include "backend/schedule/nests/prefetch.h"
#include "backend/schedule/nests/stage_loops.h"
#include "backend/schedule/nests/vpmaddubsw.h"
#include "backend/schedule/transforms/table.h"
#include "backend/schedule/transforms/tensorize.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// Gives the statements from the outside in, down to the last loop over `variable`. An earlier loop
/// over it would only set up a reduction's accumulators.
std::vector<Stmt*> path_to(Block& block, const Symbol& variable) {
  for (size_t i = block.size(); i-- > 0;) {
    const auto* loop = block[i].as<For>();
    if (loop != nullptr && loop->variable == variable) return {&block[i]};
    const std::vector<Stmt*> rest = path_to(block[i].body, variable);
    if (!rest.empty()) return joined({&block[i]}, rest);
  }
  return {};
}

std::vector<Access> loads_from(const Block& block, const Buffer& buffer) {
  std::vector<Access> loads = loads_of(block);
  std::erase_if(loads, [&](const Access& access) { return access.buffer != buffer; });
  return loads;
}

SymbolSet indices_in(const Dim& dim) {
  SymbolSet symbols = symbols_of(dim);
  std::erase_if(symbols, std::not_fn(&Symbol::is_index));
  return symbols;
}

/// The span of an index of the form min(i, limit). A register tile that overhangs its stage reads
/// its spare rows in that way, and clamping never widens the span.
std::optional<Span> clamped_span(const Dim& index, const SymbolSet& varying) {
  const Atom* atom = index.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Min) return std::nullopt;
  for (const size_t i : {0, 1}) {
    const Dim& limit = atom->operands[1 - i];
    const auto low = lower_bound(atom->operands[i], varying);
    const auto high = upper_bound(atom->operands[i], varying);
    if (indices_in(limit).empty() && low && high && (*high - *low).as_constant()) {
      return Span{min(*low, limit), *high - *low + 1};
    }
  }
  return std::nullopt;
}

/// The span of one axis that the loads read for given values of the `fixed` variables.
Span span_read(const std::vector<Access>& loads, size_t axis, const SymbolSet& fixed) {
  Span whole{0, loads[0].buffer->shape[axis]};
  std::optional<Dim> first;
  std::optional<Dim> last;
  for (const Access& access : loads) {
    SymbolSet varying = indices_in(access.index[axis]);
    std::erase_if(varying, [&](const Symbol& symbol) { return fixed.contains(symbol); });
    const auto clamped = clamped_span(access.index[axis], varying);
    if (clamped && loads.size() == 1 && !is_at_most(whole.extent, clamped->extent)) return *clamped;
    const auto low = lower_bound(access.index[axis], varying);
    const auto high = upper_bound(access.index[axis], varying);
    if (!low || !high) return whole;
    first = min(first.value_or(*low), *low);
    last = max(last.value_or(*high), *high);
  }
  const Dim exact = *last - *first + 1;
  const auto extent = upper_bound(exact, indices_in(exact));
  if (!extent) return whole;
  // A small constant extent is worth an overhang, since it can be a register tile.
  constexpr int64_t kOverhang = 256;
  const bool is_tile =
      exact.as_constant() && exact.constant_term() - kOverhang <= whole.extent.range().high;
  if (!is_tile && (*extent == whole.extent || !is_at_most(*extent, whole.extent))) return whole;
  return {*first, max(*extent, 0)};
}

class Assembler {
 public:
  explicit Assembler(bool is_on_device) : is_on_device_(is_on_device) {}

  void place_at_root(const StagePlan& plan) {
    const Buffer& target = plan.stage.target.buffer;
    std::vector<Span> region;
    if (target->role == Role::Local) {
      region = map_each(target->shape, [](const Dim& extent) { return Span{0, extent}; });
    }
    nests_.push_back({.name = target->name, .params = {target}});
    nests_.back().body = build(plan, region, target, {}, nests_.size() - 1);
  }

  void place_inside(const StagePlan& plan) {
    const Buffer& target = plan.stage.target.buffer;
    const auto [nest_index, path] = locate(*plan.place);
    Block& body = path.back()->body;
    const std::vector<Access> loads = loads_from(body, target);
    size_t everywhere = 0;
    for (const Nest& nest : nests_) everywhere += loads_from(nest.body, target).size();
    if (loads.size() != everywhere) {
      refuse("{} is also read outside {}", target->name, path.back()->as<For>()->variable.name());
    }
    const auto* next = body.empty() ? nullptr : body[0].as<For>();
    if (path.back()->as<For>()->mode == LoopMode::Vector ||
        (next != nullptr && next->mode == LoopMode::Parallel)) {
      refuse("{} cannot be computed in a vector loop or between parallel ones", target->name);
    }
    if (loads.empty()) return;

    SymbolSet fixed;
    std::vector<Condition> facts;
    for (const Stmt* stmt : path) {
      if (const auto* when = stmt->as<When>()) append(facts, open_parts(when->condition));
      if (const auto* loop = stmt->as<For>()) {
        fixed.insert(loop->variable);
        append(facts, facts_[loop->variable]);
      }
    }
    const auto region = map_each(sequence(0, target->shape.size()),
                                 [&](int64_t axis) { return span_read(loads, axis, fixed); });
    const Buffer storage = make_buffer(target->name, Role::Local, target->dtype,
                                       map_each(region, std::mem_fn(&Span::extent)));
    redirect(body, target, storage, region);
    nests_[nest_index].locals.push_back(storage);
    body = joined(build(plan, region, storage, facts, nest_index), body);
  }

  void prefetch(const LoopRef& loop, const Name& buffer) {
    add_prefetches(*locate(loop).second.back(), buffer);
  }

  Symbol variable(const LoopRef& loop) const { return find(loop).second; }

  std::vector<Nest> finish() {
    // Inner sums go first, since cutting a loop replaces its variable in all that it holds.
    std::ranges::reverse(compensations_);
    for (const auto& [nest_index, sum] : compensations_) {
      Nest& nest = nests_[nest_index];
      append(nest.locals, sum.locals);
      compensate(sum, *path_to(nest.body, sum.outermost).back(),
                 *path_to(nest.body, sum.blocked).back());
    }
    std::ranges::reverse(nests_);
    for (Nest& nest : nests_) {
      while (nest.body.size() == 1 && nest.body[0].as<For>() != nullptr &&
             nest.body[0].as<For>()->mode == LoopMode::Parallel) {
        nest.tasks.push_back(nest.body[0].as<For>()->variable);
        nest.body = Block(std::move(nest.body[0].body));
      }
      for (const Access& access : loads_of(nest.body)) {
        if (contains(nest.locals, access.buffer) || contains(nest.params, access.buffer)) continue;
        nest.params.insert(nest.params.end() - 1, access.buffer);
      }
    }
    return std::move(nests_);
  }

 private:
  Block build(const StagePlan& plan, const std::vector<Span>& region, const Buffer& storage,
              const std::vector<Condition>& facts, size_t nest_index) {
    StageLoops made = make_loops(plan, region, storage, facts, is_on_device_);
    if (made.compensation) compensations_.emplace_back(nest_index, *made.compensation);
    for (const auto& [name, record] : made.loops) {
      loops_.emplace(std::pair(plan.stage.name(), name), std::pair(nest_index, record.variable));
      facts_[record.variable] = record.facts;
    }
    for (const Symbol& size : sizes_of({plan.stage})) {
      if (!contains(nests_[nest_index].sizes, size)) nests_[nest_index].sizes.push_back(size);
    }
    nests_[nest_index].work += flops_of(plan.stage) + product(extents_of(plan.stage.axes));
    return std::move(made.block);
  }

  const std::pair<size_t, Symbol>& find(const LoopRef& ref) const {
    const auto& [stage, loop] = ref;
    const auto found = loops_.find({stage, loop});
    if (found == loops_.end()) refuse("{} has no loop {}", stage, loop);
    return found->second;
  }

  std::pair<size_t, std::vector<Stmt*>> locate(const LoopRef& loop) {
    const auto& [nest_index, variable] = find(loop);
    return {nest_index, path_to(nests_[nest_index].body, variable)};
  }

  static void redirect(Block& block, const Buffer& from, const Buffer& to,
                       const std::vector<Span>& region) {
    const auto rebase = [&](Access access) {
      if (access.buffer != from) return access;
      for (size_t i = 0; i < region.size(); ++i) access.index[i] += -region[i].start;
      return Access{to, access.index};
    };
    for_each_stmt(block, [&](Stmt& stmt) { transform_accesses(stmt, rebase); });
  }

  bool is_on_device_;
  std::vector<Nest> nests_;
  /// Each compensation is paired with the index of its nest.
  std::vector<std::pair<size_t, Compensation>> compensations_;
  /// Maps a stage and a loop to the index of their nest and the loop's variable.
  std::map<std::pair<Name, Name>, std::pair<size_t, Symbol>> loops_;
  std::map<Symbol, std::vector<Condition>> facts_;
};

std::vector<Nest> for_device(Assembler& assembler, const Plan& plan, const Device& device) {
  Symbols tensorized;
  for (const auto& [loop, instruction] : plan.tensorized) {
    if (instruction == kMma.name) tensorized.push_back(assembler.variable(loop));
  }
  return map_each(assembler.finish(),
                  [&](const Nest& nest) { return for_one_thread(nest, device, tensorized); });
}

std::vector<Nest> for_cpu(Assembler& assembler, const Plan& plan) {
  for (const auto& [loop, buffer] : plan.prefetches) assembler.prefetch(loop, buffer);
  std::vector<Nest> nests = assembler.finish();
  const auto asks_for_vpmaddubsw = [](const auto& tensorized) {
    return tensorized.second == instruction_name(Dot::Instruction::Vpmaddubsw);
  };
  if (std::ranges::any_of(plan.tensorized, asks_for_vpmaddubsw)) use_vpmaddubsw(nests);
  return nests;
}

}  // namespace

Applied apply(const Kernel& kernel, const autoschedule::ScheduleConfig& config,
              const Machine& machine) {
  try {
    Plan plan(kernel);
    apply_transforms(plan, config);
    return make_nests(plan, machine);
  } catch (const Illegal& illegal) {
    return Refusal{illegal.what()};
  }
}

Applied make_nests(const Plan& plan, const Machine& machine) {
  try {
    Assembler assembler(machine.device.has_value());
    for (auto stage = plan.stages.rbegin(); stage != plan.stages.rend(); ++stage) {
      if (stage->place) {
        assembler.place_inside(*stage);
      } else {
        assembler.place_at_root(*stage);
      }
    }
    return machine.device ? for_device(assembler, plan, *machine.device) : for_cpu(assembler, plan);
  } catch (const Illegal& illegal) {
    return Refusal{illegal.what()};
  }
}

Buffers prepared_buffers(const std::vector<Nest>& nests) {
  Buffers prepared;
  const auto is_known = [&](const Buffer& buffer) {
    return buffer->role == Role::Constant || contains(prepared, buffer);
  };
  for (const Nest& nest : nests) {
    // A nest without inputs, such as a mask, may be large and is cheap to redo.
    if (!nest.thread && nest.params.back()->role == Role::Local && nest.sizes.empty() &&
        nest.params.size() > 1 &&
        std::all_of(nest.params.begin(), nest.params.end() - 1, is_known)) {
      prepared.push_back(nest.params.back());
    }
  }
  return prepared;
}

}  // namespace minitvm::schedule
