#include <minitvm/search_space.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

using Names = std::vector<std::string>;

ScheduleConfig only(const std::string& loop, const ScheduleParam& param) {
  return ScheduleConfig().add_transform(loop, param);
}

Ints sorted_factors(const std::string& loop, const Ints& factors) {
  const std::set<int64_t> distinct(factors.begin(), factors.end());
  if (!distinct.empty() && *distinct.begin() < 1) {
    fail("{} is no usable factor for {}", *distinct.begin(), loop);
  }
  return {distinct.begin(), distinct.end()};
}

}  // namespace

SearchSpace::SearchSpace(std::vector<Choice> choices, std::vector<Ints> values, Point default_point,
                         Rule rule)
    : choices_(std::move(choices)),
      values_(std::move(values)),
      rules_{std::move(rule)},
      default_point_(std::move(default_point)) {}

void SearchSpace::add_choice(const std::string& name, Choice::Kind kind, Ints values) {
  if (values.empty()) fail("the choice '{}' has no options", name);
  const bool is_taken = std::ranges::count(choices_, name, &Choice::name) != 0;
  choices_.push_back(
      {is_taken ? fmt::format("{} ({})", name, choices_.size()) : name, kind, std::ssize(values)});
  values_.push_back(std::move(values));
  if (default_point_) default_point_->push_back(0);
}

SearchSpace& SearchSpace::add_transform(const std::string& loop, const ScheduleParam& param) {
  add_rule([config = only(loop, param)](const Point&) { return config; });
  return *this;
}

SearchSpace& SearchSpace::add_split(const std::string& loop, const Ints& factors) {
  const Ints options = sorted_factors(loop, factors);
  const size_t slot = choices_.size();
  add_choice("split " + loop, Choice::Kind::Ordered, options);
  add_rule([=](const Point& at) { return only(loop, ScheduleParam::split(options[at[slot]])); });
  return *this;
}

SearchSpace& SearchSpace::add_tile(const Names& loops, const std::vector<Ints>& sizes) {
  if (loops.empty() || loops.size() != sizes.size() || contains(sizes, Ints())) {
    fail("a tile takes some sizes for each of its loops");
  }
  const auto options = map_each(sequence(0, loops.size()),
                                [&](int64_t i) { return sorted_factors(loops[i], sizes[i]); });
  const size_t first = choices_.size();
  for (size_t i = 0; i < loops.size(); ++i) {
    add_choice("tile " + loops[i], Choice::Kind::Ordered, options[i]);
  }
  add_rule([=](const Point& at) {
    const Ints chosen =
        map_each(sequence(0, loops.size()), [&](int64_t i) { return options[i][at[first + i]]; });
    return only(loops[0], ScheduleParam::tile(part(loops, 1), chosen));
  });
  return *this;
}

SearchSpace& SearchSpace::add_flag(const std::string& loop, const ScheduleParam& param) {
  const ScheduleConfig on = only(loop, param);
  const size_t slot = choices_.size();
  add_choice(to_string(param.transform) + " " + loop, Choice::Kind::Flag, {0, 1});
  add_rule([=](const Point& at) { return at[slot] != 0 ? on : ScheduleConfig(); });
  return *this;
}

SearchSpace& SearchSpace::add_enumeration(const std::string& name,
                                          const std::vector<ScheduleConfig>& options) {
  const size_t slot = choices_.size();
  add_choice(name, Choice::Kind::Enumeration, sequence(0, options.size()));
  add_rule([=](const Point& at) { return options[at[slot]]; });
  return *this;
}

/// Each choice picks the next loop from those that are left.
SearchSpace& SearchSpace::add_order(const Names& loops) {
  if (loops.empty()) fail("an order takes some loops");
  const size_t first = choices_.size();
  for (size_t i = 0; i + 1 < loops.size(); ++i) {
    add_choice(fmt::format("place {} of {}", i, join(loops, " ")), Choice::Kind::Enumeration,
               sequence(0, loops.size() - i));
  }
  add_rule([=](const Point& at) {
    Names order = loops;
    for (size_t i = 0; i + 1 < loops.size(); ++i) {
      const auto picked = order.begin() + i + at[first + i];
      std::rotate(order.begin() + i, picked, picked + 1);
    }
    return only(order[0], ScheduleParam::reorder(part(order, 1)));
  });
  return *this;
}

double SearchSpace::size() const {
  double points = 1;
  for (const Choice& choice : choices_) points *= static_cast<double>(choice.count);
  return points;
}

std::vector<Point> SearchSpace::sample(int64_t count, uint64_t seed) const {
  if (count < 0) fail("cannot sample {} points", count);
  std::mt19937_64 engine(seed);
  std::set<Point> seen;
  std::vector<Point> points;
  while (std::ssize(points) < count && static_cast<double>(points.size()) < size()) {
    const Point point = map_each(choices_, [&](const Choice& choice) {
      return static_cast<int64_t>(engine() % static_cast<uint64_t>(choice.count));
    });
    if (seen.insert(point).second) points.push_back(point);
  }
  return points;
}

std::vector<Point> SearchSpace::enumerate(int64_t limit) const {
  std::vector<Point> points;
  for (Point point(choices_.size());
       std::ssize(points) < limit && static_cast<double>(points.size()) < size();) {
    points.push_back(point);
    for (size_t i = point.size(); i-- > 0 && ++point[i] == choices_[i].count;) point[i] = 0;
  }
  return points;
}

std::vector<Point> SearchSpace::neighbours(const Point& point) const {
  expect_inside(point);
  std::vector<Point> points;
  for (size_t i = 0; i < point.size(); ++i) {
    for (const int64_t value : sequence(0, choices_[i].count)) {
      const int64_t steps = std::abs(value - point[i]);
      if (steps == 1 || (steps > 1 && choices_[i].kind != Choice::Kind::Ordered)) {
        points.emplace_back(point)[i] = value;
      }
    }
  }
  return points;
}

ScheduleConfig SearchSpace::config(const Point& point) const {
  expect_inside(point);
  ScheduleConfig config;
  for (const Rule& rule : rules_) config.append(rule(point));
  return config;
}

SearchSpace::Values SearchSpace::values(const Point& point) const {
  expect_inside(point);
  Values values;
  for (size_t i = 0; i < point.size(); ++i) values[choices_[i].name] = values_[i][point[i]];
  return values;
}

Point SearchSpace::nearest(const Values& values) const {
  Point point = default_point_.value_or(Point(choices_.size()));
  for (size_t i = 0; i < point.size(); ++i) {
    const auto wanted = values.find(choices_[i].name);
    if (wanted == values.end()) continue;
    const auto distance = [&](int64_t value) {
      return std::abs(static_cast<double>(value) - static_cast<double>(wanted->second));
    };
    point[i] = std::ranges::min_element(values_[i], {}, distance) - values_[i].begin();
  }
  return point;
}

void SearchSpace::expect_inside(const Point& point) const {
  if (point.size() != choices_.size()) {
    fail("the space has {} choices, and the point {}", choices_.size(), point.size());
  }
  for (size_t i = 0; i < point.size(); ++i) {
    if (point[i] < 0 || point[i] >= choices_[i].count) {
      fail("'{}' has {} options, and the point asks for number {}", choices_[i].name,
           choices_[i].count, point[i]);
    }
  }
}

}  // namespace minitvm::autoschedule
