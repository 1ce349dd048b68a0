// Fourier transforms and their windows are computed in float64.

#include <numbers>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "onnx/import/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kReal = DataType::Float64;
constexpr double kTwoPi = 2 * std::numbers::pi;

struct Complex {
  Array real;
  Array imaginary;

  Complex each(const std::function<Array(const Array&)>& f) const {
    return {f(real), f(imaginary)};
  }
};

Complex times(const Complex& a, const Complex& b,
              const std::function<Array(const Array&, const Array&)>& product) {
  return {product(a.real, b.real) - product(a.imaginary, b.imaginary),
          product(a.real, b.imaginary) + product(a.imaginary, b.real)};
}

/// Gives the matrix of exp(-2 pi i * row * column / period), from one table of the roots of unity.
Complex roots(ir::Builder& builder, const Dims& shape, const Dim& period) {
  const Array angles = cast(nn::iota(builder, period), kReal) * -kTwoPi / period;
  const Array phase =
      nn::coordinate(builder, shape, 0) * nn::coordinate(builder, shape, 1) % period;
  return {gather(cos(angles), {phase}), gather(sin(angles), {phase})};
}

/// Gives the greatest factor of the length that is at most its square root, or 1 if the length is
/// short or symbolic.
int64_t split_factor(const Dim& length) {
  constexpr int64_t kLongestDirect = 64;
  const int64_t known = length.as_constant().value_or(0);
  if (known > kMaxExtent) fail("a transform of {} points is too long", known);
  int64_t factor = 1;
  for (int64_t i = 2; known > kLongestDirect && i * i <= known; ++i) {
    if (known % i == 0) factor = i;
  }
  return factor;
}

/// Computes the DFT along the last axis. A length with factors is split into two shorter
/// transforms, as in the Cooley-Tukey FFT, and any other is a product with the DFT matrix.
Complex transform(const Complex& x) {
  ir::Builder& builder = x.real.builder();
  const Dims shape = x.real.shape();
  const Dim& length = shape.back();
  const int64_t rows = split_factor(length);
  if (rows == 1) {
    return times(x, roots(builder, {length, length}, length),
                 [](const Array& a, const Array& b) { return matmul(a, b); });
  }
  const Dim columns = floordiv(length, rows);
  const Dim others = product(part(shape, 0, shape.size() - 1));
  const auto swapped = [](const Array& y) { return move_axis(y, -1, -2); };
  const Complex matrix =
      x.each([&](const Array& y) { return reshape(y, {others, rows, columns}); });
  const Complex twiddled =
      times(transform(matrix.each(swapped)).each(swapped), roots(builder, {rows, columns}, length),
            [](const Array& a, const Array& b) { return a * b; });
  return transform(twiddled).each([&](const Array& y) { return reshape(swapped(y), shape); });
}

/// Reads a last axis of one or two elements as real and imaginary parts.
Complex complex_of(const Array& x) {
  const Dim& parts = x.extent(-1);
  x.builder().require({in_range(parts - 1, 2), "a complex number cannot have {} parts", {parts}});
  const Array pairs = pad(cast(x, kReal), -1, 0, 2 - parts, nn::scalar(x.builder(), 0, kReal));
  return {select(pairs, -1, 0), select(pairs, -1, 1)};
}

/// Cuts off the last axis, or pads it with zeros.
Complex with_length(const Complex& x, const Dim& length) {
  return x.each([&](const Array& y) {
    return pad(y, -1, 0, length - y.extent(-1), nn::scalar(y.builder(), 0, kReal));
  });
}

Dim half_of(const Dim& length) { return floordiv(length, 2) + 1; }

/// Gives the whole spectrum of a real signal from its first half.
Complex mirrored(const Complex& half, const Dim& length) {
  const Array place = nn::iota(half.real.builder(), length);
  const Complex whole =
      half.each([&](const Array& y) { return take(y, minimum(place, length - place), -1); });
  return {whole.real, where(less(place, half_of(length)), whole.imaginary, -whole.imaginary)};
}

Array discrete_fourier_transform(const Node& n) {
  const int64_t given =
      n.has_input("axis") ? n.constant("axis") : n.integer("axis", n.opset() < 20 ? 1 : -2);
  const int64_t axis = n["input"].axis(given);
  if (axis == n["input"].axis(-1)) fail("the last axis holds the parts of each number");
  const bool is_inverse = n.flag("inverse");
  const bool is_half = n.flag("onesided");
  const Dim& extent = n["input"].extent(axis);
  const Dim length = n.has_input("dft_length") ? n.dim("dft_length")
                                               : (is_inverse && is_half ? 2 * extent - 2 : extent);

  const Complex x =
      complex_of(n["input"]).each([&](const Array& y) { return move_axis(y, axis, -1); });
  Arrays parts;
  if (is_inverse) {
    // The inverse is the forward transform with the real and imaginary parts swapped.
    const Complex whole = is_half ? mirrored(x, length) : with_length(x, length);
    const Complex y = transform({whole.imaginary, whole.real});
    parts.push_back(y.imaginary / length);
    if (!is_half) parts.push_back(y.real / length);
  } else {
    const Complex y =
        with_length(transform(with_length(x, length)), is_half ? half_of(length) : length);
    parts = {y.real, y.imaginary};
  }
  return cast(move_axis(nn::stack(parts, -1), -2, axis), n["input"].dtype());
}

Array short_time_fourier_transform(const Node& n) {
  const Complex signal =
      complex_of(n["signal"].rank() == 2 ? unsqueeze(n["signal"], {2}) : n.of_rank("signal", 3));
  const Dim step = n.dim("frame_step");
  const Dim& samples = n["signal"].extent(1);
  const Dim length = n.has_input("frame_length")
                         ? n.dim("frame_length")
                         : (n.has_input("window") ? n["window"].extent(0) : samples);
  n.builder().require({at_most(1, step) & at_most(length, samples),
                       "frames of {} and steps of {} do not fit a signal of {}",
                       {length, step, samples}});
  const Dims frames{floordiv(samples - length, max(step, 1)) + 1, length};
  const Array places =
      nn::coordinate(n.builder(), frames, 0) * step + nn::coordinate(n.builder(), frames, 1);
  const Complex spectra = transform(signal.each([&](const Array& x) {
    const Array framed = take(x, places, 1);
    return n.has_input("window") ? framed * reshape(cast(n["window"], kReal), {length}) : framed;
  }));
  const Complex y = with_length(spectra, n.flag("onesided", true) ? half_of(length) : length);
  return cast(nn::stack({y.real, y.imaginary}, -1), n["signal"].dtype());
}

DataType output_type(const Node& n) { return to_data_type(n.integer("output_datatype", 1)); }

/// Gives the sum of each coefficient times the cosine of its multiple of the angle.
Array cosine_window(const Node& n, const std::vector<double>& coefficients) {
  const Dim size = n.dim("size");
  const Dim period = max(n.flag("periodic", true) ? size : size - 1, 1);
  const Array angle = cast(nn::iota(n.builder(), size), kReal) * kTwoPi / period;
  Array total = nn::scalar(n.builder(), 0, kReal);
  for (size_t i = 0; i < coefficients.size(); ++i) total = total + coefficients[i] * cos(angle * i);
  return cast(total, output_type(n));
}

Array hamming_window(const Node& n) {
  if (n.opset() < 29) return cosine_window(n, {25.0 / 46, -21.0 / 46});
  return cosine_window(n, {n.number("alpha", 0.54), -n.number("beta", 0.46)});
}

Array mel_weight_matrix(const Node& n) {
  const Dim bands = n.dim("num_mel_bins");
  const Dim length = n.dim("dft_length");
  const auto real = [&](std::string_view input) { return cast(n.scalar_input(input), kReal); };
  // This is the mel scale, less a constant factor that would cancel.
  const auto mel = [&](std::string_view input) { return log1p(real(input) / 700); };
  const Array steps = cast(nn::iota(n.builder(), bands + 2), kReal);
  const Array hertz =
      700 * expm1(steps * ((mel("upper_edge_hertz") - mel("lower_edge_hertz")) / (bands + 2)) +
                  mel("lower_edge_hertz"));
  const Array edges = floor(hertz * (length + 1) / real("sample_rate"));
  const Array low = slice(edges, 0, 0, bands);
  const Array peak = slice(edges, 0, 1, bands);
  const Array high = slice(edges, 0, 2, bands);
  const Array bin = unsqueeze(cast(nn::iota(n.builder(), half_of(length)), kReal), {1});
  const Array slope = where(less(bin, peak), (bin - low) / maximum(peak - low, 1),
                            (high - bin) / maximum(high - peak, 1));
  return cast(where(equal(bin, peak), 1, maximum(slope, 0)), output_type(n));
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", "size", "output_datatype periodic",
       [](const Node& n) { return cosine_window(n, {0.42, -0.5, 0.08}); }},
      {"DFT", "input dft_length axis", "axis inverse onesided", discrete_fourier_transform},
      {"HammingWindow", "size", "alpha beta output_datatype periodic", hamming_window},
      {"HannWindow", "size", "output_datatype periodic",
       [](const Node& n) { return cosine_window(n, {0.5, -0.5}); }},
      {"MelWeightMatrix", "num_mel_bins dft_length sample_rate lower_edge_hertz upper_edge_hertz",
       "output_datatype", mel_weight_matrix},
      {"STFT", "signal frame_step window frame_length", "onesided", short_time_fourier_transform},
  };
}

}  // namespace minitvm::onnx
