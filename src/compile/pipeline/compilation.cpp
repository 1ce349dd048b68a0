#include "compile/pipeline/compilation.h"

#include <iostream>
#include <mutex>

#include "backend/codegen/codegen.h"
#include "backend/schedule/transforms/winograd.h"
#include "compile/library/cache.h"
#include "compile/pipeline/options.h"
#include "compile/pipeline/pipeline.h"
#include "compile/pipeline/portable.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/text/text.h"
#include "runtime/cores.h"
#include "support/base/error.h"
#include "support/base/float_mode.h"
#include "support/base/hash.h"
#include "support/base/machine.h"
#include "support/base/progress.h"
#include "transform/optimize/nan_checks.h"
#include "transform/optimize/passes.h"
#include "transform/state/decoder.h"
#include "transform/state/decoder_ports.h"
#include "transform/state/stream.h"

namespace minitvm {
namespace {

std::string describe(const Machine& machine) {
  return fmt::format("{} {} {} {} {} {} {}", static_cast<int>(machine.architecture()), machine.cpu,
                     join(machine.features), machine.vector_bytes, machine.vector_registers,
                     machine.l1_bytes, machine.l2_bytes);
}

/// Tuning records are found by a digest of the processor's description. That names only these
/// features, so that records stay valid when the compiler learns to use another.
Machine as_in_records(Machine machine) {
  constexpr std::array<std::string_view, 19> kNamed{
      "ssse3",    "sse4.1",   "sse4.2",     "popcnt",  "avx",     "f16c",     "fma",
      "avx2",     "bmi",      "bmi2",       "lzcnt",   "avx512f", "avx512dq", "avx512cd",
      "avx512bw", "avx512vl", "avx512vnni", "avxvnni", "dotprod"};
  std::erase_if(machine.features, [&](const std::string& name) { return !contains(kNamed, name); });
  return machine;
}

std::string describe(const autoschedule::Schedules& schedules) {
  std::string text;
  for (const auto& [kernel, config] : schedules) text += kernel + config.to_json();
  return text;
}

std::string describe(const CompileOptions& options) {
  std::string text;
  for (const auto& [name, value] : option_key(options)) text += fmt::format("{}={} ", name, value);
  return text;
}

std::string describe(const lower::Donations& donations) {
  std::string text;
  for (const auto& [input, output, initial, only_appends] : donations) {
    text += fmt::format("{} {} {} {}, ", input, output, only_appends,
                        initial ? digest(initial->data(), initial->bytes()) : "");
  }
  return text;
}

/// This is for the structs of runtime/library.h whose fields are all int64.
template <class Struct>
std::string digest_of(const Struct* first, size_t count) {
  return count == 0 ? "" : digest(first, count * sizeof(Struct));
}

Graph with_bindings(const Graph& graph, optimize::Bindings bindings) {
  const Graph model = specialized_for_sizes(graph, bindings.shapes, bindings.dims);
  return graph_of(optimize::specialize(module_of(model), bindings));
}

/// The interface that a library will have, for when it cannot be loaded and asked.
ModelInterface predicted_interface(const Graph& graph, const lower::Donations& donations) {
  ModelInterface interface{
      .inputs = graph.inputs(),
      .state = map_each(donations, [](const auto& each) { return int64_t(each.input); })};
  const std::vector<TensorInfo> outputs = graph.outputs();
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_donated(donations, i)) interface.outputs.push_back(outputs[i]);
  }
  return interface;
}

}  // namespace

Compilation::Compilation(const Graph& graph, CompileOptions options,
                         const std::set<std::string>& kept, lower::Donations donations)
    : options_(std::move(options)),
      bound_(with_bindings(graph, {options_.shapes, options_.dims, kept})),
      donations_(std::move(donations)) {
  expect_thread_count(options_.threads);
  if (options_.check_nans) bound_ = graph_of(optimize::insert_nan_checks(module_of(bound_)));
}

Compilation Compilation::with_state(const Graph& graph, const CompileOptions& options,
                                    const StateOptions& state) {
  constexpr int64_t kUsualLength = 4096;
  if (!keeps_state(state)) return {graph, options};
  checked(state);
  if (state.language_model && !state.state.empty()) fail("a language model finds its own state");
  if (state.max_length && !state.language_model) fail("max_length is for a language model");
  CompileOptions rest = options;
  const Graph model = specialized_for_sizes(graph, rest.shapes, rest.dims);
  expect_not_open(model);
  ir::Module module = module_of(model);
  if (state.language_model) module = state::with_switches_set(std::move(module));
  optimize::Bindings bindings{std::exchange(rest.shapes, {}), std::exchange(rest.dims, {})};
  for (const auto& [input, output] : state.state) bindings.kept.insert(input);
  module = optimize::specialize(module, bindings);
  state::Stateful made = state.language_model
                             ? state::as_decoder(module, state.max_length.value_or(kUsualLength))
                             : state::as_stream(module, state.state);
  Compilation compilation(graph_of(std::move(made.module)), rest, {}, made.donations);
  compilation.resized_ = made.resized;
  compilation.decoder_ = made.decoder;
  return compilation;
}

const ir::Module& Compilation::optimized() {
  const StandardFloatMode mode;
  if (!optimized_) optimized_ = minitvm::optimized(module_of(bound_), machine_of(options_.target));
  return *optimized_;
}

lower::ChosenSchedules Compilation::chosen() const {
  return {.demanded = options_.schedules, .recorded = recorded_schedules(options_)};
}

lower::Lowered Compilation::lower(const ir::Module& module, const Machine& machine,
                                  const lower::ChosenSchedules& chosen,
                                  lower::SharedConstants* shared) const {
  report_progress("scheduling kernels", 0);
  lower::ChosenSchedules allowed = chosen;
  allowed.winograd = options_.winograd;
  lower::Lowered lowered = lower::lower(module, machine, allowed, donations_, shared);
  lowered.program.resized = resized_;
  lowered.program.decoder = decoder_;
  for (const auto& [key, config] : chosen.demanded) {
    const auto key_of = [](const auto& one) { return lower::key_of(one.fused.kernel); };
    if (!contains(map_each(lowered.kernels, key_of), key)) {
      fail("a schedule is given for the key '{}', but no kernel of the model has it", key);
    }
  }
  return lowered;
}

lower::Lowered Compilation::lower(const lower::ChosenSchedules& chosen) {
  const StandardFloatMode mode;
  return lower(optimized(), machine_of(options_.target), chosen, nullptr);
}

/// Schedules are chosen for one machine, so only the variant that it runs gets them.
codegen::ObjectCode Compilation::build_portable(const lower::ChosenSchedules& chosen) const {
  return build_variants(module_of(bound_), options_.target,
                        [&](const ir::Module& module, const Machine& machine, bool is_own,
                            lower::SharedConstants* shared) {
                          return lower(module, machine, is_own ? chosen : lower::ChosenSchedules(),
                                       shared);
                        });
}

std::shared_ptr<CompiledModel> Compilation::build(const lower::ChosenSchedules& chosen) {
  const StandardFloatMode mode;
  const Machine& machine = machine_of(options_.target);
  // Which kernels the model has is not known until it is lowered, so all the recorded schedules go
  // into the key.
  const std::string key =
      join({codegen::compiler_identity(machine), describe(machine), options_.target.name(),
            describe(chosen.demanded), describe(chosen.recorded), describe(options_),
            describe(donations_), digest_of(resized_.data(), resized_.size()),
            decoder_ ? digest_of(&*decoder_, 1) : "",
            ir::print(module_of(bound_), ir::Elements::Digest)},
           "\n");
  const auto library = cached_library(key, *machine.system, [&] {
    return is_portable(options_.target) ? build_portable(chosen)
                                        : build_code(lower(chosen), machine);
  });
  ModelInterface interface =
      library->is_loaded() ? interface_of(*library) : predicted_interface(bound_, donations_);
  interface.resized = resized_;
  interface.decoder = decoder_;
  return std::make_shared<CompiledModel>(library, interface, options_.threads);
}

autoschedule::Schedules recorded_schedules(const CompileOptions& options) {
  autoschedule::Schedules recorded;
  if (!options.tuned || (options.database.empty() && !cache_root())) return recorded;
  try {
    recorded = Records::winners(Records::location(options.database),
                                platform_of(options.target, options.threads));
  } catch (const Error& error) {
    // Records that nobody asked for by name should not stop a model from compiling.
    if (!options.database.empty()) throw;
    static std::once_flag warned;
    std::call_once(warned, [&] {
      std::cerr << "minitvm: warning: compiling without tuning records: " << error.what() << '\n';
    });
  }
  std::erase_if(recorded, [&](const auto& each) {
    return !options.winograd && schedule::uses_winograd(each.second);
  });
  return recorded;
}

int threads_used(int threads) {
  expect_thread_count(threads);
  return threads != 0 ? threads : mt_available_cores("");
}

Platform platform_of(const Target& target, int threads) {
  constexpr size_t kDigits = 8;
  return {name_of(machine_of(target)) + "-" +
              digest(describe(as_in_records(machine_of(target)))).substr(0, kDigits),
          threads_used(threads)};
}

}  // namespace minitvm
