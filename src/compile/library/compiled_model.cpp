#include "compile/library/compiled_model.h"

#include <algorithm>
#include <functional>

#include "compile/library/save.h"
#include "graph/ir/markers.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/fork_safe_mutex.h"
#include "support/base/tensor.h"

namespace minitvm {

/// Borrows an idle context, or a new one, for one run. Splicing list nodes allocates nothing.
class CompiledModel::Lease {
 public:
  explicit Lease(const CompiledModel& model) : idle_(model.idle_) {
    const std::scoped_lock lock(fork_safe_mutex());
    if (idle_.empty()) idle_.push_back(model.new_context());
    held_.splice(held_.end(), idle_, idle_.begin());
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    const std::scoped_lock lock(fork_safe_mutex());
    idle_.splice(idle_.begin(), held_);
  }

  Context* operator->() { return &held_.front(); }

 private:
  std::list<Context>& idle_;
  std::list<Context> held_;
};

CompiledModel::CompiledModel(std::shared_ptr<const Library> library, ModelInterface interface,
                             int threads)
    : ExecutableState(std::move(interface)), library_(std::move(library)), threads_(threads) {}

bool CompiledModel::takes(const NamedTensors& inputs) const {
  const auto is_given = [&](const TensorInfo& info) { return inputs.contains(info.name); };
  return inputs.size() == interface().inputs.size() &&
         std::ranges::all_of(interface().inputs, is_given);
}

std::vector<Tensor> CompiledModel::in_order(const NamedTensors& inputs) const {
  if (interface().decoder)
    fail(
        "the model is a language model; generate with LanguageModel, or with its header's "
        "functions");
  if (!takes(inputs)) expect_input_names(interface().inputs, inputs);
  return map_each(interface().inputs, [&](const TensorInfo& info) { return inputs.at(info.name); });
}

std::vector<Tensor> CompiledModel::run(const NamedTensors& inputs) const {
  const auto seed =
      library_->traits().is_random ? inputs.find(std::string(ir::kSeedWeight)) : inputs.end();
  if (seed == inputs.end()) return run_positional(in_order(inputs));
  if (seed->second.dtype() != DataType::UInt64 || seed->second.size() != 1) {
    fail("input '{}' is {}, and the model takes one uint64", seed->first, type_text(seed->second));
  }
  NamedTensors rest = inputs;
  rest.erase(seed->first);
  Lease context(*this);
  context->seed(seed->second.values<uint64_t>()[0]);
  return context->run(in_order(rest));
}

std::vector<Tensor> CompiledModel::run_positional(const std::vector<Tensor>& inputs) const {
  return Lease(*this)->run(inputs);
}

std::vector<KernelProfile> CompiledModel::profile(const NamedTensors& inputs) const {
  const std::vector<Tensor> ordered = in_order(inputs);
  return profile_of(*library_, [&](mt_site_profile* costs) { Lease(*this)->run(ordered, costs); });
}

std::vector<KernelProfile> profile_of(const Library& library,
                                      const std::function<void(mt_site_profile*)>& run) {
  const mt_program& program = library.program();
  std::vector<mt_site_profile> costs(program.site_count);
  run(costs.data());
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

void CompiledModel::save(const std::filesystem::path& path, const SaveOptions& options) const {
  save_library(*library_, interface(), path, options);
}

ModelInterface interface_of(const Library& library) {
  return {library.inputs(),
          library.outputs(),
          map_each(library.state(), std::mem_fn(&mt_state_input::input)),
          {library.resized_state().begin(), library.resized_state().end()},
          library.language_model() != nullptr ? std::optional(*library.language_model()->decoder)
                                              : std::nullopt};
}

const CompiledModel& compiled_model_of(const Executable& executable) {
  const auto* model = dynamic_cast<const CompiledModel*>(&state_of(executable));
  if (model == nullptr) fail("the model has no state, and was not compiled as a language model");
  return *model;
}

Executable load_library(const std::filesystem::path& path, int threads,
                        const std::string& variant) {
  expect_thread_count(threads);
  const auto library = Library::open(path, variant);
  return handle_to<Executable>(
      std::make_shared<CompiledModel>(library, interface_of(*library), threads));
}

}  // namespace minitvm
