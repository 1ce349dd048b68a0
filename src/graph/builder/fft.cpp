// Inside this file a complex tensor is one array, whose first axis has the two parts.

#include <minitvm/fft.h>

#include "graph/builder/unwrapping.h"
#include "graph/nn/fourier.h"
#include "graph/nn/movement.h"
#include "support/base/error.h"

namespace minitvm::fft {
namespace {

using nn::Array;

enum class Direction : uint8_t { Forward, Inverse };

Dim checked_length(ir::Builder& builder, const Dim& length) {
  if (never(at_most(1, length))) fail("a Fourier transform needs at least one point");
  builder.require({at_most(1, length), "a Fourier transform cannot have {} points", {length}});
  return length;
}

Dim half_of(const Dim& length) { return floordiv(length, 2) + 1; }

/// One call of a transform, whose steps each work along one axis.
class Transform {
 public:
  Transform(const Values& parts, const Options& options)
      : frame_(frame_of(parts[0])), options_(options), z_(stacked(parts)) {
    if (!options.lengths.empty() && options.lengths.size() != options.axes.size()) {
      fail("there are {} lengths for {} axes", options.lengths.size(), options.axes.size());
    }
  }

  size_t count() const { return options_.axes.size(); }

  size_t last() const {
    if (count() == 0) fail("a transform of real numbers needs an axis");
    return count() - 1;
  }

  /// Transforms the first `count` of the axes, from complex numbers to complex numbers.
  void complex_axes(size_t count, Direction direction) {
    for (size_t i = count; i-- > 0;) {
      const Dim n = length(i, z_.extent(axis(i)));
      // Swapping the two parts before and after turns the transform into its inverse.
      const Ints swapped = direction == Direction::Inverse ? Ints{0} : Ints{};
      along(i, n,
            [&](const Array& z) { return flip(nn::fourier_transform(flip(z, swapped)), swapped); });
      points_ = points_ * n;
    }
  }

  void from_real() {
    const Dim n = length(last(), z_.extent(axis(last())));
    along(last(), n, [](const Array& x) { return nn::half_spectrum(select(x, 0, 0)); });
    points_ = points_ * n;
  }

  void to_real() {
    const Dim n = length(last(), 2 * z_.extent(axis(last())) - 2);
    along(last(), half_of(n),
          [&](const Array& z) { return unsqueeze(nn::real_signal(z, n), {0}); });
    points_ = points_ * n;
  }

  void conjugate() { z_ = nn::stack({select(z_, 0, 0), -select(z_, 0, 1)}, 0); }

  /// Gives one part of the result, scaled as the norm says for a transform in this direction.
  Value part(int64_t index, Direction direction) const {
    const Norm divides = direction == Direction::Forward ? Norm::Forward : Norm::Backward;
    const Array x = select(z_, 0, index);
    const Array points = nn::scalar(frame_.builder, points_, DataType::Float64);
    const auto over = [&](const Array& divisor) { return x * cast(1 / divisor, x.dtype()); };
    if (options_.norm == Norm::Ortho) return frame_.wrap(over(sqrt(points)).value());
    return frame_.wrap((options_.norm == divides ? over(points) : x).value());
  }

  Complex parts(Direction direction) const { return {part(0, direction), part(1, direction)}; }

 private:
  static Array stacked(const Values& parts) {
    const Array z = nn::stack(beside(parts[0], parts), 0);
    if (z.dtype() != DataType::Float32 && z.dtype() != DataType::Float64) {
      fail("a Fourier transform takes float32 or float64, not {}", name_of(z.dtype()));
    }
    return z;
  }

  int64_t axis(size_t i) const { return nn::wrap_axis(options_.axes[i], z_.rank() - 1) + 1; }

  Dim length(size_t i, const Dim& usual) const {
    const std::optional<Extent> given =
        options_.lengths.empty() ? std::nullopt : options_.lengths[i];
    return checked_length(frame_.builder, given ? frame_.sizes.find(*given) : usual);
  }

  /// Gives the axis a new length, and applies a function of [parts, length, columns] along it.
  void along(size_t i, const Dim& length, const std::function<Array(const Array&)>& apply) {
    const Array front = move_axis(z_, axis(i), 1);
    const Dims others = minitvm::part(front.shape(), 2);
    const Array sized =
        pad(front, 1, 0, length - front.extent(1), nn::scalar(frame_.builder, 0, z_.dtype()));
    const Array result = apply(reshape(sized, {z_.extent(0), length, product(others)}));
    const Dims shape = joined(Dims{result.extent(0), result.extent(1)}, others);
    z_ = move_axis(reshape(result, shape), 1, axis(i));
  }

  builder::Frame& frame_;
  const Options& options_;
  Array z_;
  /// The product of the lengths that have been transformed.
  Dim points_ = 1;
};

Complex between_complex(const Complex& z, const Options& options, Direction direction) {
  Transform transform({z.real, z.imag}, options);
  transform.complex_axes(transform.count(), direction);
  return transform.parts(direction);
}

// The spectrum of real numbers in the other direction is the conjugate.

Complex from_real(const Value& x, const Options& options, Direction direction) {
  Transform transform({x}, options);
  transform.from_real();
  transform.complex_axes(transform.last(), Direction::Forward);
  if (direction == Direction::Inverse) transform.conjugate();
  return transform.parts(direction);
}

Value to_real(const Complex& z, const Options& options, Direction direction) {
  Transform transform({z.real, z.imag}, options);
  if (direction == Direction::Forward) transform.conjugate();
  transform.complex_axes(transform.last(), Direction::Inverse);
  transform.to_real();
  return transform.part(0, direction);
}

/// Rotates each axis so that it starts at half of its length, rounded up if `round_up` is 1.
Value rotated(const Value& value, const Ints& axes, int round_up) {
  Array x = array_of(value);
  for (const int64_t axis : axes) {
    const Dim length = x.extent(axis);
    const Dim start = floordiv(length + round_up, 2);
    x = nn::concat({slice(x, axis, start, length - start), slice(x, axis, 0, start)}, axis);
  }
  return made_from(value, x);
}

/// Divides the numbers of cycles that `cycles` gives for a length by the signal's duration.
Value frequencies(const Extent& extent, const Value& spacing,
                  Array (*cycles)(ir::Builder&, const Dim&)) {
  builder::Frame& frame = frame_of(spacing);
  const Array step = array_of(spacing);
  if (!is_float(step.dtype()) || step.rank() != 0) {
    fail("the spacing of the points must be a float scalar, not {}", to_string(step.type()));
  }
  const Dim length = checked_length(frame.builder, frame.sizes.find(extent));
  const Array duration = widen(step) * length;
  const Array result = cast(cycles(frame.builder, length), duration.dtype()) / duration;
  return frame.wrap(cast(result, step.dtype()).value());
}

}  // namespace

Complex fft(const Complex& z, const Options& options) {
  return between_complex(z, options, Direction::Forward);
}

Complex ifft(const Complex& z, const Options& options) {
  return between_complex(z, options, Direction::Inverse);
}

Complex rfft(const Value& x, const Options& options) {
  return from_real(x, options, Direction::Forward);
}

Complex ihfft(const Value& x, const Options& options) {
  return from_real(x, options, Direction::Inverse);
}

Value irfft(const Complex& z, const Options& options) {
  return to_real(z, options, Direction::Inverse);
}

Value hfft(const Complex& z, const Options& options) {
  return to_real(z, options, Direction::Forward);
}

Value fftshift(const Value& x, const Ints& axes) { return rotated(x, axes, 1); }
Value ifftshift(const Value& x, const Ints& axes) { return rotated(x, axes, 0); }

Value fftfreq(const Extent& length, const Value& spacing) {
  return frequencies(length, spacing, [](ir::Builder& builder, const Dim& n) {
    const Array k = nn::iota(builder, n);
    return where(less(2 * k, n), k, k - n);
  });
}

Value rfftfreq(const Extent& length, const Value& spacing) {
  return frequencies(length, spacing, [](ir::Builder& builder, const Dim& n) {
    return nn::iota(builder, half_of(n));
  });
}

}  // namespace minitvm::fft
