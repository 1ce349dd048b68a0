#pragma once

#include <minitvm/search_algorithms.h>

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

namespace minitvm::autoschedule {

using Choices = std::vector<Choice>;
using Points = std::vector<Point>;

constexpr double kNoTime = std::numeric_limits<double>::infinity();

/// How many points there are, or the largest int64_t if there are more.
int64_t space_size(const Choices& choices);
bool is_point_of(const Choices& choices, const Point& point);
/// The positions of the choices that have more than one value. Such a position is called a slot.
std::vector<int64_t> free_slots(const Choices& choices);

/// A different value, which is the next one up or down if the values are ordered, and otherwise
/// any.
int64_t nearby_value(const Choice& choice, int64_t value, SearchRandom& random);
/// A different value, which is usually a nearby one and occasionally any.
int64_t mutated_value(const Choice& choice, int64_t value, SearchRandom& random);
/// Takes each slot from either parent.
Point crossed(Point first, const Point& second, SearchRandom& random);

template <class T>
const T& any_of(const std::vector<T>& items, SearchRandom& random) {
  return items[random.below(static_cast<int64_t>(items.size()))];
}

/// Enumerates every point once. Each prefix of the order is spread evenly over the values of all
/// the choices.
class Grid {
 public:
  explicit Grid(const Choices& choices);

  std::optional<Point> next();

 private:
  struct Axis {
    int64_t count;
    int64_t stride;
    double shear;
  };

  std::vector<Axis> axes_;
  int64_t size_;
  int64_t position_ = 0;
};

}  // namespace minitvm::autoschedule
