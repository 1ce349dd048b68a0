#include "jobs/search/differential_evolution.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "jobs/search/options.h"
#include "jobs/search/population.h"
#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

using Options = DifferentialEvolutionOptions;

/// Each trial is made from one member and three others.
constexpr int64_t kLeastPopulation = 4;
/// The population shrinks until the budget allows this many generations.
constexpr int64_t kLeastGenerations = 8;

/// The mutation a + (b - c), as nearly as the choice's values allow.
int64_t differential_value(const Choice& choice, int64_t a, int64_t b, int64_t c,
                           SearchRandom& random) {
  if (b == c) return a;
  if (choice.kind == Choice::Kind::Flag) return a == 0 ? 1 : 0;
  if (choice.kind == Choice::Kind::Enumeration) return random.chance(0.5) ? b : c;
  return std::clamp<int64_t>(b > c ? a + 1 : a - 1, 0, choice.count - 1);
}

class Evolution {
 public:
  Evolution(SearchSession& session, const Options& options)
      : session_(session),
        options_(options),
        generations_(options.generations > 0 ? options.generations : INT64_MAX) {}

  void run() {
    const int64_t finishing_trials =
        session_.default_point() ? options_.finishing_rounds * std::ssize(session_.choices()) : 0;
    session_.reserve(finishing_trials, fitted_size() + kSecondRound);
    start();
    session_.reserve(finishing_trials, std::ssize(population_) + kSecondRound);
    evolve();

    session_.reserve(finishing_trials, 0);
    sort_by_time(session_, population_);
    // The fastest point may be from an earlier search.
    choose_winner(session_, joined(fastest_known(session_, 1), population_));

    session_.reserve(0, 0);
    for (int64_t round = 1; round <= options_.finishing_rounds; ++round) {
      if (!finish(round)) break;
    }
  }

 private:
  int64_t fitted_size() const {
    const int64_t generations = std::clamp<int64_t>(generations_, 2, kLeastGenerations);
    return std::clamp(expected_trials(session_) / generations, kLeastPopulation,
                      options_.population);
  }

  void start() {
    const bool from_stored = options_.initial_population == Options::InitialPopulation::Stored;
    Points first = session_.seeds();
    if (from_stored) {
      const int64_t room = 2 * fitted_size() - std::ssize(starting_points(session_, 0));
      first = starting_points(session_, std::max<int64_t>(room, 0));
    }
    const Points measured = first_population(session_, first, [&] {
      return from_stored && !options_.pad_population ? kLeastPopulation : 2 * fitted_size();
    });
    population_ = part(measured, 0, fitted_size());
    session_.log(fmt::format("first population, from {} {} points: {}", measured.size(),
                             from_stored ? "stored and random" : "random",
                             statistics(session_, population_)));
    if (options_.adapt_compile_time) adapt_compile_time(measured);
  }

  void adapt_compile_time(const Points& measured) {
    std::vector<double> times = map_each(
        measured, [&](const Point& point) { return session_.find(point)->compile_seconds; });
    std::erase(times, 0);  // those were never compiled
    if (times.empty()) return;
    std::ranges::sort(times);
    const double rank = options_.compile_time_quantile * static_cast<double>(times.size());
    const double quantile = times[static_cast<size_t>(std::max(std::ceil(rank) - 1, 0.0))];
    const double limit = std::max(quantile, options_.min_compile_seconds);
    session_.limit_compile_time(limit);
    session_.log(fmt::format("compiles are limited to {:.3g} s", limit));
  }

  void evolve() {
    const int64_t size = std::ssize(population_);
    if (size < kLeastPopulation) return;
    const bool by_generation = options_.update == Options::Update::Auto
                                   ? session_.batch_size() > 1
                                   : options_.update == Options::Update::Generation;
    const int64_t group = by_generation ? size : 1;
    bests_.push_back(best_time());
    for (int64_t generation = 3; generation <= generations_ && !session_.is_done(); ++generation) {
      int64_t replaced = 0;
      for (int64_t first = 0; first < size; first += group) {
        replaced += challenge(sequence(first, first + group));
      }
      session_.log(fmt::format("generation {}: {} replaced, {}", generation, replaced,
                               statistics(session_, population_)));
      if (has_stagnated()) {
        session_.log(fmt::format("stopping early after generation {}", generation));
        return;
      }
    }
  }

  /// Makes all the members' trials before it replaces any. Returns how many it replaced.
  int64_t challenge(const Ints& members) {
    const Points trials = map_each(members, [&](int64_t member) {
      return differential_trial(session_.choices(), population_, member, options_.crossover_rate,
                                session_.random());
    });
    const std::vector<bool> is_new =
        map_each(trials, [&](const Point& trial) { return !session_.find(trial); });
    session_.measure_batch(trials);
    int64_t replaced = 0;
    for (size_t i = 0; i < members.size(); ++i) {
      Point& parent = population_[members[i]];
      // Only new points are timed again, since a converged population keeps proposing the same few.
      const auto [trial_time, parent_time] = compare(trials[i], parent, is_new[i]);
      if (trial_time < parent_time) {
        parent = trials[i];
        ++replaced;
      }
    }
    return replaced;
  }

  /// The times by which two points are compared. If the known times are close, both points are
  /// timed again.
  std::pair<double, double> compare(const Point& challenger, const Point& holder, bool may_retime) {
    const double first = time_of(session_, challenger);
    const double second = time_of(session_, holder);
    const bool is_close = first != second && std::abs(first / second - 1) <= options_.close_call;
    if (is_close && may_retime) {
      const std::vector<double> times = session_.retime({challenger, holder});
      if (times.size() == 2) return {times[0], times[1]};
    }
    return {first, second};
  }

  double best_time() {
    return std::ranges::min(
        map_each(population_, [&](const Point& member) { return time_of(session_, member); }));
  }

  bool has_stagnated() {
    bests_.push_back(best_time());
    if (options_.min_improvement == 0 || std::ssize(bests_) <= options_.patience) return false;
    const double gain = 1 - bests_.back() / bests_[bests_.size() - 1 - options_.patience];
    stagnant_ = gain < options_.min_improvement ? stagnant_ + 1 : 0;
    return stagnant_ >= options_.patience;
  }

  /// Resets each choice of the best point to its default where that is no slower, and returns
  /// whether any was reset.
  bool finish(int64_t round) {
    const std::optional<Trial> best = session_.best();
    if (!best || !session_.default_point()) return false;
    const Point& defaults = *session_.default_point();
    Point winner = best->point;
    std::vector<std::string> restored;
    for (size_t slot = 0; slot < winner.size(); ++slot) {
      if (winner[slot] == defaults[slot]) continue;
      Point plainer = winner;
      plainer[slot] = defaults[slot];
      session_.measure(plainer);
      const auto [plainer_time, winner_time] = compare(plainer, winner, true);
      if (plainer_time == kNoTime || plainer_time > winner_time) continue;
      winner = plainer;
      session_.choose(winner);
      restored.push_back(session_.choices()[slot].name);
    }
    session_.log(fmt::format("finishing round {}: put back {}", round,
                             restored.empty() ? "nothing" : join(restored)));
    return !restored.empty();
  }

  SearchSession& session_;
  const Options& options_;
  int64_t generations_;
  Points population_;
  /// The best time after each generation.
  std::vector<double> bests_;
  int64_t stagnant_ = 0;
};

}  // namespace

Point differential_trial(const Choices& choices, const Points& population, int64_t member,
                         double crossover_rate, SearchRandom& random) {
  Ints taken{member};
  while (std::ssize(taken) < kLeastPopulation) {
    const int64_t other = random.below(std::ssize(population));
    if (!contains(taken, other)) taken.push_back(other);
  }
  const Point& a = population[taken[1]];
  const Point& b = population[taken[2]];
  const Point& c = population[taken[3]];
  const Ints slots = free_slots(choices);
  const int64_t forced = any_of(slots, random);
  Point trial = population[member];
  for (const int64_t slot : slots) {
    if (slot == forced || random.chance(crossover_rate)) {
      trial[slot] = differential_value(choices[slot], a[slot], b[slot], c[slot], random);
    }
  }
  return trial;
}

DifferentialEvolutionSearch::DifferentialEvolutionSearch(const Options& options)
    : SearchAlgorithm("differential-evolution", options.seed), options_(checked(options)) {
  if (options.initial_population == Options::InitialPopulation::Auto) {
    options_.initial_population = initial_population_or(Options::InitialPopulation::Random);
  }
}

void DifferentialEvolutionSearch::run(SearchSession& session) {
  Evolution(session, options_).run();
}

}  // namespace minitvm::autoschedule
