#include "compile/pipeline/specializer.h"

#include <algorithm>
#include <functional>

#include "compile/pipeline/compilation.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "support/base/containers.h"

namespace minitvm {
namespace {

bool is_overridable(const ir::Input& input) { return input.weight && input.overridable; }

/// The weights of the model for which `inputs` has values. Throws Error if it has a name that the
/// model does not take, or lacks an input, so that a mistaken call compiles nothing.
std::set<std::string> overridden_weights(const Graph& graph, NamedTensors inputs) {
  std::set<std::string> weights;
  for (const ir::Input& input : module_of(graph).inputs) {
    if (is_overridable(input) && inputs.erase(input.name) != 0) weights.insert(input.name);
  }
  expect_input_names(graph.inputs(), inputs);
  return weights;
}

/// Specializes a model for a run's inputs until it is open no more, and returns what that fixed.
/// It can take several rounds, since knowing the ranks may show that the shapes are needed too.
FixedInputs specialize_fully(Graph& graph, CompileOptions& options, const NamedTensors& inputs) {
  FixedInputs all;
  while (is_open(graph)) {
    const OnnxSource::Open& open = onnx_source_of(graph)->open.value();
    FixedInputs fixed = open.needs.found_in(inputs);
    graph = open.specialize(fixed);
    all.ranks.merge(fixed.ranks);
    all.shapes.merge(fixed.shapes);
    all.values.merge(fixed.values);
    std::erase_if(options.dims, [&](const auto& dim) { return !has_size_named(graph, dim.first); });
    graph = specialized_for_sizes(graph, options.shapes, options.dims);
  }
  return all;
}

}  // namespace

bool has_overridable_weights(const Graph& graph) {
  return std::ranges::any_of(module_of(graph).inputs, is_overridable);
}

bool Specializer::Specialization::fits(const NamedTensors& inputs) const {
  const auto name_of_input = [](const auto& input) -> const std::string& { return input.first; };
  if (!std::ranges::equal(names, inputs, {}, {}, name_of_input)) return false;
  const auto all_match = [&](const auto& facts, const auto& matches) {
    return std::ranges::all_of(
        facts, [&](const auto& fact) { return matches(inputs.at(fact.first), fact.second); });
  };
  return all_match(fixed.ranks, [](const Tensor& x, size_t r) { return x.shape().size() == r; }) &&
         all_match(fixed.shapes, [](const Tensor& x, const Shape& s) { return x.shape() == s; }) &&
         all_match(fixed.values, std::equal_to());
}

Specializer::Specializer(Graph graph, CompileOptions options,
                         std::shared_ptr<const CompiledModel> precompiled)
    : ExecutableState(precompiled ? precompiled->interface()
                                  : ModelInterface{graph.inputs(), graph.outputs()}),
      graph_(std::move(graph)),
      options_(std::move(options)),
      precompiled_(std::move(precompiled)) {
  expect_thread_count(options_.threads);
}

std::shared_ptr<const CompiledModel> Specializer::model_for(const NamedTensors& inputs) const {
  if (precompiled_ && precompiled_->takes(inputs)) return precompiled_;
  auto model = libraries_.find_if([&](const Specialization& each) { return each.fits(inputs); });
  return model ? model : specialize(inputs);
}

std::shared_ptr<const CompiledModel> Specializer::specialize(const NamedTensors& inputs) const {
  // Only importing an open model tells what its key is, so threads that arrive together each import
  // it. They then share one compilation, which is the slow part.
  Graph graph = graph_;
  CompileOptions options = options_;
  Specialization key{specialize_fully(graph, options, inputs)};
  for (const auto& [name, tensor] : inputs) key.names.insert(name);
  const std::set<std::string> weights = overridden_weights(graph, inputs);
  return libraries_.find_or_make(key, [&] { return Compilation(graph, options, weights).build(); });
}

std::vector<Tensor> Specializer::run(const NamedTensors& inputs) const {
  return model_for(inputs)->run(inputs);
}

std::vector<Tensor> Specializer::run_positional(const std::vector<Tensor>& inputs) const {
  if (precompiled_) return precompiled_->run_positional(inputs);
  NamedTensors named;
  for (size_t i = 0; i < inputs.size(); ++i) named.emplace(interface().inputs[i].name, inputs[i]);
  return run(named);
}

std::vector<KernelProfile> Specializer::profile(const NamedTensors& inputs) const {
  return model_for(inputs)->profile(inputs);
}

void Specializer::save(const std::filesystem::path& path, const SaveOptions& options) const {
  expect_not_open(graph_);
  precompiled_->save(path, options);
}

const Library* Specializer::only_library() const {
  return precompiled_ ? &precompiled_->library() : nullptr;
}

CompileOptions Specializer::deferred_options() const {
  return precompiled_ ? CompileOptions() : options_;
}

}  // namespace minitvm
