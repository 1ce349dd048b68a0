#pragma once

#include <optional>

#include "compile/library/compiled_model.h"
#include "jobs/train/losses.h"
#include "jobs/train/step.h"

namespace minitvm::training {

/// One kind of step, compiled for one shape of batch. It updates the state's tensors in place.
class Runner {
 public:
  /// It takes `rows` samples at a time from arrays like those of `batch`. With `keeps_state`, the
  /// library carries the state's present values, for a program to start from.
  Runner(const Recipe& recipe, StepKind kind, const StateTensors& state, const NamedTensors& batch,
         int64_t rows, bool keeps_state = false);

  bool takes(StepKind kind, const NamedTensors& batch, int64_t rows) const;
  StepKind kind() const { return kind_; }
  int64_t rows() const { return rows_; }
  Executable executable() const { return handle_to<Executable>(compiled_); }

  /// Throws Error, naming the label and its sample, if the loss cannot take one.
  void check_labels(const NamedTensors& arrays, int64_t first_sample = 0) const;

  struct Results {
    float loss = 0;
    /// The step's second result, which StepKind describes, goes into one of these two.
    bool flag = false;
    float accuracy = 0;
  };
  /// Runs the step on the samples from `first` on. It allocates memory only the first time, and
  /// after `release`.
  Results run(const NamedTensors& batch, int64_t first, double lr);
  /// Copies the state back to the host. On a GPU, a whole step leaves it on the device until this
  /// is called.
  void synchronize() const {
    if (context_) context_->hold_state(false);
  }
  /// Synchronizes the state, and frees the workspace and the threads.
  void release() {
    synchronize();
    context_.reset();
  }

 private:
  StepKind kind_;
  int64_t rows_;
  std::vector<TensorInfo> arrays_;
  std::optional<LabelRule> labels_;
  std::shared_ptr<CompiledModel> compiled_;
  /// The state, the batch and the learning rate.
  std::vector<minitvm_tensor> inputs_;
  mutable std::optional<Context> context_;
};

}  // namespace minitvm::training
