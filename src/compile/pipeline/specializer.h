#pragma once

// Some models cannot be served by one library:
//
// - An open model (see graph/model/source.h) needs a library for each rank, shape or value of some
//   of its inputs. ReduceSum(x, axes) needs one for axes = [0] and another for axes = [1].
// - A weight that callers may override is folded into the code as a constant. A run that passes
//   another value for it needs a library in which that weight is an input.
//
// A Specializer compiles each such library when a run first needs it, and keeps the latest few.

#include <memory>
#include <set>
#include <string>

#include "compile/library/compiled_model.h"
#include "graph/model/source.h"
#include "support/base/lru_cache.h"

namespace minitvm {

class Specializer final : public ExecutableState {
 public:
  /// docs/onnx.md promises this many.
  static constexpr size_t kLibrariesKept = 32;

  /// `precompiled` serves the runs that override no weight. It is null if the model is open.
  Specializer(Graph graph, CompileOptions options,
              std::shared_ptr<const CompiledModel> precompiled);

  /// The library that runs these inputs. It stays loaded for as long as the caller holds it.
  std::shared_ptr<const CompiledModel> model_for(const NamedTensors& inputs) const;

  std::vector<Tensor> run(const NamedTensors& inputs) const override;
  std::vector<Tensor> run_positional(const std::vector<Tensor>& inputs) const override;
  std::vector<KernelProfile> profile(const NamedTensors& inputs) const override;
  void save(const std::filesystem::path& path, const SaveOptions& options) const override;
  const Library* only_library() const override;
  CompileOptions deferred_options() const override;

 private:
  /// Everything about a run's inputs that decides which library it needs.
  struct Specialization {
    FixedInputs fixed;
    /// The names of all the tensors that are passed, which shows the weights that are overridden.
    std::set<std::string> names;

    bool operator==(const Specialization&) const = default;
    bool fits(const NamedTensors& inputs) const;
  };

  std::shared_ptr<const CompiledModel> specialize(const NamedTensors& inputs) const;

  Graph graph_;
  CompileOptions options_;
  std::shared_ptr<const CompiledModel> precompiled_;
  mutable LruCache<Specialization, CompiledModel> libraries_{kLibrariesKept};
};

/// Whether callers may pass their own value for some weight of the model.
bool has_overridable_weights(const Graph& graph);

}  // namespace minitvm
