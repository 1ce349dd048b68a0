#include "jobs/train/tuning.h"

#include <cstring>

#include "compile/pipeline/options.h"
#include "jobs/tune/options.h"
#include "jobs/tune/tune.h"
#include "support/base/error.h"
#include "support/base/progress.h"

namespace minitvm::training {

std::string tune_step(const TrainerState& state, const Runner& runner, const NamedTensors& batch,
                      int64_t rows, double seconds) {
  state.runners.synchronize();
  const StateTensors tensors = state_for(runner.kind(), state.tensors, state.sums);
  StepProgram program(state.recipe, runner.kind(), tensors, runner.form());

  // Made-up inputs would not do, since moments must be positive and labels valid.
  tuning::Example example{.donations = program.graph.donations};
  auto input = program.graph.module.inputs.begin();
  for (const auto& [name, tensor] : tensors) example.inputs[input++->name] = tensor;
  for (const std::string& name : state.recipe.arrays) {
    const Tensor& whole = batch.at(name);
    Tensor first(whole.dtype(), joined({rows}, part(whole.shape(), 1)));
    if (first.size() > 0) std::memcpy(first.data(), whole.data(), first.bytes());
    example.inputs[input++->name] = first;
  }
  example.inputs[input->name] = Tensor::of<double>({}, {state.lr});

  auto options = options_from<TuneOptions>(state.runners.options());
  options.budget = seconds;
  options.on_progress = [](const TuneProgress& now) { report_progress("tuning", now.done); };
  const TuneResult result =
      tuning::tune_on(graph_of(std::move(program.graph.module)), example, options);
  if (result.trials == 0)
    return fmt::format("no trials fit in {:g} s, so tuning needs a longer time", seconds);
  if (!result.improved) return fmt::format("{} trials found no faster step", result.trials);
  return fmt::format("{} trials made the step {:.2f} times as fast", result.trials,
                     result.seconds_before / result.seconds_after);
}

}  // namespace minitvm::training
