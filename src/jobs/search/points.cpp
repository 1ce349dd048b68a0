#include "jobs/search/points.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace minitvm::autoschedule {
namespace {

int64_t other_value(const Choice& choice, int64_t value, SearchRandom& random) {
  if (choice.count == 1) return value;
  const int64_t other = random.below(choice.count - 1);
  return other < value ? other : other + 1;
}

int64_t prime_after(int64_t number) {
  for (++number;; ++number) {
    int64_t divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor == number) return number;
  }
}

}  // namespace

int64_t space_size(const Choices& choices) {
  int64_t size = 1;
  for (const Choice& choice : choices) {
    if (__builtin_mul_overflow(size, choice.count, &size)) return INT64_MAX;
  }
  return size;
}

bool is_point_of(const Choices& choices, const Point& point) {
  return std::ranges::equal(choices, point, [](const Choice& choice, int64_t value) {
    return 0 <= value && value < choice.count;
  });
}

std::vector<int64_t> free_slots(const Choices& choices) {
  std::vector<int64_t> slots;
  for (int64_t slot = 0; slot < std::ssize(choices); ++slot) {
    if (choices[slot].count > 1) slots.push_back(slot);
  }
  return slots;
}

int64_t nearby_value(const Choice& choice, int64_t value, SearchRandom& random) {
  if (choice.kind != Choice::Kind::Ordered || choice.count <= 2) {
    return other_value(choice, value, random);
  }
  const bool up = value == 0 || (value + 1 < choice.count && random.chance(0.5));
  return up ? value + 1 : value - 1;
}

int64_t mutated_value(const Choice& choice, int64_t value, SearchRandom& random) {
  return random.chance(0.6) ? nearby_value(choice, value, random)
                            : other_value(choice, value, random);
}

Point crossed(Point first, const Point& second, SearchRandom& random) {
  for (size_t slot = 0; slot < first.size(); ++slot) {
    if (random.chance(0.5)) first[slot] = second[slot];
  }
  return first;
}

Grid::Grid(const Choices& choices) : size_(space_size(choices)) {
  int64_t prime = 1;
  for (const Choice& choice : choices) {
    // A stride near count / phi leaves the most even gaps, and one that is coprime to the count
    // reaches every value.
    auto stride = static_cast<int64_t>(static_cast<double>(choice.count) / std::numbers::phi);
    while (std::gcd(stride, choice.count) != 1) ++stride;
    prime = prime_after(prime);
    axes_.push_back({choice.count, stride, std::sqrt(static_cast<double>(prime))});
  }
}

// Plain counting would leave the slow digits at 0. So each digit is shifted by an amount that
// depends on the faster digits alone, which keeps the order a permutation. Multiples of the roots
// of different primes are evenly spread, also jointly.
std::optional<Point> Grid::next() {
  if (position_ == size_) return std::nullopt;
  Point point;
  __int128_t period = 1;
  for (const Axis& axis : axes_) {
    const __int128_t digit = position_ / period % axis.count;
    const double turn = std::fmod(static_cast<double>(position_ % period) * axis.shear, 1);
    const auto shift = static_cast<int64_t>(turn * static_cast<double>(axis.count));
    point.push_back(static_cast<int64_t>((digit * axis.stride + shift) % axis.count));
    if (period <= position_) period *= axis.count;  // a longer one would change nothing
  }
  ++position_;
  return point;
}

}  // namespace minitvm::autoschedule
