#pragma once

// How algorithms begin and end.

#include <functional>
#include <string>

#include "jobs/search/points.h"

namespace minitvm::autoschedule {

/// The trials that have been made, and those that are expected.
int64_t expected_trials(const SearchSession& session);

/// The time of a known point. Timing it again may change that.
double time_of(SearchSession& session, const Point& point);
/// Sorts known points, the fastest first.
void sort_by_time(SearchSession& session, Points& points);
/// Up to `count` of the known, valid points, the fastest first.
Points fastest_known(const SearchSession& session, int64_t count);

/// The seeds, the default point, and up to `records` of the stored records.
Points starting_points(const SearchSession& session, int64_t records);

/// Measures `first`, and then random points until there are `size()` distinct candidates. The size
/// is asked for anew as the pace becomes known. Gives them the fastest first.
Points first_population(SearchSession& session, const Points& first,
                        const std::function<int64_t()>& size);

/// How many play a second round.
constexpr int64_t kRematches = 4;
/// Times the entrants side by side, the leading ones twice, and chooses the winner. If time is
/// short, the last are left out.
void play_off(SearchSession& session, const Points& entrants);

/// Such as "1.25 ms".
std::string time_text(double seconds);
/// The valid members' count, and their best, median and worst times.
std::string statistics(SearchSession& session, const Points& population);

}  // namespace minitvm::autoschedule
