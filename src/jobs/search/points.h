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
/// The slots that have more than one value.
std::vector<int64_t> free_slots(const Choices& choices);

/// Another value: the next one up or down if they are ordered, and otherwise any.
int64_t nearby_value(const Choice& choice, int64_t value, SearchRandom& random);
/// Another value: a nearby one, or now and then any.
int64_t mutated_value(const Choice& choice, int64_t value, SearchRandom& random);
/// Takes each slot from either parent.
Point crossed(Point first, const Point& second, SearchRandom& random);

template <class T>
const T& any_of(const std::vector<T>& items, SearchRandom& random) {
  return items[random.below(static_cast<int64_t>(items.size()))];
}

/// Every point once, in an order whose every beginning is spread over all the choices' values.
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
