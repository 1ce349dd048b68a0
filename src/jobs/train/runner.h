#pragma once

#include <optional>

#include "compile/library/compiled_model.h"
#include "jobs/train/losses.h"
#include "jobs/train/step.h"

namespace minitvm::training {

/// A job, compiled for one shape of batch and tied to the memory of the state.
class Runner {
 public:
  /// It takes `rows` samples at a time from arrays like those of `batch`. With `keeps_state`, the
  /// library carries the state's present values, for a program to start from.
  Runner(const Recipe& recipe, Job job, const StateTensors& state, const NamedTensors& batch,
         int64_t rows, bool keeps_state = false);

  bool takes(Job job, const NamedTensors& batch, int64_t rows) const;
  Job job() const { return job_; }
  int64_t rows() const { return rows_; }
  Executable executable() const { return handle_to<Executable>(compiled_); }

  /// Throws Error, naming the label and its sample, if the loss cannot take one.
  void check_labels(const NamedTensors& arrays, int64_t first_sample = 0) const;

  struct Results {
    float loss = 0;
    /// The job's second result.
    bool flag = false;
    float accuracy = 0;
  };
  /// On the samples from `first` on. It allocates only the first time after `rest`.
  Results run(const NamedTensors& batch, int64_t first, double lr);
  /// A whole step leaves the state on a GPU until this is called.
  void settle() const {
    if (context_) context_->hold_state(false);
  }
  /// Settles, and gives up its workspace and threads.
  void rest() {
    settle();
    context_.reset();
  }

 private:
  Job job_;
  int64_t rows_;
  std::vector<std::string> arrays_;
  std::optional<LabelRule> labels_;
  std::shared_ptr<CompiledModel> compiled_;
  /// The state, the batch and the learning rate.
  std::vector<minitvm_tensor> inputs_;
  mutable std::optional<Context> context_;
};

}  // namespace minitvm::training
