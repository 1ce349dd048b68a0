#pragma once

#include <minitvm/executable.h>

#include <utility>

#include "runtime/library.h"
#include "support/base/handle.h"

namespace minitvm {

class Library;

/// What callers pass to a model, and what they get back.
struct ModelInterface {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The positions of the inputs that a run updates in place.
  std::vector<int64_t> state;
  std::vector<mt_resized_input> resized = {};
  std::optional<mt_decoder> decoder = {};
};

/// What stands behind the public Executable. It is either a CompiledModel, which is one library, or
/// a Specializer, which compiles a library for each kind of input that it sees.
struct Executable::State {
  explicit State(ModelInterface model) : interface_(std::move(model)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  virtual ~State() = default;

  const ModelInterface& interface() const { return interface_; }

  virtual std::vector<Tensor> run(const NamedTensors& inputs) const = 0;
  /// Takes exactly one tensor for each input of the interface.
  virtual std::vector<Tensor> run_positional(const std::vector<Tensor>& inputs) const = 0;
  virtual std::vector<KernelProfile> profile(const NamedTensors& inputs) const = 0;
  virtual void save(const std::filesystem::path& path, const SaveOptions& options) const = 0;
  /// The library that `save` writes, or null if there is none until the inputs are known.
  virtual const Library* only_library() const = 0;
  /// The options that wait for a first run. The interface does not show the sizes that they fix.
  virtual CompileOptions deferred_options() const { return {}; }

 private:
  ModelInterface interface_;
};

using ExecutableState = StateOf<Executable>;

/// Throws Error unless the tensors have the names of the inputs, no more and no fewer.
void expect_input_names(const std::vector<TensorInfo>& inputs, const NamedTensors& given);

void expect_thread_count(int threads);

}  // namespace minitvm
