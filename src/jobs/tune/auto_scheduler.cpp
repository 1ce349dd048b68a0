#include <cmath>
#include <set>

#include "jobs/tune/kernel_search.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

/// How many transforms are in one schedule and not in the other.
int64_t distance(const ScheduleConfig& a, const ScheduleConfig& b) {
  const auto missing = [](const ScheduleConfig& from, const ScheduleConfig& in) {
    return std::ranges::count_if(
        from.transforms(), [&](const auto& entry) { return !contains(in.transforms(), entry); });
  };
  return a == b ? 0 : 1 + missing(a, b) + missing(b, a);
}

/// Changes one choice at a time for as long as that lowers the cost.
Point descend(const SearchSpace& space, Point point,
              const std::function<double(const Point&)>& cost) {
  double least = cost(point);
  for (bool has_moved = true; has_moved && least > 0;) {
    has_moved = false;
    for (size_t i = 0; i < point.size(); ++i) {
      for (const int64_t value : sequence(0, space.choices()[i].count)) {
        Point next = point;
        next[i] = value;
        const double now = next == point ? least : cost(next);
        if (now < least) std::tie(point, least, has_moved) = std::tuple(next, now, true);
      }
    }
  }
  return point;
}

Point most_like(const SearchSpace& space, const ScheduleConfig& config) {
  return descend(space, space.nearest({}), [&](const Point& point) {
    return static_cast<double>(distance(space.config(point), config));
  });
}

}  // namespace

AutoScheduler::AutoScheduler(AutoScheduleOptions options)
    : options_(std::move(options)), algorithm_(make_search_algorithm("auto")) {}

void AutoScheduler::set_algorithm(std::shared_ptr<SearchAlgorithm> algorithm) {
  if (!algorithm) fail("the search algorithm is null");
  algorithm_ = std::move(algorithm);
}

SearchSpace AutoScheduler::analyze_and_create_search_space(const Kernel& kernel) const {
  return tuning::Task(kernel, options_.measure).derive_space();
}

ScheduleConfig AutoScheduler::auto_schedule(const Kernel& kernel) {
  return auto_schedule(kernel, analyze_and_create_search_space(kernel));
}

ScheduleConfig AutoScheduler::auto_schedule(const Kernel& kernel, const SearchSpace& space) {
  const Stopwatch clock;
  const tuning::Task task(kernel, options_.measure);
  tuning::KernelSearch::Start start{.from_default = options_.start_from_default};
  if (!options_.database.empty()) start.records.emplace(Records(options_.database), task, space);
  tuning::Measurer measurer(task);

  ScheduleConfig best = task.default_schedule();
  double least = INFINITY;
  const auto offer = [&](const ScheduleConfig& config, const Measurement& measurement) {
    if (measurement.seconds < least) std::tie(best, least) = std::pair(config, measurement.seconds);
  };
  for (const ScheduleConfig& seed : options_.seeds) {
    start.seeds.push_back(most_like(space, seed));
    if (space.config(start.seeds.back()) != seed) offer(seed, measurer.measure({seed}).front());
  }

  tuning::KernelSearch problem(measurer, space, std::move(start));
  SearchLimits limits = options_.limits;
  limits.seconds -= clock.seconds();
  tuning::log_failures(limits);
  stats_ = algorithm_->search(problem, limits);
  if (stats_.best) offer(space.config(stats_.best->point), stats_.best->measurement);
  return best;
}

std::vector<ScheduleConfig> AutoScheduler::suggest_schedules(const Kernel& kernel,
                                                             int64_t count) const {
  constexpr int64_t kSampled = 32;
  if (count < 0) fail("cannot suggest {} schedules", count);
  const tuning::Task task(kernel, options_.measure);
  const SearchSpace space = task.derive_space();
  std::map<std::string, std::pair<double, ScheduleConfig>> seen;
  const auto estimate = [&](const Point& point) {
    const ScheduleConfig config = space.config(point);
    const auto [entry, is_new] = seen.try_emplace(config.text());
    if (is_new) entry->second = {task.estimate(config), config};
    return entry->second.first;
  };
  const std::vector<Point> starts =
      joined({*space.default_point()}, space.sample(std::max(kSampled, count)));
  descend(space, std::ranges::min(starts, {}, estimate), estimate);

  auto ranked = map_each(seen, [](const auto& each) { return each.second; });
  std::erase_if(ranked, [](const auto& each) { return std::isinf(each.first); });
  std::ranges::sort(ranked, {}, [](const auto& each) { return each.first; });
  return map_each(part(ranked, 0, count), [](const auto& each) { return each.second; });
}

}  // namespace minitvm::autoschedule
