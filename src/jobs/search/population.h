#pragma once

// What the search algorithms have in common: choosing the first points, and choosing the final
// winner.

#include <functional>
#include <string>

#include "jobs/search/points.h"

namespace minitvm::autoschedule {

/// The total number of trials that the search is expected to make, including those made so far.
int64_t expected_trials(const SearchSession& session);

/// The time of a known point. Timing it again may change that.
double time_of(SearchSession& session, const Point& point);
/// Sorts known points, the fastest first.
void sort_by_time(SearchSession& session, Points& points);
/// Up to `count` of the known, valid points, the fastest first.
Points fastest_known(const SearchSession& session, int64_t count);

/// The seeds, the default point, and up to `records` of the stored records.
Points starting_points(const SearchSession& session, int64_t records);

/// Measures `first`, and then random points until there are `size()` distinct candidates, and
/// returns them with the fastest first. `size` is called repeatedly, since its answer changes as
/// the time of a trial becomes known.
Points first_population(SearchSession& session, const Points& first,
                        const std::function<int64_t()>& size);

/// This many finalists are timed in a second round.
constexpr int64_t kSecondRound = 4;
/// Times the entrants again side by side, the leading ones twice, and makes the fastest the
/// search's result. If time is short, the last entrants are left out.
void choose_winner(SearchSession& session, const Points& entrants);

/// Formats a time, as in "1.25 ms".
std::string time_text(double seconds);
/// The valid members' count, and their best, median and worst times.
std::string statistics(SearchSession& session, const Points& population);

}  // namespace minitvm::autoschedule
