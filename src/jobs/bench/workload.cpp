#include "jobs/bench/workload.h"

#include "compile/library/language_model.h"
#include "compile/library/sample_inputs.h"
#include "compile/library/stream.h"
#include "support/base/containers.h"
#include "support/base/stopwatch.h"

namespace minitvm::jobs {
namespace {

Workload plain_runs(const Executable& executable, const BenchOptions& options) {
  CompileOptions sizes = state_of(executable).deferred_options();
  sizes.shapes.insert(options.shapes.begin(), options.shapes.end());
  sizes.dims.insert(options.dims.begin(), options.dims.end());
  const NamedTensors inputs =
      with_sample_inputs(options.inputs, executable.inputs(), sizes.shapes, sizes.dims);
  return {.input_shapes = shapes_of(inputs),
          .run = [=] { executable.run(inputs); },
          .profile = [=] { return executable.profile(inputs); }};
}

Workload stream_steps(const Executable& executable, const BenchOptions& options) {
  // State that grows would otherwise make the figure depend on how long the timing goes on.
  constexpr int64_t kStepsBetweenResets = 64;
  Stream stream = executable.stream();
  const NamedTensors inputs =
      with_sample_inputs(options.inputs, stream.inputs(), options.shapes, options.dims);
  const auto profile = [=] {
    return profile_of(compiled_model_of(executable).library(),
                      [&](mt_site_profile* costs) { state_of(stream).run(inputs, costs); });
  };
  return {.input_shapes = shapes_of(inputs),
          .prepare =
              [stream, steps = int64_t{0}]() mutable {
                if (++steps % kStepsBetweenResets == 0) stream.reset();
              },
          .run = [=]() mutable { stream.run(inputs); },
          .profile = profile};
}

Workload decoding_steps(const Executable& executable, const BenchOptions& options) {
  LanguageModel model(executable);
  if (!options.inputs.empty())
    fail("a language model is timed on tokens of its own, and takes no inputs");
  const int64_t length = options.prompt.value_or(std::min<int64_t>(64, model.max_length() - 1));
  const Ints prompt = map_each(sequence(0, std::min(length, model.max_length()) + 1),
                               [&](int64_t i) { return i % model.vocabulary_size(); });
  const auto tokens = std::span(prompt).first(prompt.size() - 1);
  // The first pass touches the weights and the cache, and proves that the step fits.
  model.feed(prompt, 0);
  model.reset();
  const Stopwatch clock;
  if (!tokens.empty()) model.feed(tokens, 0);
  const double seconds = clock.seconds();

  const auto step = [model]() mutable { model.feed(Ints{0}, 0); };
  const auto profile = [=]() mutable {
    const Library& library = compiled_model_of(executable).library();
    return profile_of(library, [&](mt_site_profile* costs) {
      library.api().profile(state_of(model).context.get(), costs);
      auto own = step;
      own();
      library.api().profile(state_of(model).context.get(), nullptr);
    });
  };
  return {{{"prompt", {length}}}, [=]() mutable { model.rewind(length); }, step, profile, seconds};
}

}  // namespace

Workload workload_of(const Executable& executable, const BenchOptions& options) {
  const ModelInterface& interface = state_of(executable).interface();
  if (interface.decoder) return decoding_steps(executable, options);
  if (options.prompt) fail("a prompt is for a language model");
  const bool has_state = !interface.state.empty() || !interface.resized.empty();
  // A caller who gives some of the state wants plain runs that start from it.
  const bool gives_state = std::ranges::any_of(interface.state, [&](int64_t input) {
    return options.inputs.contains(interface.inputs[input].name);
  });
  return has_state && !gives_state ? stream_steps(executable, options)
                                   : plain_runs(executable, options);
}

}  // namespace minitvm::jobs
