#pragma once

// What the operators of classical machine learning, in the domain ai.onnx.ml, have in common. They
// keep their parameters in attributes, and take a matrix with a row of features for each sample.

#include "onnx/import/ops/table.h"

namespace minitvm::onnx {

/// Gives an attribute's numbers, which may also be in a tensor named NAME_as_tensor.
std::vector<double> parameters(const Node& n, std::string_view name);

Array vector_constant(const Node& n, const std::vector<double>& values, DataType dtype);
Array vector_constant(const Node& n, const Ints& values);

/// Gives the input X as a matrix of floats. A vector is one sample.
Array features(const Node& n);

/// Applies the attribute `post_transform` to [samples, scores], and gives float32.
Array post_transformed(const Node& n, const Array& scores);

/// Gives the classes' labels from the attribute of that name. Refuses a node that has strings.
Ints class_labels(const Node& n, std::string_view name);

/// Gives each sample the label of its highest score, or the first of several that tie.
Array best_labels(const Node& n, const Ints& labels, const Array& scores);

}  // namespace minitvm::onnx
