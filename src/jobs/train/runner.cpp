#include "jobs/train/runner.h"

#include <algorithm>
#include <array>

#include "compile/pipeline/compilation.h"
#include "graph/model/graph.h"
#include "jobs/train/objective.h"
#include "support/base/error.h"
#include "support/io/data_set.h"

namespace minitvm::training {

Runner::Runner(const Recipe& recipe, StepKind kind, const StateTensors& state,
               const NamedTensors& batch, int64_t rows, bool keeps_state)
    : kind_(kind), rows_(rows) {
  inputs_ = map_each(state, [](const io::NamedArray& each) { return view_of(each.tensor); });
  std::optional<Objective> objective;
  if (kind != StepKind::Apply) {
    arrays_ = infos_of(recipe, batch, rows);
    objective = make_objective(
        recipe, kind == StepKind::Evaluate ? Mode::Inference : Mode::Training, arrays_);
    inputs_.resize(inputs_.size() + arrays_.size());
    labels_ = objective->labels;
  }
  inputs_.push_back({nullptr, MINITVM_FLOAT64});

  StepGraph step = make_step(recipe, kind, state, objective ? &objective->module : nullptr);
  for (lower::Donation& donation : step.donations) {
    if (keeps_state) donation.initial = state[donation.input].tensor;
  }
  // Records may change between a checkpoint and its resumption, and the order of sums with them.
  CompileOptions options = recipe.options.compile;
  options.tuned = false;
  // Only a step that is to be saved can be for another system. Training itself runs here.
  if (!keeps_state && machine_of(options.target).system != kThisSystem) options.target = Target();
  Compilation compilation(graph_of(std::move(step.module)), options, {}, step.donations);
  compiled_ = compilation.build();
}

bool Runner::takes(StepKind kind, const NamedTensors& batch, int64_t rows) const {
  if (kind != kind_ || rows != rows_) return false;
  return std::ranges::all_of(arrays_, [&](const TensorInfo& info) {
    const Tensor& array = batch.at(info.name);
    const auto fits = [](const Extent& known, int64_t given) {
      return known.index() != Extent(given).index() || known == Extent(given);
    };
    return info.dtype == array.dtype() &&
           std::ranges::equal(std::span(info.shape).subspan(1), std::span(array.shape()).subspan(1),
                              fits);
  });
}

void Runner::check_labels(const NamedTensors& arrays, int64_t first_sample) const {
  if (labels_) labels_->check(arrays.at(io::kLabels), first_sample);
}

Runner::Results Runner::run(const NamedTensors& batch, int64_t first, double lr) {
  auto input = inputs_.end() - 1 - std::ssize(arrays_);
  for (const TensorInfo& info : arrays_) {
    const Tensor& array = batch.at(info.name);
    minitvm_tensor& view = *input++ = view_of(array);
    view.shape[0] = rows_;
    view.data = static_cast<std::byte*>(view.data) + (array.bytes() / array.shape()[0] * first);
  }
  input->data = &lr;
  Results results;
  std::array outputs{minitvm_tensor{&results.loss, MINITVM_FLOAT32},
                     kind_ == StepKind::Evaluate
                         ? minitvm_tensor{&results.accuracy, MINITVM_FLOAT32}
                         : minitvm_tensor{&results.flag, MINITVM_BOOL}};
  if (!context_) context_.emplace(compiled_->new_context());
  context_->hold_state(kind_ == StepKind::Step);
  context_->run_in_place(inputs_.data(), outputs.data());
  return results;
}

}  // namespace minitvm::training
