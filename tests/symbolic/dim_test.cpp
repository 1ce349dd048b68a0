#include "support/symbolic/dim.h"

#include <gtest/gtest.h>

#include <random>

#include "support/base/checked.h"
#include "support/symbolic/bounds.h"
#include "support/symbolic/condition.h"
#include "support/symbolic/length.h"
#include "support/symbolic/shape.h"

namespace minitvm {
namespace {

/// A Dim beside its value at one point, worked out in plain integers.
struct Sample {
  Dim dim;
  int64_t value;
};

class RandomDims {
 public:
  explicit RandomDims(int seed) : random_(seed) {
    const Symbol n("n");
    add(n, pick(1, 9));
    add(Symbol("m"), pick(0, 9));
    add(Symbol("s", {-20, 20}), pick(-20, 20));
    add(Symbol::index("i", n), pick(0, leaves_[0].value - 1));
    add(Symbol::index("j", 4), pick(0, 3));
  }

  Sample make(int depth) {
    if (depth == 0) return pick(0, 2) == 0 ? constant(-9, 9) : leaves_[pick(0, 4)];
    const Sample a = make(depth - 1);
    const Sample b = make(static_cast<int>(pick(0, depth - 1)));
    const Sample d = divisor();
    switch (pick(0, 7)) {
      case 0: return {a.dim + b.dim, a.value + b.value};
      case 1: return {a.dim - b.dim, a.value - b.value};
      case 2: return {a.dim * b.dim, a.value * b.value};
      case 3: return {a.dim * d.dim + b.dim, (a.value * d.value) + b.value};
      case 4: return {floordiv(a.dim, d.dim), floor_div(a.value, d.value)};
      case 5: return {mod(a.dim, d.dim), a.value - (floor_div(a.value, d.value) * d.value)};
      case 6: return {min(a.dim, b.dim), std::min(a.value, b.value)};
      default: return {max(a.dim, b.dim), std::max(a.value, b.value)};
    }
  }

  int64_t at_point(const Dim& dim) const { return substitute(dim, point_).constant_term(); }
  const SymbolSet& indices() const { return indices_; }

 private:
  void add(const Symbol& symbol, int64_t value) {
    leaves_.push_back({symbol, value});
    point_.emplace(symbol, value);
    if (symbol.is_index()) indices_.insert(symbol);
  }

  int64_t pick(int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  Sample constant(int64_t low, int64_t high) {
    const int64_t value = pick(low, high);
    return {value, value};
  }

  Sample divisor() {
    const int64_t kind = pick(0, 4);
    if (kind == 0) return leaves_[0];
    if (kind == 1) return {leaves_[1].dim + 2, leaves_[1].value + 2};
    return constant(1, 8);
  }

  std::mt19937 random_;
  std::vector<Sample> leaves_;
  Substitution point_;
  SymbolSet indices_;
};

TEST(Dim, ArithmeticBoundsAndProofsAgreeWithEvaluation) {
  for (int seed = 0; seed < 4000; ++seed) {
    RandomDims dims(seed);
    const auto [dim, value] = dims.make(1 + (seed % 4));
    SCOPED_TRACE(testing::Message() << "seed " << seed << ": " << to_string(dim));
    ASSERT_EQ(dims.at_point(dim), value);
    ASSERT_LE(dim.range().low, value);
    ASSERT_GE(dim.range().high, value);
    ASSERT_NE(decide(at_most(dim, value - 1)), Truth::Yes);
    ASSERT_NE(decide(at_most(value + 1, dim)), Truth::Yes);
    ASSERT_NE(decide(equal(dim, value)), Truth::No);
    ASSERT_LE(dims.at_point(lower_bound(dim, dims.indices()).value_or(dim)), value);
    ASSERT_GE(dims.at_point(upper_bound(dim, dims.indices()).value_or(dim)), value);
  }
}

TEST(Dim, EqualPolynomialsHaveOneForm) {
  const Dim a = Symbol("a");
  const Dim b = Symbol("b");
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(floordiv(floordiv(a, 2), 3), floordiv(a, 6));
  EXPECT_EQ(floordiv(a * b * 12, b * 4), a * 3);
  EXPECT_EQ(min(min(a, 512), 2), min(2, a));
  EXPECT_EQ(min(a, INT64_MAX), a);
  EXPECT_EQ(to_string(b * 2 - a + floordiv(a + 1, 2) - 1), "2*b + floordiv(a + 1, 2) - a - 1");
}

TEST(Dim, CoordinatesAndPositionsCancel) {
  const Dim n = Symbol("n");
  const Dims shape{Symbol("b"), n - 2, 12, n};
  const Dim position = Symbol::index("p", product(shape));
  EXPECT_EQ(flatten(unflatten(position, shape), shape), position);
  const Dims index = map_each(shape, [](const Dim& e) { return Dim(Symbol::index("i", e)); });
  EXPECT_EQ(unflatten(flatten(index, shape), shape), index);
}

TEST(Dim, ComparisonsAnswerYesNoOrUnknown) {
  const Dim n = Symbol("n");
  const Dim m = Symbol("m");
  EXPECT_EQ(decide(at_most(min(n, 512), n)), Truth::Yes);
  EXPECT_EQ(decide(in_range(mod(n, 7), 7)), Truth::Yes);
  EXPECT_EQ(decide(in_range(mod(n, m + 1), m + 1)), Truth::Yes);
  EXPECT_EQ(decide(equal(n + 1, n)), Truth::No);
  EXPECT_EQ(decide(equal(n, m)), Truth::Unknown);
}

TEST(Dim, OverflowIsAnError) { EXPECT_THROW(Dim(INT64_MAX) * 2, Error); }

TEST(Dim, ShorteningKeepsTheValueWhereTheExtentsAreNotNegative) {
  for (int seed = 0; seed < 200; ++seed) {
    RandomDims random(seed);
    const Sample sample = random.make(3);
    Dims extents;
    for (const Symbol& symbol : symbols_of(sample.dim)) {
      extents.push_back((Dim(symbol) - random.at_point(symbol)) * 3 + seed % 5);
    }
    ASSERT_EQ(random.at_point(shortened(sample.dim, extents)), sample.value) << "seed " << seed;
  }
}

TEST(Dim, AFormulaCannotDoubleWithoutEnd) {
  const Dim n = Symbol("n");
  const auto repeat = [&](const auto& step) {
    Dim dim = n;
    for (int i = 0; i < 60; ++i) dim = step(dim);
  };
  EXPECT_THROW(repeat([](const Dim& x) { return x * x; }), Error);
  EXPECT_THROW(repeat([&](const Dim& x) { return min(x + n, 2 * x - 7); }), Error);
}

}  // namespace
}  // namespace minitvm
