#include "compile/pipeline/portable.h"

#include <deque>
#include <set>

#include "compile/pipeline/pipeline.h"
#include "graph/ir/markers.h"
#include "support/base/progress.h"
#include "transform/optimize/passes.h"

namespace minitvm {
namespace {

using Purpose = ProcessorLevel::Purpose;

/// Finds the kinds of product, in an optimized module, that only some processors have instructions
/// for.
std::set<Purpose> narrow_products_in(const ir::Module& module) {
  std::set<Purpose> found;
  for (const ir::Function& function : module.functions) {
    for_each_node(function.body, [&](const ir::Node& node) {
      if (optimize::is_integer_product(node) || is_tagged(node, ir::kBlockProduct)) {
        found.insert(Purpose::Integers);
      } else if (node.is<ir::Contract, ir::Conv>() &&
                 function.type(node.operands[0]).dtype == DataType::BFloat16) {
        found.insert(Purpose::BFloat16);
      }
    });
  }
  return found;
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
  const ir::Module for_fastest = optimized(module, levels[0].machine);
  const std::set<Purpose> narrow = narrow_products_in(for_fastest);
  std::erase_if(levels, [&](const ProcessorLevel& level) {
    return level.purpose != Purpose::Everything && !narrow.contains(level.purpose);
  });
  const auto own = std::ranges::find_if(levels, std::bind_front(can_run, machine_of(target)));
  if (own != levels.end()) tune_for(*own, machine_of(target));
  // A lone variant can have its weights stored ready.
  if (const Machine& only = levels[0].machine; levels.size() == 1) {
    return build_code(lower(for_fastest, only, true, nullptr), only);
  }

  lower::SharedConstants shared;
  std::deque<lower::Lowered> all;
  std::vector<codegen::Variant> variants;
  for (const ProcessorLevel& level : levels) {
    // The passes ask a machine only which narrow products it has instructions for.
    const lower::Lowered& lowered =
        all.emplace_back(lower(narrow.empty() ? for_fastest : optimized(module, level.machine),
                               level.machine, &level == std::to_address(own), &shared));
    const lower::WeightPlan& plan = lowered.weights;
    variants.push_back({level.name, &level.machine, &lowered.program,
                        plan.bytes > 0 ? &plan.program : nullptr, plan.bytes});
  }
  report_progress("generating code", 0);
  return codegen::backend().compile(variants, shared.blob());
}

}  // namespace minitvm
