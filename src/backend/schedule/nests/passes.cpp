#include "backend/schedule/nests/passes.h"

#include <array>
#include <ranges>

#include "backend/schedule/device/threads.h"
#include "backend/schedule/nests/matrix_tiles.h"
#include "backend/schedule/nests/prefetch.h"
#include "backend/schedule/nests/saturation.h"
#include "backend/schedule/nests/single_row.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

void insert_prefetches(Assembly& all, const Machine& /*machine*/) {
  for (const auto& [loop, buffer] : all.prefetches) {
    const auto reads = [&](Nest& nest) { return reads_buffer(nest.body, buffer); };
    if (std::ranges::none_of(all.nests, reads)) refuse("nothing reads {}", buffer);
    add_prefetches(*all.find(loop).second, buffer);
  }
}

void compensate_long_sums(Assembly& all, const Machine& /*machine*/) {
  // Inner sums go first, since cutting a loop replaces its variable in all that it holds.
  for (const Compensation& sum : std::views::reverse(all.compensations)) {
    const auto [nest, outermost] = all.find(sum.outermost);
    append(nest->locals, sum.locals);
    compensate(sum, *outermost, *all.find(sum.blocked).second);
  }
}

/// Takes each nest's parallel loops out of its body, since the runtime runs those.
void extract_tasks(Assembly& all, const Machine& /*machine*/) {
  for (Nest& nest : all.nests) {
    while (nest.body.size() == 1 && nest.body[0].as<For>() != nullptr &&
           nest.body[0].as<For>()->mode == LoopMode::Parallel) {
      nest.tasks.push_back(nest.body[0].as<For>()->variable);
      nest.body = Block(std::move(nest.body[0].body));
    }
  }
}

void collect_inputs(Assembly& all, const Machine& /*machine*/) {
  for (Nest& nest : all.nests) {
    for (const auto& [buffer, index] : loads_of(nest.body)) {
      if (!contains(nest.locals, buffer) && !contains(nest.params, buffer)) nest.add_input(buffer);
    }
  }
}

void avoid_saturation(Assembly& all, const Machine& /*machine*/) { make_dots_exact(all.nests); }

void specialize_single_rows(Assembly& all, const Machine& /*machine*/) {
  for (Nest& nest : all.nests) nest.body = with_single_row_version(nest);
}

void use_matrix_instructions(Assembly& all, const Machine& machine) {
  for (Nest& nest : all.nests) pair_rows_of_tiles(nest.body, machine);
}

void distribute_threads(Assembly& all, const Machine& machine) {
  for (Nest& nest : all.nests) nest = for_one_thread(nest, machine, all.tensorized);
}

enum class RunsOn : uint8_t { Both, Cpu, Gpu };

struct LoopPass {
  void (*run)(Assembly&, const Machine&);
  RunsOn runs_on;
};

constexpr std::array kLoopPasses{
    LoopPass{insert_prefetches, RunsOn::Cpu},  //
    LoopPass{compensate_long_sums, RunsOn::Both},  LoopPass{extract_tasks, RunsOn::Both},
    LoopPass{collect_inputs, RunsOn::Both},        LoopPass{avoid_saturation, RunsOn::Cpu},
    LoopPass{specialize_single_rows, RunsOn::Cpu}, LoopPass{use_matrix_instructions, RunsOn::Cpu},
    LoopPass{distribute_threads, RunsOn::Gpu},
};

}  // namespace

std::vector<Nest> run_loop_passes(Assembly assembly, const Machine& machine) {
  const RunsOn other = machine.device ? RunsOn::Cpu : RunsOn::Gpu;
  for (const LoopPass& pass : kLoopPasses) {
    if (pass.runs_on != other) pass.run(assembly, machine);
  }
  return std::move(assembly.nests);
}

}  // namespace minitvm::schedule
