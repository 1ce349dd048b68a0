#include "compile/library/executable.h"

#include <pthread.h>

#include <algorithm>

#include "compile/library/header.h"
#include "compile/library/library_file.h"
#include "graph/model/graph.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace {

using State = ExecutableState;

std::string names_of(const std::vector<TensorInfo>& infos) {
  return infos.empty() ? "none"
                       : "'" + join(map_each(infos, std::mem_fn(&TensorInfo::name)), "', '") + "'";
}

/// Guards every list of idle contexts. A fork waits for it, or the child could find it locked.
std::mutex lending;
[[maybe_unused]] const int kForksWait =
    pthread_atfork([] { lending.lock(); }, [] { lending.unlock(); }, [] { lending.unlock(); });

/// Borrows an idle context, or a new one, for a run.
class Lease {
 public:
  explicit Lease(State& state) : state_(state) {
    const std::scoped_lock lock(lending);
    if (state.idle.empty()) state.idle.emplace_back(state.library, state.threads);
    held_.splice(held_.end(), state.idle, state.idle.begin());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::scoped_lock lock(lending);
    state_.idle.splice(state_.idle.begin(), held_);
  }

  Context* operator->() { return &held_.front(); }

 private:
  State& state_;
  std::list<Context> held_;
};

Executable version_for(State& state, const NamedTensors& inputs) {
  constexpr size_t kVersionsKept = 32;
  const FixedInputs fixed = state.open->open.value().needs.found_in(inputs);
  const std::scoped_lock lock(state.mutex);
  auto& versions = state.versions;
  const auto found =
      std::ranges::find_if(versions, [&](const auto& each) { return each.first == fixed; });
  if (found != versions.end()) {
    versions.splice(versions.begin(), versions, found);
  } else {
    versions.emplace_front(fixed, compile_for(*state.open, fixed, state.options));
    if (versions.size() > kVersionsKept) versions.pop_back();
  }
  return versions.front().second;
}

/// What runs these inputs, if the model is open or some of them override weights.
std::optional<Executable> variant_for(State& state, const NamedTensors& inputs) {
  if (state.open) return version_for(state, inputs);
  std::set<std::string> overridden;
  for (const auto& [name, tensor] : inputs) {
    if (state.overridable.contains(name)) {
      overridden.insert(name);
    } else if (std::ranges::find(state.inputs, name, &TensorInfo::name) == state.inputs.end()) {
      fail("the model has no input named '{}'; it has {}{}", name, names_of(state.inputs),
           suggestion(name, map_each(state.inputs, std::mem_fn(&TensorInfo::name))));
    }
  }
  if (overridden.empty()) return std::nullopt;
  const std::scoped_lock lock(state.mutex);
  if (!state.variants.contains(overridden))
    state.variants.emplace(overridden, state.recompile(overridden));
  return state.variants.at(overridden);
}

std::vector<Tensor> in_order(const State& state, const NamedTensors& inputs) {
  return map_each(state.inputs, [&](const TensorInfo& info) {
    const auto found = inputs.find(info.name);
    if (found == inputs.end()) {
      fail("input '{}' is missing; the model takes {}", info.name, names_of(state.inputs));
    }
    return found->second;
  });
}

}  // namespace

void expect_thread_count(int threads) {
  constexpr int kMost = 1024;
  if (threads < 0 || threads > kMost) {
    fail("threads must be from 1 to {}, or 0 for every core, not {}", kMost, threads);
  }
}

State::State(std::shared_ptr<const Library> compiled, int thread_count)
    : library(std::move(compiled)), threads(thread_count) {
  if (!library->is_loaded()) return;
  inputs = library->inputs();
  outputs = library->outputs();
  state = map_each(library->state(), std::mem_fn(&mt_state_input::input));
}

State::State(const Graph& graph, CompileOptions compile_options)
    : threads(compile_options.threads),
      inputs(graph.inputs()),
      outputs(graph.outputs()),
      open(onnx_source_of(graph)),
      options(std::move(compile_options)) {
  expect_thread_count(threads);
}

Executable::Executable(std::shared_ptr<State> state) : state_(std::move(state)) {}

const std::vector<TensorInfo>& Executable::inputs() const { return state_->inputs; }
const std::vector<TensorInfo>& Executable::outputs() const { return state_->outputs; }

std::vector<Tensor> Executable::run(const NamedTensors& inputs) const {
  if (const auto variant = variant_for(*state_, inputs)) return variant->run(inputs);
  return (*this)(in_order(*state_, inputs));
}

std::vector<Tensor> Executable::operator()(const std::vector<Tensor>& inputs) const {
  if (inputs.size() != state_->inputs.size()) {
    fail("the model takes {} input{} ({}), not {}", state_->inputs.size(),
         state_->inputs.size() == 1 ? "" : "s", names_of(state_->inputs), inputs.size());
  }
  if (!state_->open) return Lease(*state_)->run(inputs);
  NamedTensors named;
  for (size_t i = 0; i < inputs.size(); ++i) named.emplace(state_->inputs[i].name, inputs[i]);
  return run(named);
}

std::vector<KernelProfile> Executable::profile(const NamedTensors& inputs) const {
  if (const auto variant = variant_for(*state_, inputs)) return variant->profile(inputs);
  const mt_program& program = *state_->library->api().program;
  std::vector<mt_site_profile> costs(program.site_count);
  Lease(*state_)->run(in_order(*state_, inputs), costs.data());
  return map_each(sequence(0, costs.size()), [&](int64_t i) {
    KernelProfile kernel{.name = program.sites[i].name,
                         .calls = costs[i].calls,
                         .seconds = static_cast<double>(costs[i].nanoseconds) * 1e-9,
                         .flops = static_cast<double>(costs[i].flops)};
    for (const char* const* source = program.sites[i].sources; *source != nullptr; ++source) {
      kernel.sources.emplace_back(*source);
    }
    return kernel;
  });
}

void Executable::save(const std::filesystem::path& path) const {
  if (state_->open) throw Error(state_->open->open.value().refusal);
  const std::string prefix = c_prefix(path);
  io::PendingFile library(path);
  io::PendingFile header(header_path_for(path));
  library.append(renamed(state_->library->contents().text(), prefix));
  header.append(c_header(prefix, inputs(), outputs(), state_->state));
  library.commit();
  header.commit();
}

}  // namespace minitvm
