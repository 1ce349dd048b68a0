#pragma once

#include <optional>

#include "compile/library/compiled_model.h"
#include "jobs/train/batch_form.h"
#include "jobs/train/losses.h"
#include "jobs/train/step.h"

namespace minitvm::training {

/// One kind of step for one form of batch, before it is compiled.
struct StepProgram {
  /// Throws Error if such batches do not fit the model or the loss.
  StepProgram(const Recipe& recipe, StepKind kind, const StateTensors& state, BatchForm form);

  StepKind kind;
  BatchForm form;
  std::optional<LabelRule> labels;
  StepGraph graph;
};

/// A compiled step. It updates the state's tensors in place.
class Runner {
 public:
  Runner(StepProgram program, const StateTensors& state, const CompileOptions& options,
         const autoschedule::Schedules& schedules);

  StepKind kind() const { return kind_; }
  const BatchForm& form() const { return form_; }
  /// Whether the step is for exactly this shape. Asking allocates nothing.
  bool is_only_for(const NamedTensors& batch, int64_t rows) const;
  Executable executable() const { return handle_to<Executable>(compiled_); }

  /// Throws Error, naming the label and its sample, if the loss cannot take one.
  void check_labels(const NamedTensors& arrays, int64_t first_sample = 0) const;
  /// The weight of these samples' mean loss in a mean over more: the number of their class numbers
  /// that count, or with any other labels the number of samples.
  int64_t count(const NamedTensors& batch, int64_t first, int64_t rows) const;

  struct Results {
    float loss = 0;
    /// The step's second result, which StepKind describes, goes into one of these two.
    bool flag = false;
    float accuracy = 0;
  };
  /// Runs the step on `rows` samples from `first` on. `factor` is the step's last input. It
  /// allocates memory only the first time, and after `release`.
  Results run(const NamedTensors& batch, int64_t first, int64_t rows, double factor);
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
  BatchForm form_;
  std::optional<LabelRule> labels_;
  std::shared_ptr<CompiledModel> compiled_;
  /// The state, the batch and the factor.
  std::vector<minitvm_tensor> inputs_;
  mutable std::optional<Context> context_;
};

}  // namespace minitvm::training
