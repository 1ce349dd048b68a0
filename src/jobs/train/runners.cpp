#include "jobs/train/runners.h"

#include <sstream>

#include "compile/pipeline/compilation.h"
#include "support/base/machine.h"

namespace minitvm::training {

bool UsualShape::matches(const Recipe& recipe, const NamedTensors& batch, int64_t rows) {
  const bool decides = !is_decided();
  size_t count = 0;
  for (const std::string& name : recipe.arrays) {
    const Shape& shape = batch.at(name).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis, ++count) {
      const int64_t extent = axis == 0 ? rows : shape[axis];
      if (decides) extents_.push_back(extent);
      if (count == extents_.size() || extents_[count] != extent) return false;
    }
  }
  return count == extents_.size();
}

Runners::Runners(const CompileOptions& options) : options_(options) {
  // Only a step that is to be saved can be for another system. Training itself runs here.
  if (machine_of(options.target).system != kThisSystem) options_.target = Target();
  schedules_ = recorded_schedules(options_);
}

Runner& Runners::get(const Recipe& recipe, StepKind kind, const StateTensors& state,
                     const StateTensors& sums, const NamedTensors& batch, int64_t rows) {
  const auto find = [&](const auto& test) {
    return std::ranges::find_if(
        runners_, [&](const Runner& runner) { return runner.kind() == kind && test(runner); });
  };
  const auto tensors = [&] { return state_for(kind, state, sums); };
  const bool has_batch = kind != StepKind::Apply;
  // A memory limit is met by a plan for known sizes.
  const bool is_limited = recipe.options.memory_limit && kind != StepKind::Evaluate;
  if (has_batch && !usual(kind).matches(recipe, batch, rows) && !is_limited) {
    const BatchForm form = open_form(recipe, batch, rows);
    const auto found = find([&](const Runner& runner) { return runner.form() == form; });
    if (found != runners_.end()) return *found;
    std::optional<StepProgram> program;
    try {
      if (!contains(refused_, form)) program.emplace(recipe, kind, tensors(), form);
    } catch (const std::exception&) {
      // A user's loss may need sizes to be numbers, and may then raise anything. If the batch is at
      // fault instead, the exact form fails too, and with a clearer message.
      refused_.push_back(form);
    }
    if (program) return runners_.emplace_back(std::move(*program), tensors(), options_, schedules_);
  }
  const auto found = find([&](const Runner& runner) { return runner.is_only_for(batch, rows); });
  if (found != runners_.end()) return *found;
  StepProgram program(recipe, kind, tensors(),
                      has_batch ? exact_form(recipe, batch, rows) : BatchForm());
  return runners_.emplace_back(std::move(program), tensors(), options_, schedules_);
}

void Runners::keep_only(const Runner& runner) {
  for (Runner& other : runners_) {
    if (&other != &runner && other.kind() != StepKind::Apply) other.release();
  }
}

void Runners::synchronize() const {
  for (const Runner& runner : runners_) runner.synchronize();
}

bool Runners::has_trained() const {
  return std::ranges::any_of(runners_,
                             [](const Runner& each) { return each.kind() != StepKind::Evaluate; });
}

void Runners::pin(autoschedule::Schedules schedules) {
  if (schedules == schedules_) return;
  synchronize();
  runners_.clear();
  schedules_ = std::move(schedules);
}

std::string text_of(const autoschedule::Schedules& schedules) {
  std::string text;
  for (const auto& [key, config] : schedules) text += key + " " + config.to_json() + "\n";
  return text;
}

autoschedule::Schedules parse_schedules(const std::string& text) {
  autoschedule::Schedules schedules;
  std::istringstream lines(text);
  std::string json;
  for (std::string key; lines >> key;) {
    std::getline(lines, json);
    schedules[key] = autoschedule::ScheduleConfig::from_json(json);
  }
  return schedules;
}

}  // namespace minitvm::training
