#include "jobs/train/runner.h"

#include <algorithm>
#include <array>

#include "compile/pipeline/compilation.h"
#include "graph/model/graph.h"
#include "jobs/train/objective.h"
#include "support/base/error.h"
#include "support/io/data_set.h"

namespace minitvm::training {

StepProgram::StepProgram(const Recipe& recipe, StepKind kind, const StateTensors& state,
                         BatchForm form)
    : kind(kind), form(std::move(form)) {
  std::optional<Objective> objective;
  if (kind != StepKind::Apply) {
    const Mode mode = kind == StepKind::Evaluate ? Mode::Inference : Mode::Training;
    objective = make_objective(recipe, mode, this->form);
    labels = objective->labels;
  }
  graph = make_step(recipe, kind, state, objective ? &objective->module : nullptr);
}

Runner::Runner(StepProgram program, const StateTensors& state, const CompileOptions& options,
               const autoschedule::Schedules& schedules)
    : kind_(program.kind),
      form_(std::move(program.form)),
      labels_(program.labels),
      inputs_(map_each(state, [](const io::NamedArray& each) { return view_of(each.tensor); })) {
  inputs_.resize(inputs_.size() + form_.arrays.size());
  inputs_.push_back({nullptr, MINITVM_FLOAT64});
  Compilation compilation(graph_of(std::move(program.graph.module)), options, {},
                          program.graph.donations);
  compiled_ = compilation.build({.demanded = options.schedules, .recorded = schedules});
}

bool Runner::is_only_for(const NamedTensors& batch, int64_t rows) const {
  return std::ranges::all_of(form_.arrays, [&](const BatchForm::Array& own) {
    const Tensor& array = batch.at(own.name);
    const auto is_same = [](const Extent& known, int64_t given) { return known == Extent(given); };
    return own.dtype == array.dtype() && is_same(own.shape[0], rows) &&
           std::ranges::equal(std::span(own.shape).subspan(1), std::span(array.shape()).subspan(1),
                              is_same);
  });
}

void Runner::check_labels(const NamedTensors& arrays, int64_t first_sample) const {
  if (labels_) labels_->check(arrays.at(io::kLabels), first_sample);
}

int64_t Runner::count(const NamedTensors& batch, int64_t first, int64_t rows) const {
  return labels_ ? labels_->count(batch.at(io::kLabels), first, rows) : rows;
}

Runner::Results Runner::run(const NamedTensors& batch, int64_t first, int64_t rows, double factor) {
  auto input = inputs_.end() - 1 - std::ssize(form_.arrays);
  for (const BatchForm::Array& own : form_.arrays) {
    const Tensor& array = batch.at(own.name);
    minitvm_tensor& view = *input++ = view_of(array);
    view.shape[0] = rows;
    view.data = static_cast<std::byte*>(view.data) + (array.bytes() / array.shape()[0] * first);
  }
  input->data = &factor;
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
