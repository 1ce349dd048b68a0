// Fourier transforms, and the windows and filters that go with them.

#include <numbers>

#include "graph/nn/fourier.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "onnx/import/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kReal = DataType::Float64;
constexpr double kTwoPi = 2 * std::numbers::pi;

/// Moves a last axis of one or two elements to the front, as the real and imaginary parts.
Array complex_of(const Array& x) {
  const Dim& parts = x.extent(-1);
  x.builder().require({in_range(parts - 1, 2), "a complex number cannot have {} parts", {parts}});
  const Array wide = widen(move_axis(x, -1, 0));
  return pad(wide, 0, 0, 2 - parts, nn::scalar(x.builder(), 0, wide.dtype()));
}

/// Applies a transform of matrices to a complex array of the shape [2, length, ...].
Array fourier_transformed(const Array& z, Array (*transform)(const Array&)) {
  return reshape(transform(reshape(z, {2, z.extent(1), product(part(z.shape(), 2))})), z.shape());
}

/// Cuts off such an array, or pads it with zeros.
Array with_length(const Array& z, const Dim& length) {
  return pad(z, 1, 0, length - z.extent(1), nn::scalar(z.builder(), 0, z.dtype()));
}

Dim half_of(const Dim& length) { return floordiv(length, 2) + 1; }

/// Gives the whole spectrum of a real signal from its first half.
Array mirrored(const Array& half, const Dim& length) {
  const Array place = nn::iota(half.builder(), length);
  const Array whole = take(half, minimum(place, length - place), 1);
  const Array is_imaginary = equal(nn::coordinate(half.builder(), whole.shape(), 0), 1);
  return where(is_imaginary & greater_equal(along(place, 1, whole.rank()), half_of(length)), -whole,
               whole);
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

  Array z = complex_of(move_axis(n["input"], axis, 0));
  z = is_inverse && is_half ? mirrored(z, length) : with_length(z, length);
  z = fourier_transformed(z, is_inverse ? nn::inverse_fourier_transform : nn::fourier_transform);
  if (is_half) z = is_inverse ? slice(z, 0, 0, 1) : with_length(z, half_of(length));
  return cast(move_axis(move_axis(z, 0, -1), 0, axis), n["input"].dtype());
}

Array short_time_fourier_transform(const Node& n) {
  const Array signal =
      complex_of(n["signal"].rank() == 2 ? unsqueeze(n["signal"], {2}) : n.of_rank("signal", 3));
  const Dim step = n.dim("frame_step");
  const Dim& samples = n["signal"].extent(1);
  const Dim length = n.has_input("frame_length")
                         ? n.dim("frame_length")
                         : (n.has_input("window") ? n["window"].extent(0) : samples);
  n.builder().require({at_most(1, step) & at_most(length, samples),
                       "frames of {} and steps of {} do not fit a signal of {}",
                       {length, step, samples}});
  const Dims frames{length, floordiv(samples - length, max(step, 1)) + 1};
  const Array places =
      nn::coordinate(n.builder(), frames, 0) + nn::coordinate(n.builder(), frames, 1) * step;
  // This is [2, length, batch, frames].
  Array z = move_axis(take(signal, places, 2), 2, 1);
  if (n.has_input("window")) z = z * reshape(cast(n["window"], z.dtype()), {length, 1, 1});
  z = fourier_transformed(z, nn::fourier_transform);
  if (n.flag("onesided", true)) z = with_length(z, half_of(length));
  return cast(transpose(z, {2, 3, 1, 0}), n["signal"].dtype());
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
  const Array edges = cast(floor(hertz * (length + 1) / real("sample_rate")),
                           output_type(n) == kReal ? kReal : DataType::Float32);
  const Array low = slice(edges, 0, 0, bands);
  const Array peak = slice(edges, 0, 1, bands);
  const Array high = slice(edges, 0, 2, bands);
  const Array bin = unsqueeze(cast(nn::iota(n.builder(), half_of(length)), edges.dtype()), {1});
  const Array rises = less(bin, peak);
  const Array slope =
      where(rises, bin - low, high - bin) / maximum(where(rises, peak - low, high - peak), 1);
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
