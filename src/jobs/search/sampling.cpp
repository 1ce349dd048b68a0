// Random and grid search.

#include <set>

#include "jobs/search/options.h"
#include "jobs/search/points.h"

namespace minitvm::autoschedule {
namespace {

/// Measures the seeds, and then what `next` gives until it gives nothing.
void measure_each(SearchSession& session, const std::function<std::optional<Point>()>& next) {
  session.measure_batch(session.seeds());
  Points batch;
  while (!session.is_done()) {
    const std::optional<Point> point = next();
    if (!point) break;
    if (session.find(*point)) {
      session.measure(*point);  // counts as a repeat, and leaves the batch's room to others
      continue;
    }
    batch.push_back(*point);
    if (std::ssize(batch) < session.batch_size()) continue;
    session.measure_batch(batch);
    batch.clear();
  }
  session.measure_batch(batch);
}

}  // namespace

RandomSearch::RandomSearch(const RandomSearchOptions& options)
    : SearchAlgorithm("random", options.seed, checked(options).max_trials) {}

void RandomSearch::run(SearchSession& session) {
  std::set<Point> drawn;
  measure_each(session, [&]() -> std::optional<Point> {
    while (std::ssize(drawn) < space_size(session.choices())) {
      const auto [point, is_new] = drawn.insert(session.random().point(session.choices()));
      if (is_new) return *point;
    }
    return std::nullopt;
  });
}

GridSearch::GridSearch(const GridSearchOptions& options)
    : SearchAlgorithm("grid", 0, checked(options).max_trials) {}

void GridSearch::run(SearchSession& session) {
  Grid grid(session.choices());
  measure_each(session, [&] { return grid.next(); });
}

}  // namespace minitvm::autoschedule
