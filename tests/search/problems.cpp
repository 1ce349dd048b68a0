#include "search/problems.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "support/base/containers.h"

namespace minitvm::autoschedule {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Roughly normal, with deviation 1.
double bell(SearchRandom& random) {
  return 2 * (random.uniform() + random.uniform() + random.uniform() - 1.5);
}

// Slots 0 to 2 are tiles, 3 to 5 are blocks, 6 is a flag that 7 and 8 depend on, and 9 to 11 are
// on their own. Each group of three adds a term to the logarithm of the time.
constexpr int kGroups = 4;
using Terms = std::vector<std::vector<double>>;

std::vector<Choice> kernel_choices() {
  using enum Choice::Kind;
  return {{"rows", Ordered, 8},      {"columns", Ordered, 5}, {"unroll", Ordered, 4},
          {"block_m", Ordered, 7},   {"block_n", Ordered, 7}, {"block_k", Ordered, 6},
          {"pack", Flag, 2},         {"panel", Ordered, 6},   {"prefetch", Ordered, 4},
          {"order", Enumeration, 6}, {"tasks", Ordered, 5},   {"cache", Flag, 2}};
}

Point canonical_kernel(Point point) {
  if (point[6] == 0) point[7] = point[8] = 0;
  return point;
}

/// Each group's term, by its three values as octal digits.
Terms random_terms(SearchRandom& random) {
  const std::vector<Choice> choices = kernel_choices();
  Terms terms(kGroups, std::vector<double>(512, kInfinity));
  for (int group = 0; group < kGroups; ++group) {
    std::vector<std::vector<double>> own;
    std::vector<double> centres;
    for (int slot = 3 * group; slot < 3 * group + 3; ++slot) {
      const auto last = static_cast<double>(choices[slot].count - 1);
      const double weight = (group == 0 ? 1.2 : 0.5) * std::pow(random.uniform(), 2);
      centres.push_back(random.uniform() * last);
      own.push_back(map_each(sequence(0, choices[slot].count), [&](int64_t value) {
        if (choices[slot].kind != Choice::Kind::Ordered) return weight * random.uniform();
        const double off = std::abs(static_cast<double>(value) - centres.back()) / last;
        return 2 * weight * std::pow(off, 1.5) + 0.015 * bell(random);
      }));
    }
    for (int digits = 0; digits < 512; ++digits) {
      const int a = digits / 64;
      const int b = digits / 8 % 8;
      const int c = digits % 8;
      if (a >= std::ssize(own[0]) || b >= std::ssize(own[1]) || c >= std::ssize(own[2])) continue;
      if (group == 0 && (a + 1) * (b + 1) > 20) continue;
      const double ridge = group < 2 ? 0.06 * std::abs(a - centres[0] + b - centres[1]) : 0;
      terms[group][digits] = own[0][a] + own[1][b] + own[2][c] + ridge + 0.01 * bell(random);
      if (group == 2 && a == 0) terms[group][digits] = own[0][0] + 0.08;
    }
  }
  return terms;
}

double total(const Terms& terms, const Point& point) {
  double sum = 0;
  for (int group = 0; group < kGroups; ++group) {
    sum += terms[group][64 * point[3 * group] + 8 * point[3 * group + 1] + point[3 * group + 2]];
  }
  return sum;
}

}  // namespace

std::vector<Choice> ordered(int slots, int64_t count) {
  return map_each(sequence(0, slots), [&](int64_t slot) {
    return Choice{"x" + std::to_string(slot), Choice::Kind::Ordered, count};
  });
}

Synthetic::Synthetic(std::vector<Choice> choices) : space(std::move(choices)) {
  cost = [](const Point& point) {
    double seconds = 1e-3;
    double weight = 1e-4;
    for (const int64_t value : point) {
      seconds += weight * std::abs(static_cast<double>(value - 2));
      weight *= 1.1;
    }
    return seconds;
  };
}

SearchLimits Synthetic::limits(int64_t trials, double seconds) {
  return {.trials = trials,
          .seconds = seconds,
          .log = [this](const std::string& line) { log.push_back(line); },
          .clock = [this] { return now; }};
}

std::vector<Point> Synthetic::timed() const {
  std::vector<Point> points;
  for (const std::vector<Point>& call : calls) append(points, call);
  return points;
}

std::vector<std::string> Synthetic::logged(const std::string& beginning) const {
  std::vector<std::string> lines = log;
  std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(beginning); });
  return lines;
}

std::vector<Measurement> Synthetic::measure(const std::vector<Point>& points) {
  calls.push_back(points);
  return map_each(points, [&](const Point& point) -> Measurement {
    now += seconds_per_timing;
    if (outcome) return outcome(point);
    const double seconds = cost(point);
    if (seconds == kInfinity) return {.status = Measurement::Status::Refused, .cause = "illegal"};
    return {.seconds = seconds};
  });
}

std::string Synthetic::identity(const Point& point) const {
  ++identities;
  return SearchProblem::identity(canonical(point));
}

double Synthetic::estimate(const Point& point) const {
  ++estimates;
  return guess ? guess(point) : 1;
}

KernelLike::KernelLike(uint64_t seed, double model_error) : Synthetic(kernel_choices()) {
  SearchRandom random(seed + 1000);
  const Terms truth = random_terms(random);
  const Terms error = random_terms(random);
  batch = 2;
  canonical = canonical_kernel;
  cost = [truth](const Point& point) { return 1e-3 * std::exp(total(truth, point)); };
  guess = [=](const Point& point) {
    if (total(truth, point) == kInfinity) return kInfinity;
    return 5e-4 * std::exp(total(truth, point) + model_error * total(error, point));
  };
  outcome = [this, noise = SearchRandom(seed)](const Point& point) mutable -> Measurement {
    if (cost(point) == kInfinity) return {.status = Measurement::Status::Refused};
    const double outlier = noise.chance(0.02) ? 1.5 : 1;
    return {.seconds = cost(point) * outlier * (1 + 0.03 * bell(noise))};
  };

  double lowest = 0;
  for (const std::vector<double>& term : truth) lowest += std::ranges::min(term);
  best_seconds = 1e-3 * std::exp(lowest);
  // Downhill from a random point, but not all the way.
  const double aim = best_seconds * (1.2 + 0.2 * random.uniform());
  Point point = random.point(space);
  while (cost(point) > aim) {
    Point next = point;
    const int64_t first = 3 * random.below(kGroups);
    for (int64_t slot = first; slot < first + 3; ++slot)
      next[slot] = random.below(space[slot].count);
    if (cost(next) <= cost(point) && cost(next) >= 1.1 * best_seconds) point = next;
  }
  start = point;
}

std::vector<Point> tried(const SearchStats& stats) {
  return map_each(stats.history, [](const Trial& trial) { return trial.point; });
}

}  // namespace minitvm::autoschedule
