#include "jobs/search/population.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "support/base/containers.h"

namespace minitvm::autoschedule {

int64_t expected_trials(const SearchSession& session) {
  return session.trials() + session.trials_left();
}

double time_of(SearchSession& session, const Point& point) {
  return session.find(point).value_or(Measurement{}).seconds;
}

void sort_by_time(SearchSession& session, Points& points) {
  std::multimap<double, Point> by_time;
  for (const Point& point : points) by_time.emplace(time_of(session, point), point);
  points = map_each(by_time, [](const auto& each) { return each.second; });
}

Points fastest_known(const SearchSession& session, int64_t count) {
  std::multimap<double, const Point*> by_time;
  for (const Trial& trial : session.known()) {
    if (trial.measurement.is_valid()) by_time.emplace(trial.measurement.seconds, &trial.point);
    if (std::ssize(by_time) > count) by_time.erase(std::prev(by_time.end()));
  }
  return map_each(by_time, [](const auto& each) { return *each.second; });
}

Points starting_points(const SearchSession& session, int64_t records) {
  Points points = session.seeds();
  if (session.default_point()) points.push_back(*session.default_point());
  return joined(points, part(session.stored(), 0, records));
}

Points first_population(SearchSession& session, const Points& first,
                        const std::function<int64_t()>& size) {
  Points population;
  Points batch;
  std::set<Point> drawn;
  std::set<std::string> members;
  const auto draw = [&](const Point& point) {
    if (drawn.insert(point).second) batch.push_back(point);
  };
  std::ranges::for_each(first, draw);
  do {
    const int64_t wanted = std::min(size() - std::ssize(population), session.batch_size());
    while (std::ssize(batch) < wanted && std::ssize(drawn) < space_size(session.choices())) {
      draw(session.random().point(session.choices()));
    }
    if (batch.empty()) break;
    session.measure_batch(batch);
    for (const Point& point : batch) {
      if (session.find(point) && members.insert(session.identity(point)).second) {
        population.push_back(point);
      }
    }
    batch.clear();
  } while (!session.is_done());
  sort_by_time(session, population);
  return population;
}

void choose_winner(SearchSession& session, const Points& entrants) {
  Points finalists;
  std::set<std::string> entered;
  for (const Point& point : entrants) {
    if (entered.insert(session.identity(point)).second) finalists.push_back(point);
  }
  const auto is_invalid = [&](const Point& point) { return time_of(session, point) == kNoTime; };
  // Earlier timings are ignored, since they were taken under other conditions and the finalists
  // were chosen for having lucky ones. The lower of the new timings counts, since disturbances only
  // ever add time.
  std::map<Point, double> lowest;
  for (int round = 0; round < 2; ++round) {
    std::erase_if(finalists, is_invalid);
    if (finalists.size() < 2) break;
    const std::vector<double> times = session.retime(finalists);
    if (times.size() < 2) break;
    finalists.resize(times.size());
    for (size_t i = 0; i < times.size(); ++i) {
      double& time = lowest.try_emplace(finalists[i], kNoTime).first->second;
      time = std::min(time, times[i]);
    }
    // The first finalist always goes on to the second round.
    std::ranges::sort(finalists.begin() + 1, finalists.end(), {},
                      [&](const Point& point) { return std::pair(lowest.at(point), point); });
    finalists = part(finalists, 0, kSecondRound);
  }
  std::erase_if(finalists, [&](const Point& point) {
    return is_invalid(point) || !lowest.contains(point) || lowest.at(point) == kNoTime;
  });
  if (finalists.empty()) return;
  const Point winner =
      std::ranges::min(finalists, {}, [&](const Point& point) { return lowest.at(point); });
  session.choose(winner);
  session.log(fmt::format("timed {} finalists again: {} wins with {}", lowest.size(),
                          minitvm::to_string(winner), time_text(lowest.at(winner))));
}

std::string time_text(double seconds) {
  if (seconds == kNoTime) return "no valid time";
  return seconds < 1e-3 ? fmt::format("{:.4g} us", seconds * 1e6)
                        : fmt::format("{:.4g} ms", seconds * 1e3);
}

std::string statistics(SearchSession& session, const Points& population) {
  std::vector<double> times =
      map_each(population, [&](const Point& point) { return time_of(session, point); });
  std::erase(times, kNoTime);
  std::ranges::sort(times);
  std::string valid = fmt::format("{} of {} valid", times.size(), population.size());
  if (times.empty()) return valid;
  return fmt::format("{}, best {}, median {}, worst {}", valid, time_text(times.front()),
                     time_text(times[times.size() / 2]), time_text(times.back()));
}

}  // namespace minitvm::autoschedule
