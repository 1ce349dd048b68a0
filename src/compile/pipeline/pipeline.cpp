#include "compile/pipeline/pipeline.h"

#include <minitvm/target.h>

#include <functional>

#include "compile/library/compiled_model.h"
#include "graph/ir/debugging.h"
#include "graph/ir/verify.h"
#include "graph/nn/quantize.h"
#include "support/base/error.h"
#include "support/base/machine.h"
#include "support/base/progress.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/prints.h"
#include "transform/scalarize/scalarize.h"

namespace minitvm {
namespace {

/// Runs a program here and now, whatever the model's own target is.
std::vector<Tensor> run_once(const host::Program& program, const Tensor& weights,
                             const std::vector<Tensor>& inputs) {
  const auto library = Library::in_memory(codegen::compile(program, weights, machine_of(Target())));
  return Context(library, 0).run(inputs);
}

Tensor pack_weights(const lower::WeightPlan& plan) {
  Tensor blob(DataType::UInt8, {plan.bytes});
  if (plan.bytes == 0) return blob;
  std::vector<Tensor> inputs{blob};
  for (Tensor constant : plan.constants) {
    // `plan` keeps the elements alive.
    inputs.emplace_back(DataType::UInt8, Shape{constant.bytes()},
                        std::shared_ptr<void>(std::shared_ptr<void>(), constant.data()));
  }
  run_once(plan.program, {}, inputs);
  return blob;
}

ir::Module fold_constants(const ir::Module& module) {
  return optimize::fold_constants(module, [](const ir::Module& part, const auto& inputs) {
    const lower::Lowered lowered = lower::lower(part, machine_of(Target()));
    return run_once(lowered.program, pack_weights(lowered.weights), inputs);
  });
}

/// A GPU runs the definitions of all routines but the one that gives the seed.
ir::Module inline_all_but_routines(const ir::Module& module, const Machine& machine) {
  return optimize::inline_calls_keeping(module, [&](const ir::Node& node) {
    return machine.device ? is_tagged(node, ir::kSeed) : is_routine(node);
  });
}

struct Pass {
  const char* name;
  std::function<ir::Module(const ir::Module&)> run;
  /// If this is given, the pass changes nothing in a module without such a node, and is skipped.
  bool (*concerns)(const ir::Node&) = nullptr;

  bool is_needed_by(const ir::Module& module) const {
    const auto has_work = [&](const ir::Function& one) { return any_node(one.body, concerns); };
    return concerns == nullptr || std::ranges::any_of(module.functions, has_work);
  }
};

bool is_barrier(const ir::Node& node) { return is_tagged(node, ir::kBarrier); }
bool is_conv(const ir::Node& node) { return node.is<ir::Conv>(); }
bool is_reduce(const ir::Node& node) { return node.is<ir::Reduce>(); }
bool is_power(const ir::Node& node) { return node.op == ir::Op(ir::Map{ScalarOp::Pow}); }

std::vector<Pass> passes_for(const Machine& machine) {
  const auto for_machine = [&](auto pass) {
    return [pass, &machine](const ir::Module& module) { return pass(module, machine); };
  };
  return {
      {"remove_silent_prints", optimize::remove_silent_prints, ir::is_print},
      {"insert_overflow_checks", optimize::insert_overflow_checks},
      {"round_attention_weights", optimize::round_attention_weights, optimize::is_attention},
      {"inline_calls", for_machine(inline_all_but_routines)},
      {"round_softmax_to_bytes", optimize::round_softmax_to_bytes, nn::is_quantization},
      {"use_integers", for_machine(optimize::use_integers)},
      {"flatten_tuples", optimize::flatten_tuples},
      {"split_into_phases", optimize::split_into_phases, optimize::has_phases},
      {"choose_layout", optimize::choose_layout, is_conv},
      {"simplify", optimize::simplify},
      {"place_widening", for_machine(optimize::place_widening)},
      {"expand_powers", optimize::expand_powers, is_power},
      {"fold_constants", fold_constants},
      {"simplify", optimize::simplify},  // branches and sizes that are now known
      {"fold_scales", optimize::fold_scales},
      {"scale_after_products", optimize::scale_after_products, optimize::is_batch_of_products},
      {"place_widening", for_machine(optimize::place_widening), optimize::is_batch_of_products},
      {"share_tied_weights", for_machine(optimize::share_tied_weights), optimize::is_lookup},
      {"round_early", optimize::round_early, optimize::may_round_early},
      {"simplify", optimize::simplify, optimize::is_integer_product},
      {"fold_integer_epilogues", optimize::fold_integer_epilogues, optimize::is_integer_product},
      {"fold_constants", fold_constants},
      {"simplify", optimize::simplify},
      {"remove_barriers", optimize::remove_barriers, is_barrier},
      {"fuse_attention_gradients", for_machine(optimize::fuse_attention_gradients),
       optimize::is_batch_of_products},
      {"use_online_reductions", optimize::use_online_reductions, is_reduce},
      {"use_scalars", for_machine(scalarize::use_scalars)},
  };
}

}  // namespace

ir::Module optimized(ir::Module module, const Machine& machine) {
  if (machine.device && !ir::Printing(module).functions().empty()) {
    fail("a model that prints cannot run on a GPU: compile it for a CPU, or remove the print");
  }
  const std::vector<Pass> passes = passes_for(machine);
  for (const Pass& pass : passes) {
    report_progress("optimizing", double(&pass - passes.data()) / double(passes.size()));
    if (!pass.is_needed_by(module)) continue;
    module = optimize::remove_dead_code(pass.run(module));
    try {
      ir::verify(module);
    } catch (const Error& error) {
      internal_error(fmt::format("after {}: {}", pass.name, error.what()));
    }
  }
  return module;
}

codegen::ObjectCode build_code(const lower::Lowered& lowered, const Machine& machine) {
  report_progress("packing weights", 0);
  const Tensor weights = pack_weights(lowered.weights);
  report_progress("generating code", 0);
  return codegen::compile(lowered.program, weights, machine);
}

Executable build_uncached(const lower::Lowered& lowered, const Machine& machine, int threads) {
  return handle_to<Executable>(std::make_shared<CompiledModel>(
      Library::in_memory(build_code(lowered, machine)),
      ModelInterface{lowered.program.inputs, lowered.program.outputs}, threads));
}

}  // namespace minitvm
