#include <fmt/core.h>

#include <algorithm>

#include "jobs/search/options.h"
#include "jobs/search/population.h"
#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

/// The population shrinks until the budget allows this many generations.
constexpr int64_t kFewestGenerations = 6;

/// The fastest of some members that are drawn at random. The population is sorted.
const Point& tournament_winner(const Points& population, int64_t entrants, SearchRandom& random) {
  int64_t winner = std::ssize(population);
  for (int64_t i = 0; i < entrants; ++i) {
    winner = std::min(winner, random.below(std::ssize(population)));
  }
  return population[winner];
}

Point child_of(const Points& population, const GeneticOptions& options, SearchSession& session) {
  SearchRandom& random = session.random();
  Point child = tournament_winner(population, options.tournament, random);
  if (random.chance(options.crossover_rate)) {
    child = crossed(child, tournament_winner(population, options.tournament, random), random);
  }
  for (size_t slot = 0; slot < child.size(); ++slot) {
    if (random.chance(options.mutation_rate)) {
      child[slot] = mutated_value(session.choices()[slot], child[slot], random);
    }
  }
  return child;
}

}  // namespace

GeneticAlgorithm::GeneticAlgorithm(const GeneticOptions& options)
    : SearchAlgorithm("genetic", options.seed), options_(checked(options)) {}

void GeneticAlgorithm::run(SearchSession& session) {
  const int64_t generations = options_.generations > 0 ? options_.generations : INT64_MAX;
  const auto fitted_size = [&] {
    const int64_t fits = expected_trials(session) / std::min(generations, kFewestGenerations);
    return std::min(options_.population, std::max<int64_t>(fits, 4));
  };
  const int64_t given = fitted_size() / 4;
  Points population = first_population(
      session, joined(starting_points(session, given), fastest_known(session, given)), fitted_size);
  const int64_t size = fitted_size();
  population = part(population, 0, size);
  // If the population has shrunk, the elite shrinks in proportion, and always leaves room for one
  // child.
  const int64_t elite =
      std::min((options_.elite * size + options_.population - 1) / options_.population, size - 1);

  for (int64_t generation = 1;; ++generation) {
    session.log(fmt::format("generation {}: {}", generation, statistics(session, population)));
    if (generation == generations || population.empty() || session.is_done()) break;
    Points children(size - elite);
    for (Point& child : children) child = child_of(population, options_, session);
    session.measure_batch(children);
    population = joined(part(population, 0, elite), children);
    sort_by_time(session, population);
  }
}

}  // namespace minitvm::autoschedule
