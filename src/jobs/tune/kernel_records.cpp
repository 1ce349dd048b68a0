#include "jobs/tune/kernel_records.h"

#include <cmath>

#include "compile/pipeline/compilation.h"
#include "compile/records/json.h"
#include "jobs/tune/interleaved_timing.h"

namespace minitvm::tuning {
namespace {

/// Kernels of one family can reuse each other's choices. Choices are named after their stage, and
/// mean the same in any stage of the same structure.
std::string family_of(const kernel::Stage& stage) {
  std::string family = stage.name() + " " + std::string(name_of(stage.value->dtype)) + " ";
  for (const kernel::Axis& axis : stage.axes) family += "sro"[static_cast<int>(axis.kind)];
  for (const kernel::Access& load : loads_of(stage)) {
    family += load.buffer->role == kernel::Role::Constant ? " constant" : " varying";
  }
  return family;
}

TrialRecord blank_record(const Task& task) {
  const Substitution& sizes = task.sizes().front();
  const auto extents = [&](const kernel::Stage& stage) {
    return shape_at(extents_of(stage.axes), sizes);
  };
  const auto points = [&](const kernel::Stage& stage) {
    return product(to_dims(extents(stage))).constant_term();
  };
  const kernel::Stage& main = *std::ranges::max_element(task.stages().stages, {}, points);
  return {.kernel = task.kernel().key(),
          .sizes = *as_constants(substitute(to_dims(task.stages().sizes), sizes)),
          .family = family_of(main),
          .extents = extents(main)};
}

}  // namespace

KernelRecords::KernelRecords(Records records, const Task& task, SearchSpace space)
    : records_(std::move(records)),
      platform_(platform_of(task.options().target, task.options().threads)),
      space_(std::move(space)),
      blank_(blank_record(task)) {}

void KernelRecords::add(const std::vector<Point>& points,
                        const std::vector<Measurement>& measurements, double default_seconds) {
  RecordSet batch;
  for (size_t i = 0; i < points.size(); ++i) {
    TrialRecord record = blank_;
    record.schedule = space_.config(points[i]);
    record.choices = space_.values(points[i]);
    record.measurement = measurements[i];
    record.default_seconds = default_seconds;
    batch.trials.push_back({platform_, std::move(record)});
  }
  records_.add_all(batch);
}

std::vector<Trial> KernelRecords::trials(double default_seconds) const {
  std::vector<Trial> trials;
  for (const TrialRecord& record : records_.trials(platform_, blank_.kernel, blank_.sizes)) {
    const Point point = space_.nearest(record.choices);
    if (record.default_seconds <= 0 || space_.config(point) != record.schedule) continue;
    trials.push_back({point, record.measurement});
    trials.back().measurement.seconds *= default_seconds / record.default_seconds;
  }
  return trials;
}

std::optional<Trial> KernelRecords::best() const {
  std::map<Point, Timings> timings;
  for (const Trial& trial : trials(1)) timings[trial.point].push_back(trial.measurement.seconds);
  std::optional<Trial> best;
  for (const auto& [point, times] : timings) {
    if (std::isinf(std::ranges::max(times))) continue;
    if (median(times) < (best ? best->measurement.seconds : 1)) {
      best = {point, {.seconds = median(times)}};
    }
  }
  return best;
}

std::vector<Point> KernelRecords::similar() const {
  constexpr size_t kMost = 6;
  return map_each(records_.similar(platform_, blank_.family, blank_.extents, kMost),
                  [&](const TrialRecord& record) { return space_.nearest(record.choices); });
}

}  // namespace minitvm::tuning
