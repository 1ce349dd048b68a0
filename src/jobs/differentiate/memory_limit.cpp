// Gradient checkpointing under a memory limit. A cheap estimate proposes where to cut the model,
// and each proposal is compiled as far as its memory plan to see whether it really fits.

#include "jobs/differentiate/memory_limit.h"

#include <array>
#include <cmath>
#include <map>

#include "compile/pipeline/pipeline.h"
#include "support/base/error.h"
#include "transform/autodiff/segments.h"
#include "transform/optimize/passes.h"

namespace minitvm::autodiff {
namespace {

/// The estimate is asked about budgets that rise geometrically, in this many levels, from its own
/// minimum to the memory with no cuts. The levels do not depend on the limit, so a user who passes
/// the minimum that an error states gets a plan.
constexpr int kLevels = 32;
/// The estimate's minimum is only near the true one, so several low levels are tried.
constexpr std::array kLowLevels{0, 1, 2, 3, 5, 8};

[[noreturn]] void refuse(std::string_view reason) {
  fail("a memory limit cannot be kept, as the model {}", reason);
}

/// The bytes that are allocated outside the arena, such as the target of a scatter, counted as if
/// none were freed.
int64_t heap_bytes(const host::Code& code, bool repeats) {
  int64_t total = 0;
  const auto add = [&](const Dim& bytes) {
    if (repeats) refuse("has a loop, whose memory is taken step by step at run time");
    if (!bytes.as_constant()) refuse("has a tensor whose size depends on the data");
    total += bytes.constant_term();
  };
  for (const host::Instruction& instruction : code) {
    std::visit(
        Overloaded{
            [&](const host::Allocate& allocate) { add(allocate.bytes); },
            [&](const host::MakeUnique& copy) { add(copy.bytes); },
            [](const host::MakePack&) {
              refuse("makes records at run time, as loops and branches may");
            },
            [](const host::Call&) {
              refuse("calls a function that is not inlined, whose memory is taken at run time");
            },
            [](const auto&) {},
        },
        instruction.kind);
    const bool is_loop = std::holds_alternative<host::Loop>(instruction.kind);
    for (const host::Code& body : instruction.bodies) total += heap_bytes(body, repeats || is_loop);
  }
  return total;
}

int64_t planned_bytes(const ir::Module& module, const std::set<std::string>& kept,
                      const Machine& machine, const lower::Donations& donations) {
  const host::Program program =
      lower::lower(optimized(optimize::specialize(module, {.kept = kept}), machine), machine, {},
                   donations)
          .program;
  return program.workspace_bytes + heap_bytes(program.functions[0].body, false);
}

/// The larger of two amounts: that with the weights at their defaults, and that with all
/// overridable weights passed in.
int64_t bytes_of_a_run(const ir::Module& module, const Machine& machine,
                       const lower::Donations& donations) {
  std::set<std::string> passed;
  for (const ir::Input& input : module.inputs) {
    if (input.weight && input.overridable) passed.insert(input.name);
  }
  const int64_t bytes = planned_bytes(module, {}, machine, donations);
  return passed.empty() ? bytes
                        : std::max(bytes, planned_bytes(module, passed, machine, donations));
}

}  // namespace

ir::Module within_memory(const ir::Module& module, const Derivative& derivative, int64_t limit,
                         const Machine& machine, const lower::Donations& donations) {
  if (limit < 0) fail("a memory limit cannot be {} bytes", limit);
  ir::Module plain = derivative(module);
  if (const Symbols& sizes = plain.entry().body.binds; !sizes.empty()) {
    fail("a memory limit needs every size fixed: give the inputs' shapes, or a value for '{}'",
         join(map_each(sizes, std::mem_fn(&Symbol::name)), "', '"));
  }
  const int64_t most = bytes_of_a_run(plain, machine, donations);
  if (most <= limit) return plain;

  const SegmentModel model(module.entry(), most);
  const double lowest = std::max(model.least_budget(), 1.0);
  const auto cuts_at = [&](int level) {
    const double ratio = std::pow(static_cast<double>(most) / lowest, double(level) / kLevels);
    return model.cuts_within(lowest * ratio).value_or(Cuts());
  };
  const auto derived = [&](const Cuts& cuts) {
    ir::Module cut = module;
    cut.functions[0] = with_checkpoints(module.entry(), cuts);
    return derivative(cut);
  };
  std::map<Cuts, int64_t> bytes_by_cuts{{Cuts(), most}};
  const auto fits = [&](int level) {
    const auto [entry, is_new] = bytes_by_cuts.try_emplace(cuts_at(level));
    if (is_new) entry->second = bytes_of_a_run(derived(entry->first), machine, donations);
    return entry->second <= limit;
  };

  const auto* first = std::ranges::find_if(kLowLevels, fits);
  if (first == kLowLevels.end()) {
    int64_t least = most;
    for (const auto& [cuts, bytes] : bytes_by_cuts) least = std::min(least, bytes);
    fail(
        "a limit of {} bytes is too low: the least possible is {} bytes, and {} need no checkpoint",
        limit, least, most);
  }
  // A higher level recomputes less.
  int low = *first;
  for (int high = kLevels; high - low > 1;) {
    const int middle = (low + high) / 2;
    (fits(middle) ? low : high) = middle;
  }
  return derived(cuts_at(low));
}

}  // namespace minitvm::autodiff
