#include <minitvm/search_algorithms.h>

#include <algorithm>
#include <utility>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {

std::string to_string(Measurement::Status status) {
  switch (status) {
    case Measurement::Status::Valid: return "valid";
    case Measurement::Status::Refused: return "refused";
    case Measurement::Status::CompileFailed: return "compile failed";
    case Measurement::Status::Crashed: return "crashed";
    case Measurement::Status::TimedOut: return "timed out";
    case Measurement::Status::WrongResult: return "wrong result";
  }
  internal_error("unknown status");
}

std::string SearchProblem::identity(const Point& point) const { return minitvm::to_string(point); }

// SplitMix64.
uint64_t SearchRandom::next() {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

int64_t SearchRandom::below(int64_t count) {
  if (count < 1) fail("there is no random number from 0 to below {}", count);
  return static_cast<int64_t>((static_cast<__uint128_t>(next()) * count) >> 64);
}

double SearchRandom::uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }

Point SearchRandom::point(const std::vector<Choice>& choices) {
  return map_each(choices, [&](const Choice& choice) { return below(choice.count); });
}

SearchAlgorithm::SearchAlgorithm(std::string name, uint64_t seed, int64_t max_trials)
    : name_(std::move(name)), seed_(seed), max_trials_(max_trials) {}

SearchStats SearchAlgorithm::search(SearchProblem& problem, const SearchLimits& limits) {
  SearchLimits tighter = limits;
  if (max_trials_ > 0) tighter.trials = std::min(tighter.trials, max_trials_);
  SearchSession session(problem, tighter, seed_);
  const auto keep_stats = [&] {
    stats_ = session.stats();
    stats_.algorithm = name_;
  };
  try {
    run(session);
    session.hold_final();
  } catch (...) {
    keep_stats();  // an interrupted search has still found something
    throw;
  }
  keep_stats();
  return stats_;
}

}  // namespace minitvm::autoschedule
