#pragma once

// Axes of a model's inputs that have one name are compiled as one size, which makes for faster
// code. But ONNX Runtime never checks that, so some files name every image's axes "height" and
// "width", whatever their sizes. Such a model has a fallback, in which each axis is on its own.

#include <minitvm/graph.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace minitvm {

struct InputAxis {
  size_t input = 0;
  size_t axis = 0;
};
using AxisPairs = std::vector<std::pair<InputAxis, InputAxis>>;

/// Pairs each axis with the last one before it that has its name.
AxisPairs axes_sharing_names(const std::vector<TensorInfo>& inputs);

/// Gives the shape of an input, or null if it is unknown.
using ShapeOfInput = std::function<const Shape*(size_t input)>;

/// Gives the first pair whose axes differ in size, or null.
const AxisPairs::value_type* first_unequal(const AxisPairs& pairs, const ShapeOfInput& shape_of);

/// Whether these shapes, of some of the inputs, give each name one size.
bool agree_on_shared_sizes(const std::vector<TensorInfo>& inputs,
                           const std::map<std::string, Shape>& shapes);

}  // namespace minitvm
