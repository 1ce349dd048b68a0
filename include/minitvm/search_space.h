#pragma once

#include <minitvm/schedule.h>
#include <minitvm/search.h>

#include <minitvm/detail.h>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace minitvm::autoschedule {

/// A set of schedules, one for each point. Some may be illegal. A declared space's schedule holds
/// a transform or a few for each declaration, in their order.
class SearchSpace {
 public:
  SearchSpace() = default;

  /// Adds a transform that every schedule has.
  SearchSpace& add_transform(const std::string& loop, const ScheduleParam& param);
  SearchSpace& add_split(const std::string& loop, const std::vector<int64_t>& factors);
  /// Each loop takes one of its own list of sizes.
  SearchSpace& add_tile(const std::vector<std::string>& loops,
                        const std::vector<std::vector<int64_t>>& sizes);
  /// Adds a choice of whether to apply a transform.
  SearchSpace& add_flag(const std::string& loop, const ScheduleParam& param);
  SearchSpace& add_enumeration(const std::string& name, const std::vector<ScheduleConfig>& options);
  /// Adds a choice among all orders of the loops.
  SearchSpace& add_order(const std::vector<std::string>& loops);

  const std::vector<Choice>& choices() const { return choices_; }
  /// The number of points, which may be too large for an integer.
  double size() const;
  /// Returns `count` distinct points, or all of them if there are fewer.
  std::vector<Point> sample(int64_t count, uint64_t seed = 42) const;
  /// The first points, with the last choice changing fastest.
  std::vector<Point> enumerate(int64_t limit = 100000) const;
  /// Returns the points that differ in one choice. An ordered choice differs by one step.
  std::vector<Point> neighbours(const Point& point) const;

  ScheduleConfig config(const Point& point) const;
  /// Returns the default schedule's point, if the space was derived from a kernel.
  const std::optional<Point>& default_point() const { return default_point_; }

  /// What a point chooses, by name: a factor, 0 or 1, or an option's position. In this form a point
  /// carries over to the space of a similar kernel, where `nearest` finds the closest match.
  using Values = std::map<std::string, int64_t>;
  Values values(const Point& point) const;
  Point nearest(const Values& values) const;

 private:
  friend struct detail::Internals;
  /// The transforms for a point.
  using Rule = std::function<ScheduleConfig(const Point&)>;
  SearchSpace(std::vector<Choice> choices, std::vector<std::vector<int64_t>> values,
              Point default_point, Rule rule);

  void add_choice(const std::string& name, Choice::Kind kind, std::vector<int64_t> values);
  void add_rule(Rule rule) { rules_.push_back(std::move(rule)); }
  void expect_inside(const Point& point) const;

  std::vector<Choice> choices_;
  std::vector<std::vector<int64_t>> values_;
  std::vector<Rule> rules_;
  std::optional<Point> default_point_;
};

}  // namespace minitvm::autoschedule
