#include "jobs/tune/kernel_search.h"

#include <fmt/core.h>

namespace minitvm::tuning {

KernelSearch::KernelSearch(Measurer& measurer, SearchSpace space, Start start)
    : measurer_(measurer), space_(std::move(space)), start_(std::move(start)) {
  if (start_.records) earlier_ = start_.records->trials(measurer_.default_seconds());
  for (const Trial& trial : earlier_) {
    measurer_.add_incumbent(trial.measurement.seconds);
    measured_.insert(trial.point);
  }
  if (KernelSearch::default_point()) measurer_.add_incumbent(measurer_.default_seconds());
}

int64_t KernelSearch::batch_size() const {
  return measurer_.batch_size() *
         (start_.coordinator != nullptr ? start_.chunks_per_rank * start_.coordinator->size() : 1);
}

std::vector<Measurement> KernelSearch::measure(const std::vector<Point>& points) {
  const auto configs = map_each(points, [&](const Point& point) { return config(point); });
  // A batch with no new point is a retiming, to tell close candidates apart. That has to happen on
  // one machine.
  const size_t known = measured_.size();
  measured_.insert(points.begin(), points.end());
  std::vector<Measurement> measurements = start_.coordinator != nullptr && measured_.size() > known
                                              ? start_.coordinator->measure(measurer_, configs)
                                              : measurer_.measure(configs);
  if (start_.records) start_.records->add(points, measurements, measurer_.default_seconds());
  return measurements;
}

double KernelSearch::estimate(const Point& point) const {
  return measurer_.task().estimate(config(point));
}

std::optional<Point> KernelSearch::default_point() const {
  return start_.from_default ? space_.default_point() : std::nullopt;
}

std::vector<Point> KernelSearch::stored() const {
  if (!start_.records) return {};
  constexpr size_t kMostOwn = 16;
  std::vector<Trial> own = earlier_;
  std::erase_if(own, [](const Trial& trial) { return !trial.measurement.is_valid(); });
  std::ranges::sort(own, {}, [](const Trial& trial) { return trial.measurement.seconds; });
  return joined(map_each(part(own, 0, kMostOwn), std::mem_fn(&Trial::point)),
                start_.records->similar());
}

const ScheduleConfig& KernelSearch::config(const Point& point) const {
  const auto found = configs_.find(point);
  return found != configs_.end() ? found->second : configs_[point] = space_.config(point);
}

void log_failures(SearchLimits& limits) {
  if (!limits.log) return;
  limits.on_trial = [log = limits.log, next = limits.on_trial](const Trial& trial) {
    if (!trial.measurement.is_valid()) {
      log(fmt::format("{} {}: {}", minitvm::to_string(trial.point),
                      to_string(trial.measurement.status), trial.measurement.cause));
    }
    if (next) next(trial);
  };
}

}  // namespace minitvm::tuning
