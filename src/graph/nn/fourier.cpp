// This is Stockham's FFT, in which each stage is a matrix product. A stage of radix r takes
// transforms of r * m points, and leaves r times as many transforms of m points:
//
//   y[p, k, column] = w(k * p) * (the sum over j of w(j * k * m) * x[j, p, column])
//
// Here w(i) is exp(-2 pi i / (r * m)), and k joins the columns for the next stage. The results thus
// come out in order, and every stage but a lone signal's first works on whole vectors. A length
// with a large prime factor is made a convolution of a power of two, by Bluestein's method.

#include "graph/nn/fourier.h"

#include <bit>
#include <numbers>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "support/symbolic/shape.h"

namespace minitvm::nn {
namespace {

/// A length that is known only at run time takes few stages, since each has its tables to make.
constexpr int64_t kGreatestRadix = 32;
/// A stage with so many columns fills the vectors of a product for each p.
constexpr int64_t kManyColumns = 16;
/// Larger tables would be computed at each run, and not when compiling.
constexpr int64_t kLargestTable = 1 << 18;
/// Up to this length, a single product is faster than Bluestein's three transforms.
constexpr int64_t kLongestDirect = 128;

// ---- Complex arrays, whose first axis has the two parts

/// Gives exp(-2 pi i * steps / period). The angles are float64 whatever the result's type is.
Array roots_of_unity(const Array& steps, const Dim& period, DataType dtype) {
  const Array angles = cast(steps, DataType::Float64) * (-2 * std::numbers::pi) / max(period, 1);
  return stack({cast(cos(angles), dtype), cast(sin(angles), dtype)}, 0);
}

/// Gives -1 and 1 along the first axis.
Array signs_of_parts(const Array& z) {
  return cast(along(iota(z.builder(), 2) * 2 - 1, 0, z.rank()), z.dtype());
}

Array conjugate(const Array& z) { return z * -signs_of_parts(z); }

Array complex_product(const Array& a, const Array& b) {
  return a * slice(b, 0, 0, 1) + flip(a, {0}) * signs_of_parts(a) * slice(b, 0, 1, 1);
}

// ---- Lengths whose factors are all small

/// Gives the real matrices that multiply as the complex ones in the last two axes do.
Array as_real_matrices(const Array& w) {
  const Array real = select(w, 0, 0);
  const Array imaginary = select(w, 0, 1);
  return concat({concat({real, -imaginary}, -1), concat({imaginary, real}, -1)}, -2);
}

/// Says whether a stage should have a matrix for each p, which takes in the factors w(k * p).
bool takes_matrix_for_each(const Dim& radix, const Dim& rest, const Dim& columns) {
  const auto table = (4 * radix * radix * rest).as_constant();
  return table && *table <= kLargestTable && rest != 1 && estimate(columns) >= kManyColumns;
}

/// `roots` has the roots of unity for the whole length, of which `radix * rest` points are left.
Array stage(const Array& z, const Array& roots, const Dim& radix, const Dim& rest) {
  ir::Builder& builder = z.builder();
  const Dim& length = z.extent(1);
  const Dim done = floordiv(length, radix * rest);
  const Dim columns = done * z.extent(2);
  if (takes_matrix_for_each(radix, rest, columns)) {
    const auto place = [&](int64_t axis) {
      return coordinate(builder, {rest, radix, radix}, axis);
    };
    const Array w = take(roots, place(1) * (place(2) * rest + place(0)) * done % length, 1);
    const Array x = transpose(reshape(z, {2 * radix, rest, columns}), {1, 0, 2});
    const Array y =
        emit(ir::Contract{.batch = 1, .accumulator = z.dtype()}, {as_real_matrices(w), x});
    return reshape(transpose(reshape(y, {rest, 2, radix, columns}), {1, 0, 2, 3}), z.shape());
  }
  const auto products = [&](const Dims& shape) {
    return coordinate(builder, shape, 0) * coordinate(builder, shape, 1);
  };
  const Array w = take(roots, products({radix, radix}) % radix * (rest * done), 1);
  const Array sums = emit(ir::Contract{.accumulator = z.dtype()},
                          {as_real_matrices(w), reshape(z, {2 * radix, rest * columns})});
  if (rest == 1) return reshape(sums, z.shape());
  const Array twiddles = unsqueeze(take(roots, products({rest, radix}) * done, 1), {3});
  const Array y = transpose(reshape(sums, {2, radix, rest, columns}), {0, 2, 1, 3});
  return reshape(complex_product(y, twiddles), z.shape());
}

/// Gives the greatest factor of `points` that is at most `limit`.
int64_t radix_for(int64_t points, int64_t limit = kGreatestRadix) {
  int64_t radix = limit;
  while (points % radix != 0) --radix;
  return radix;
}

/// A stage's arithmetic grows with its radix, so small ones are fastest. But a stage whose factors
/// w(k * p) take a second pass over a long signal should do more for it.
int64_t fastest_radix(int64_t points, const Dim& columns) {
  constexpr int64_t kSmall = 5;
  constexpr int64_t kLarge = 16;
  constexpr int64_t kLongSignal = 2048;
  if (points <= 2 * kSmall) return points;
  const bool is_dear = points > kLongSignal && !takes_matrix_for_each(4, points / 4, columns);
  for (int64_t limit = is_dear ? kLarge : kSmall; limit <= kGreatestRadix; ++limit) {
    if (radix_for(points, limit) > 1) return radix_for(points, limit);
  }
  return points;
}

Array radix_for(const Array& points) {
  const Array radices = iota(points.builder(), kGreatestRadix) + 1;
  return reduce_all(ScalarOp::Max, where(equal(points % radices, 0), radices, 1));
}

/// Takes radices out of the first value for as long as it has any, and applies `step` to the other.
Arrays for_each_radix(const Arrays& first,
                      const std::function<Array(const Array&, const Dim&, const Dim&)>& step) {
  ir::Builder& builder = first[0].builder();
  const auto test = [&](const ir::Values& state) {
    return values_of({greater(radix_for(Array(builder, state[0])), 1)});
  };
  const auto body = [&](const ir::Values& params) {
    const Arrays state = arrays_of(builder, params);
    const Array radix = radix_for(state[0]);
    const Array rest = state[0] / radix;
    return values_of({rest, step(state[1], builder.read(radix.value(), {2, kGreatestRadix}),
                                 builder.read(rest.value(), {1, kMaxExtent}))});
  };
  return arrays_of(builder, builder.loop(values_of(first), test, body));
}

Array stockham(Array z) {
  ir::Builder& builder = z.builder();
  const Dim length = z.extent(1);
  const Array roots = roots_of_unity(iota(builder, length), length, z.dtype());
  if (!length.as_constant()) {
    const auto step = [&](const Array& x, const Dim& radix, const Dim& rest) {
      return stage(x, roots, radix, rest);
    };
    return for_each_radix({scalar(builder, max(length, 1)), z}, step)[1];
  }
  for (int64_t points = length.constant_term(); points > 1;) {
    const int64_t radix = fastest_radix(points, length.constant_term() / points * z.extent(2));
    points /= radix;
    z = stage(z, roots, radix, points);
  }
  return z;
}

// ---- Any length

/// Gives the least power of two that is at least `count`.
Dim power_of_two_from(ir::Builder& builder, const Dim& count) {
  if (const auto known = count.as_constant()) {
    return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(*known)));
  }
  const Array powers =
      map(ScalarOp::ShiftLeft, {1, iota(builder, std::bit_width<uint64_t>(kMaxExtent))});
  const Array least = reduce_all(ScalarOp::Min, where(less(powers, count), kMaxExtent, powers));
  return builder.read(least.value(), {1, kMaxExtent});
}

/// Since 2jk = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products with the
/// chirp exp(-pi i j^2 / length).
Array bluestein(const Array& z) {
  ir::Builder& builder = z.builder();
  const Dim& length = z.extent(1);
  const Dim padded = power_of_two_from(builder, 2 * length - 1);
  const Array place = iota(builder, length);
  const Array chirp =
      unsqueeze(roots_of_unity(place * place % (2 * length), 2 * length, z.dtype()), {2});
  // The filter wraps around, and is zero between its two ends.
  const Array around = iota(builder, padded);
  const Array filter = take(conjugate(chirp), minimum(around, padded - around), 1);
  const Array signal =
      pad(complex_product(z, chirp), 1, 0, padded - length, scalar(builder, 0, z.dtype()));
  const Array spectrum = complex_product(stockham(signal), stockham(filter));
  const Array convolved = flip(slice(stockham(flip(spectrum, {0})), 1, 0, length), {0}) / padded;
  return complex_product(convolved, chirp);
}

// ---- Real signals

/// A real signal of such a length is transformed as a complex one of half the length, whose parts
/// are its even and its odd points. For short ones, untangling the two costs more than it saves.
bool is_worth_halving(const Dim& length) {
  constexpr int64_t kShortestHalved = 32;
  const auto known = length.as_constant();
  return known && *known % 2 == 0 && *known >= kShortestHalved;
}

/// Takes the rows 0 to n / 2 of the spectrum of the halved signal, and gives twice those of the
/// real signal of n points if `sign` is 1. If it is -1, it goes the other way.
Array untangled(const Array& z, int sign) {
  const Dim& rows = z.extent(1);
  const Array roots =
      unsqueeze(roots_of_unity(iota(z.builder(), rows), 2 * rows - 2, z.dtype()), {2});
  const Array c = select(roots, 0, 0) * sign;
  const Array s = select(roots, 0, 1);
  const Array a = select(z, 0, 0);
  const Array b = select(z, 0, 1);
  const Array mirrored_a = flip(a, {0});
  const Array mirrored_b = flip(b, {0});
  return stack({a + mirrored_a + c * (b + mirrored_b) + s * (a - mirrored_a),
                b - mirrored_b + s * (b + mirrored_b) - c * (a - mirrored_a)},
               0);
}

}  // namespace

Array fourier_transform(const Array& z) {
  // The square of a position must fit in int64.
  constexpr int64_t kLongest = int64_t{1} << 31;
  ir::Builder& builder = z.builder();
  const Dim& length = z.extent(1);
  if (never(at_most(length, kLongest)))
    fail("a transform of {} points is too long", to_string(length));
  builder.require({at_most(length, kLongest), "a transform of {} points is too long", {length}});
  if (const auto known = length.as_constant()) {
    int64_t rest = std::max<int64_t>(*known, 1);
    while (radix_for(rest) > 1) rest /= radix_for(rest);
    return rest <= kLongestDirect ? stockham(z) : bluestein(z);
  }
  const Array points = scalar(builder, max(length, 1));
  const auto unchanged = [](const Array& x, const Dim&, const Dim&) { return x; };
  const Array has_small_factors = equal(for_each_radix({points, points}, unchanged)[0], 1);
  return {builder,
          builder.branch(
              has_small_factors.value(), [&](const auto&) { return values_of({stockham(z)}); },
              [&](const auto&) { return values_of({bluestein(z)}); })[0]};
}

Array inverse_fourier_transform(const Array& z) {
  // Swapping the two parts before and after turns the transform into its inverse.
  return flip(fourier_transform(flip(z, {0})), {0}) / z.extent(1);
}

Array half_spectrum(const Array& x) {
  const Dim& length = x.extent(0);
  const Dim half = floordiv(length, 2);
  if (!is_worth_halving(length)) {
    const Array z = pad(unsqueeze(x, {0}), 0, 0, 1, scalar(x.builder(), 0, x.dtype()));
    return slice(fourier_transform(z), 1, 0, half + 1);
  }
  const Array z = fourier_transform(transpose(reshape(x, {half, 2, x.extent(1)}), {1, 0, 2}));
  return untangled(concat({z, slice(z, 1, 0, 1)}, 1) * 0.5, 1);
}

Array real_signal(const Array& half, const Dim& length) {
  const Array row = coordinate(half.builder(), half.shape(), 1);
  const Array is_own_mirror = equal(row, 0) | equal(2 * row, length);
  if (!is_worth_halving(length)) {
    // The missing rows would add the conjugates of the others, which doubles the real part.
    const Array z = pad(conjugate(where(is_own_mirror, half, 2 * half)), 1, 0,
                        length - half.extent(1), scalar(half.builder(), 0, half.dtype()));
    return select(fourier_transform(z), 0, 0);
  }
  const Array is_imaginary = equal(coordinate(half.builder(), half.shape(), 0), 1);
  const Array z =
      slice(untangled(where(is_own_mirror & is_imaginary, 0, half), -1), 1, 0, floordiv(length, 2));
  const Array points = flip(fourier_transform(flip(z, {0})), {0});
  return reshape(transpose(points, {1, 0, 2}), {length, half.extent(2)});
}

}  // namespace minitvm::nn
