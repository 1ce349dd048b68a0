// Cuppen's divide and conquer method for a symmetric tridiagonal matrix, from the bottom up.
//
// Tearing the matrix between two rows leaves two blocks and a term of rank one. Once the blocks are
// solved, what remains is diag(d) + w transpose(w). Its eigenvalues are the roots of the secular
// function 1 + sum(w^2 / (d - x)): there is one above each pole d, before the next. All the merges
// of one level are done at once, as a batch.
//
// The usual method deflates equal poles and tiny weights, which makes sizes depend on the data.
// Here poles are moved apart and weights are raised instead, by less than the rounding error. The
// vectors are orthogonal all the same, by the method of Gu and Eisenstat: each root is held as its
// distance from the nearest pole, and the weights are computed again from the roots.

#include <bit>
#include <cmath>

#include "graph/linalg/matrix.h"
#include "graph/linalg/spectral.h"
#include "graph/linalg/steps.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"

namespace minitvm::nn::linalg {
namespace {

// The matrix is scaled so that its elements are at most 1. These two are in units of epsilon.
constexpr double kPoleSpacing = 1.0 / 256;
constexpr double kLeastWeight = 1.0 / 16;
/// The diagonal is padded with this, which is above every eigenvalue of the scaled matrix.
constexpr double kPadding = 4;

/// Poles, with their places in ascending order as floats. Each stands for its value plus
/// kPoleSpacing for each place, which no float could hold.
struct Poles {
  Array values;
  Array places;

  Poles turned() const { return {transposed(values), transposed(places)}; }
};

/// Gives a - b to a small relative error, since the two terms have the same sign.
Array separation(const Poles& a, const Poles& b) {
  return (a.values - b.values) + (a.places - b.places) * (kPoleSpacing * epsilon_of(a.values));
}

/// Gives the poles that have these places, as a row.
Poles poles_at(const Poles& poles, const Array& places) {
  return {sum(where(equal(poles.places, places), poles.values, 0), {-2}, Keep::Axes), places};
}

/// The roots of a secular function. Each is a pole plus an offset.
struct Roots {
  Poles origins;
  Array offsets;
};

/// Gives the secular function and its slope times the offset, at a column of points. The poles are
/// a row here, so that both sums can use a row of quotients while it is in cache.
std::pair<Array, Array> secular(const Poles& poles, const Array& squares, const Roots& points) {
  const Array inverses = 1 / (separation(poles, points.origins) - points.offsets);
  const Array terms = squares * inverses;
  return {1 + sum(terms, {-1}, Keep::Axes),
          sum(terms * (inverses * points.offsets), {-1}, Keep::Axes)};
}

/// The secular function times the offset is convex between a pole and the next. So Newton's method
/// on that product, from an offset that is too large, closes in on the root and never passes it. A
/// step is a ratio of terms of one sign, and so is accurate however small the offset becomes.
Array refined(const Poles& poles, const Array& squares, const Roots& start) {
  // A step halves the offset at worst, and this many do so through all its possible range.
  constexpr int64_t kMostSteps = 200;
  const auto step = [&](const Arrays& state) -> Arrays {
    const Array& offsets = state[0];
    const auto [value, slope] = secular(poles, squares, {start.origins, offsets});
    const Array excess = value / slope;
    const Array moves = greater(excess, 2 * epsilon_of(excess));
    return {reduce_all(ScalarOp::Or, moves), where(moves, offsets / (1 + excess), offsets)};
  };
  return until_settled(kMostSteps, {start.offsets}, step)[0];
}

/// Starts from the middle of each interval, whose sign tells which end the root is nearer to.
Roots secular_roots(const Poles& column, const Array& weights) {
  const Poles poles = column.turned();
  const Array squares = transposed(weights * weights);
  const Array places = cast(row_numbers(weights), weights.dtype());
  const Poles below = poles_at(column, transposed(places)).turned();
  const Poles above = poles_at(column, transposed(places + 1)).turned();
  const Array is_last = equal(above.places, height(weights));
  const Array reach =
      where(is_last, sum(squares, {-1}, Keep::Axes), separation(above, below) * 0.5);
  const Array is_upward = is_last | greater_equal(secular(poles, squares, {below, reach}).first, 0);
  const Poles origins{where(is_upward, below.values, above.values),
                      where(is_upward, below.places, above.places)};
  const Array offsets = refined(poles, squares, {origins, where(is_upward, reach, -reach)});
  return {origins.turned(), transposed(offsets)};
}

/// Most elements of the vectors decay from level to level. Arithmetic on subnormal numbers is slow
/// on many processors, so they are dropped long before that.
Array without_traces(const Array& x) {
  return where(less(abs(x), std::pow(epsilon_of(x), 2)), 0, x);
}

/// All that the eigenvectors of diag(d) + w transpose(w) follow from. The poles and weights are
/// columns, and the roots are a row.
struct Merge {
  Poles poles;
  Array weights;
  Roots roots;

  /// Gives each pole minus each root.
  Array gaps() const { return separation(poles, roots.origins) - roots.offsets; }

  Array vectors() const {
    // The offset, which is a root's smallest gap, keeps the squares from overflowing.
    const Array x = weights * (abs(roots.offsets) / gaps());
    return without_traces(x * (1 / sqrt(sum(x * x, {-2}, Keep::Axes))));
  }
};

Merge merged(const Array& d, const Array& w) {
  const Poles poles{d, cast(ranks_of(d), d.dtype())};
  const Array sizes = maximum(abs(w), kLeastWeight * epsilon_of(w));
  Merge merge{poles, w, secular_roots(poles, sizes)};
  // Löwner's formula gives the weights for which the roots that were found are exact.
  const Poles sorted = poles_at(poles, cast(column_numbers(merge.roots.offsets), d.dtype()));
  const Array between = where(equal(poles.places, sorted.places), 1, separation(poles, sorted));
  const Array exact = sqrt(reduce(ScalarOp::Mul, abs(merge.gaps() / between), {-1}, Keep::Axes));
  merge.weights = where(less(w, 0), -exact, exact);
  return merge;
}

/// The sizes of the blocks that are merged in pairs at each level: 1, 2, 4 and so on.
struct Levels {
  Array halves;
  /// The size of the last merge, to which the matrix is padded.
  Dim whole;

  Dim count() const { return halves.extent(0); }
  Dim half(const Array& scalar) const {
    return scalar.builder().read(scalar.value(), {1, std::max<int64_t>(whole.range().high / 2, 1)});
  }
};

Levels levels_for(ir::Builder& builder, const Dim& n) {
  constexpr int64_t kMostLevels = 31;
  const Array powers = map(ScalarOp::ShiftLeft, {1, iota(builder, kMostLevels)});
  if (n.as_constant()) {
    const auto whole = std::bit_ceil(static_cast<uint64_t>(n.constant_term()));
    return {slice(powers, 0, 0, std::countr_zero(whole)), static_cast<int64_t>(whole)};
  }
  const auto total = [&](const Array& terms, Interval range) {
    return builder.read(sum(where(less(powers, n), terms, 0), {0}).value(), range);
  };
  return {slice(powers, 0, 0, total(scalar(builder, 1), {0, kMostLevels})),
          1 + total(powers, {0, int64_t{1} << kMostLevels})};
}

/// Views columns of the padded length as one matrix for each merge of a level.
struct Pairs {
  Dims batch;
  Dim whole;
  Dim half;

  Dims merges() const { return joined(batch, {floordiv(whole, 2 * half)}); }
  Array column(const Array& x) const { return reshape(x, joined(merges(), {2 * half, 1})); }
  Array row(const Array& x) const { return reshape(x, joined(merges(), {1, 2 * half})); }
  Array flat(const Array& x) const { return reshape(x, joined(batch, {whole, 1})); }
};

}  // namespace

// The first loop finds the values, for which it needs only the first and last element of each
// vector. The second multiplies out the vectors, and is dead code if they are not used.
Eigh tridiagonal_eigh(const Array& diagonal, const Array& beside) {
  const Dim& n = height(diagonal);
  const Levels levels = levels_for(diagonal.builder(), n);
  const Array largest = maximum(largest_of(diagonal), largest_of(beside));
  const auto scaled = [&](const Array& x) {
    return resized(x / where(equal(largest, 0), 1, largest), levels.whole, 1);
  };
  const Array links = scaled(beside);
  const Array earlier = pad(links, -2, 1, -1, scalar(links.builder(), 0, links.dtype()));
  const Array torn =
      where(less(row_numbers(links), n), scaled(diagonal) - abs(links) - abs(earlier), kPadding);
  const Array ones = zero_matrix(links, levels.whole, 1) + 1;

  const auto merge_values = [&](const Arrays& state) -> Arrays {
    const Pairs pairs{batch_of(links), levels.whole, levels.half(state[3])};
    const Array firsts = pairs.column(state[1]);
    const Array lasts = pairs.column(state[2]);
    const Array link = rows_of(pairs.column(links), {pairs.half - 1, 1});
    const Array is_upper = less(row_numbers(firsts), pairs.half);
    const Array w = sqrt(abs(link)) * where(is_upper, lasts, where(less(link, 0), -firsts, firsts));
    const Merge merge = merged(pairs.column(state[0]), w);
    const Array vectors = merge.vectors();
    const auto& [origins, offsets] = merge.roots;
    return map_each(
        Arrays{origins.values + offsets, sum(where(is_upper, firsts, 0) * vectors, {-2}),
               sum(where(is_upper, 0, lasts) * vectors, {-2}), merge.poles.values,
               merge.poles.places, merge.weights, origins.values, origins.places, offsets},
        [&](const Array& x) { return pairs.flat(x); });
  };
  const Arrays found = scan({3, levels.count()}, {torn, ones, ones, levels.halves}, merge_values);

  // The state has the vectors of each block in that block's rows, so it grows wider at each level.
  const auto merge_vectors = [&](const Arrays& x) -> Arrays {
    const Pairs pairs{batch_of(links), levels.whole, levels.half(x[1])};
    const Merge merge{{pairs.column(x[2]), pairs.column(x[3])},
                      pairs.column(x[4]),
                      {{pairs.row(x[5]), pairs.row(x[6])}, pairs.row(x[7])}};
    const auto in_halves = [&](const Array& of) {
      return reshape(of, joined(pairs.merges(), {2, pairs.half, width(of)}));
    };
    const Array all =
        times(in_halves(columns_of(x[0], {0, pairs.half})), in_halves(merge.vectors()));
    return {reshape(without_traces(all), joined(pairs.batch, {levels.whole, 2 * pairs.half}))};
  };
  const Array vectors =
      scan({1, levels.count()}, joined({ones, levels.halves}, part(found, 3)), merge_vectors)[0];

  // Values that differ by less than the spacing of the poles may be out of order.
  const Array values = rows_of(found[0], {0, n});
  return {rows_at(values, inverse_order(ranks_of(values))) * largest,
          block_of(vectors, {0, n}, {0, n})};
}

}  // namespace minitvm::nn::linalg
