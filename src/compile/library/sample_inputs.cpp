#include "compile/library/sample_inputs.h"

#include <random>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace {

constexpr int64_t kDefaultBatch = 1;
constexpr int64_t kDefaultExtent = 64;

using Sizes = std::map<std::string, int64_t>;

Tensor random_tensor(DataType dtype, const Shape& shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal;
  Tensor tensor(dtype, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = is_float(dtype) ? normal(random) : static_cast<double>(random() % 2);
    set_element(tensor, i, Scalar::from_double(dtype, value));
  }
  return tensor;
}

/// Learns the values of named sizes from a shape. The run will check whether the shape fits the
/// input.
void learn_sizes(const TensorInfo& input, const Shape& shape, Sizes& sizes) {
  if (shape.size() != input.shape.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto* name = std::get_if<std::string>(&input.shape[axis])) {
      sizes.emplace(*name, shape[axis]);
    }
  }
}

Shape default_shape(const TensorInfo& input, Sizes& sizes) {
  Shape shape;
  for (const Extent& extent : input.shape) {
    if (const auto* name = std::get_if<std::string>(&extent)) {
      const bool is_batch = shape.empty() && input.shape.size() > 1;
      shape.push_back(
          sizes.emplace(*name, is_batch ? kDefaultBatch : kDefaultExtent).first->second);
    } else {
      shape.push_back(std::get<int64_t>(extent));
    }
  }
  return shape;
}

void expect_known_names(const std::vector<TensorInfo>& inputs,
                        const std::map<std::string, Shape>& shapes, const Sizes& dims) {
  const auto names = map_each(inputs, [](const TensorInfo& input) { return input.name; });
  for (const auto& [name, shape] : shapes) {
    if (!contains(names, name)) {
      fail("the model has no input '{}'; its inputs are: {}{}", name, join(names),
           suggestion(name, names));
    }
  }
  std::vector<Extent> extents;
  for (const TensorInfo& input : inputs) append(extents, input.shape);
  for (const auto& [name, size] : dims) {
    if (!contains(extents, Extent(name))) fail("no input has a size named '{}'", name);
  }
}

}  // namespace

NamedTensors with_sample_inputs(NamedTensors given, const std::vector<TensorInfo>& inputs,
                                const std::map<std::string, Shape>& shapes, const Sizes& dims) {
  expect_known_names(inputs, shapes, dims);
  std::map<std::string, Shape> known = shapes_of(given);
  known.insert(shapes.begin(), shapes.end());
  Sizes sizes = dims;
  for (const TensorInfo& input : inputs) {
    if (known.contains(input.name)) learn_sizes(input, known.at(input.name), sizes);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorInfo& input = inputs[i];
    if (given.contains(input.name)) continue;
    const Shape shape =
        known.contains(input.name) ? known.at(input.name) : default_shape(input, sizes);
    given.emplace(input.name, random_tensor(input.dtype, shape, i));
  }
  return given;
}

std::map<std::string, Shape> shapes_of(const NamedTensors& tensors) {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, tensor] : tensors) shapes.emplace(name, tensor.shape());
  return shapes;
}

}  // namespace minitvm
