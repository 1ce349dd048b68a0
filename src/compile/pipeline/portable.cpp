#include "compile/pipeline/portable.h"

#include <deque>

#include "backend/ir/instructions.h"
#include "compile/pipeline/pipeline.h"
#include "graph/ir/markers.h"
#include "support/base/progress.h"
#include "transform/optimize/passes.h"

namespace minitvm {
namespace {

using Purpose = ProcessorLevel::Purpose;

bool has_node(const ir::Module& module, const auto& is_wanted) {
  return std::ranges::any_of(module.functions, [&](const ir::Function& function) {
    return any_node(function.body, [&](const ir::Node& node) { return is_wanted(function, node); });
  });
}

bool is_plain_integer_product(const ir::Function& /*function*/, const ir::Node& node) {
  return optimize::is_integer_product(node);
}

bool is_block_product(const ir::Function& /*function*/, const ir::Node& node) {
  return is_tagged(node, ir::kBlockProduct);
}

bool is_bfloat16_product(const ir::Function& function, const ir::Node& node) {
  return node.is<ir::Contract, ir::Conv>() &&
         function.type(node.operands[0]).dtype == DataType::BFloat16;
}

bool can_run(const Machine& machine, const ProcessorLevel& level) {
  return std::ranges::all_of(level.machine.features,
                             [&](const std::string& feature) { return machine.has(feature); });
}

/// Gives the level the processor's name and caches, so that it gets the kernels and schedules that
/// a library for that processor alone would have.
void tune_for(ProcessorLevel& level, Machine processor) {
  processor.features = level.machine.features;
  level.machine = std::move(processor);
}

}  // namespace

codegen::ObjectCode build_variants(const ir::Module& module, const Target& target,
                                   const LowerVariant& lower) {
  std::vector<ProcessorLevel> levels = state_of(target).levels;
  ir::Module latest = optimized(module, levels[0].machine);
  const std::string first_name = levels[0].name;
  const bool has_blocks = has_node(latest, is_block_product);
  const bool has_integers = has_blocks || has_node(latest, is_plain_integer_product);
  const bool has_bfloat16 = has_node(latest, is_bfloat16_product);
  std::erase_if(levels, [&](const ProcessorLevel& level) {
    return (level.purpose == Purpose::Integers && !has_integers) ||
           (level.purpose == Purpose::BFloat16 && !has_bfloat16);
  });
  const auto own = std::ranges::find_if(levels, std::bind_front(can_run, machine_of(target)));
  if (own != levels.end()) tune_for(*own, machine_of(target));
  // A lone variant can have its weights stored ready.
  if (const Machine& only = levels[0].machine; levels.size() == 1) {
    return build_code(lower(latest, only, true, nullptr), only);
  }

  lower::SharedConstants shared;
  std::deque<lower::Lowered> all;
  std::vector<codegen::Variant> variants;
  for (const ProcessorLevel& level : levels) {
    // The passes ask a machine only about its instructions for two kinds of product. One that has
    // none for bytes would get weights in blocks in another layout, and so a copy of its own. It
    // runs the portable definition of the last level's instruction instead.
    const bool multiplies_bytes =
        kernel::speedup_for({DataType::Int8, DataType::Int8}, level.machine) > 1;
    const bool needs_own = has_blocks ? multiplies_bytes : has_bfloat16;
    if (needs_own && level.name != first_name) latest = optimized(module, level.machine);
    const lower::Lowered& lowered =
        all.emplace_back(lower(latest, level.machine, &level == std::to_address(own), &shared));
    const lower::WeightPlan& plan = lowered.weights;
    variants.push_back({level.name, &level.machine, &lowered.program,
                        plan.bytes > 0 ? &plan.program : nullptr, plan.bytes});
  }
  report_progress("generating code", 0);
  return codegen::backend().compile(variants, shared.blob());
}

}  // namespace minitvm
