#pragma once

// Discrete Fourier transforms, with NumPy's names and conventions. They take O(n log n) time at
// every length, even one that is known only at run time, and can be differentiated to any order.

#include <minitvm/value.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace minitvm::fft {

/// A complex tensor. Its parts have one shape, and are both float32 or both float64.
struct Complex {
  Value real;
  Value imag;
};

/// Which direction divides by the number of points. With Ortho, both divide by its square root.
enum class Norm : uint8_t { Backward, Ortho, Forward };

struct Options {
  /// The axes to transform. A transform to or from real numbers halves the last of them.
  std::vector<int64_t> axes = {-1};
  /// The number of points along each of the axes, to which the input is cut or padded with zeros.
  /// The list, or any number in it, may be left out to keep the input's.
  std::vector<std::optional<Extent>> lengths = {};
  Norm norm = Norm::Backward;
};

Complex fft(const Complex& z, const Options& options = {});
Complex ifft(const Complex& z, const Options& options = {});

/// Gives the first n / 2 + 1 frequencies of n real points. The rest are their conjugates.
Complex rfft(const Value& x, const Options& options = {});
/// Undoes `rfft`. By default, m frequencies give 2 * (m - 1) points.
Value irfft(const Complex& z, const Options& options = {});

/// Gives the real spectrum of a signal with Hermitian symmetry, from that signal's first half.
Value hfft(const Complex& z, const Options& options = {});
Complex ihfft(const Value& x, const Options& options = {});

/// These move the frequency of zero from the start of each axis to its middle, and back.
Value fftshift(const Value& x, const std::vector<int64_t>& axes);
Value ifftshift(const Value& x, const std::vector<int64_t>& axes);

/// These give the frequencies of the results of `fft` and of `rfft`, for points that lie `spacing`
/// apart. That is a float scalar, whose type the result has.
Value fftfreq(const Extent& length, const Value& spacing);
Value rfftfreq(const Extent& length, const Value& spacing);

}  // namespace minitvm::fft
