// This file has the methods of `Quantization` that work on single tensors.

#include <algorithm>
#include <cfloat>

#include "jobs/quantize/settings.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "support/io/data_set.h"
#include "transform/quantize/ranges.h"

namespace minitvm::precision {
namespace {

void expect_floats(const Tensor& tensor) {
  if (tensor.dtype() != DataType::Float32)
    fail("the tensor is {}, not float32", name_of(tensor.dtype()));
}

quantize::Grid grid_of(const QuantizationParams& params) {
  const quantize::Grid grid{params.dtype};
  quantize::expect_byte_type(params.dtype);
  if (!(params.scale >= FLT_MIN && params.scale <= FLT_MAX))
    fail("the scale must be positive and finite, not {}", params.scale);
  if (params.zero_point < grid.least() || params.zero_point > grid.most()) {
    fail("the zero point {} is outside the range of {}", params.zero_point, name_of(params.dtype));
  }
  return grid;
}

}  // namespace

QuantizationParams Quantization::calibrate_tensor(const Tensor& tensor) const {
  expect_floats(tensor);
  if (tensor.size() == 0) fail("the tensor is empty");
  if (const auto position = io::first_non_finite(tensor)) {
    fail("element {} of the tensor is {}", *position, to_string(element(tensor, *position)));
  }
  quantize::Range range;
  for (const float x : tensor.values<float>()) range.add(x);
  quantize::Histogram histogram(range);
  for (const float x : tensor.values<float>()) histogram.add(x);
  return histogram.choose(config_);
}

Tensor Quantization::quantize_tensor(const Tensor& tensor, const QuantizationParams& params) {
  expect_floats(tensor);
  const quantize::Grid grid = grid_of(params);
  Tensor integers(params.dtype, tensor.shape());
  std::ranges::transform(tensor.values<float>(), static_cast<uint8_t*>(integers.data()),
                         [&](float x) {
                           return static_cast<uint8_t>(
                               grid.round(x, static_cast<float>(params.scale), params.zero_point));
                         });
  return integers;
}

Tensor Quantization::dequantize_tensor(const Tensor& tensor, const QuantizationParams& params) {
  grid_of(params);
  if (tensor.dtype() != params.dtype)
    fail("the tensor is {}, not {}", name_of(tensor.dtype()), name_of(params.dtype));
  Tensor reals(DataType::Float32, tensor.shape());
  const std::span out = reals.values<float>();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    out[i] = static_cast<float>(element(tensor, i).to_int() - params.zero_point) *
             static_cast<float>(params.scale);
  }
  return reals;
}

}  // namespace minitvm::precision
