#pragma once

#include <minitvm/executable.h>

#include <mutex>
#include <optional>

#include "compile/library/compiled_model.h"

namespace minitvm {

/// The memory of one stream's state, which is passed to the library with each run's own inputs.
struct Stream::State {
 public:
  State(Executable executable, const CompiledModel& model);

  std::vector<Tensor> run(const NamedTensors& given, mt_site_profile* profile = nullptr);
  void reset(const NamedTensors& given);
  NamedTensors current();

  /// What a caller passes and gets, and the state as the model names it.
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> state;
  std::mutex mutex;

 private:
  const mt_resized_input* resizing_of(int64_t input) const;
  /// How much of an input that grows in place is filled.
  int64_t length_of(const mt_resized_input& resized) const;
  Tensor zeros_for(int64_t input, const NamedTensors& given) const;

  const Executable executable_;
  const ModelInterface& interface_;
  Context context_;
  /// The library's inputs that are state, by position. One is empty until a run has needed it.
  std::map<int64_t, std::optional<Tensor>> held_;
  bool is_damaged_ = false;
};

}  // namespace minitvm
