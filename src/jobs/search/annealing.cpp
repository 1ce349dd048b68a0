#include <algorithm>
#include <cmath>

#include "jobs/search/options.h"
#include "jobs/search/population.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

Point neighbour(SearchSession& session, Point point, int64_t moves) {
  const Ints slots = free_slots(session.choices());
  for (int64_t move = 0; move < moves; ++move) {
    const int64_t slot = any_of(slots, session.random());
    point[slot] = nearby_value(session.choices()[slot], point[slot], session.random());
  }
  return point;
}

bool accepts(double seconds, double current, double temperature, SearchRandom& random) {
  if (seconds <= current) return true;
  const double percent_slower = 100 * (seconds / current - 1);
  return random.chance(std::exp(-percent_slower / temperature));
}

}  // namespace

SimulatedAnnealing::SimulatedAnnealing(const AnnealingOptions& options)
    : SearchAlgorithm("annealing", options.seed), options_(checked(options)) {
  if (options.final_temperature > options.initial_temperature) {
    fail("final_temperature ({}) must not be above initial_temperature ({})",
         options.final_temperature, options.initial_temperature);
  }
}

void SimulatedAnnealing::run(SearchSession& session) {
  first_population(session, starting_points(session, 2), [] { return 1; });
  if (session.is_done()) return;
  Point current = session.best().value_or(session.known().front()).point;

  const double coolings = std::log(options_.final_temperature / options_.initial_temperature) /
                          std::log(options_.cooling_rate);
  const double levels = std::floor(coolings + 1e-9) + 1;
  const int64_t first_trial = session.trials();
  int64_t steps = 0;
  int64_t repeats = 0;
  double logged = kNoTime;
  while (!session.is_done()) {
    // The temperature follows the cooling schedule, unless the budget is being spent faster than
    // that.
    const auto spent = static_cast<double>(session.trials() - first_trial);
    const double fraction =
        spent / std::max(spent + static_cast<double>(session.trials_left()), 1.0);
    const int64_t scheduled = steps / options_.steps_per_temperature;
    const double level = std::max(static_cast<double>(scheduled), std::floor(fraction * levels));
    if (level >= levels) break;
    const double temperature =
        options_.initial_temperature * std::pow(options_.cooling_rate, level);
    if (temperature <= logged / 2) {
      logged = temperature;
      session.log(fmt::format("temperature {:.3g} after {} trials: at {}", temperature,
                              session.trials(), time_text(time_of(session, current))));
    }

    // Moves grow longer where the neighbours are all measured, and while no valid point has been
    // found.
    const bool is_lost = time_of(session, current) == kNoTime;
    const int64_t moves = 1 + repeats / (2 * std::ssize(current));
    const int64_t level_left =
        options_.steps_per_temperature - steps % options_.steps_per_temperature;
    Points batch(std::min(session.batch_size(), level_left));
    for (Point& point : batch) {
      point =
          is_lost ? session.random().point(session.choices()) : neighbour(session, current, moves);
    }
    const int64_t trials_before = session.trials();
    const std::vector<double> times = session.measure_batch(batch);
    steps += std::ssize(batch);
    repeats = session.trials() > trials_before ? 0 : repeats + std::ssize(batch);
    for (size_t i = 0; i < batch.size(); ++i) {
      if (accepts(times[i], time_of(session, current), temperature, session.random())) {
        current = batch[i];
      }
    }
  }
}

}  // namespace minitvm::autoschedule
