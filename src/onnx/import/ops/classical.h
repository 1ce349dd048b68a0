#pragma once

// What the operators of classical machine learning, in the domain ai.onnx.ml, have in common. They
// keep their parameters in attributes, and take a matrix with a row of features for each sample.

#include <array>

#include "onnx/import/lookup.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {

/// Gives an attribute's numbers, which may also be in a tensor named NAME_as_tensor.
std::vector<double> parameters(const Node& n, std::string_view name);
/// These give the elements of an attribute that is a tensor. The second needs floats.
Items tensor_items(const Node& n, std::string_view name);
std::vector<double> tensor_numbers(const Node& n, std::string_view name);

Array float_attribute(const Node& n, std::string_view name, DataType dtype = DataType::Float32);
/// Gives the numbers of an attribute as a matrix that has so many rows.
Array matrix_attribute(const Node& n, std::string_view name, int64_t rows, DataType dtype);

Array vector_constant(const Node& n, const std::vector<double>& values, DataType dtype);
Array vector_constant(const Node& n, const Ints& values);

/// Gives the input X as a matrix of floats. A vector is one sample.
Array features(const Node& n);

/// TreeEnsemble gives a transform by its position here, and the older operators by its name.
inline constexpr std::array<std::string_view, 5> kTransforms{"NONE", "SOFTMAX", "LOGISTIC",
                                                             "SOFTMAX_ZERO", "PROBIT"};

/// Applies one of those transforms to [samples, scores].
Array transformed(const Array& scores, std::string_view transform);
/// Applies the attribute `post_transform` to [samples, scores], and gives float32.
Array post_transformed(const Node& n, const Array& scores);

/// Gives the classes' labels from whichever attribute classlabels_* lists them.
Items class_labels(const Node& n);

/// Gives each sample the label of its highest score, or the first of several that tie.
Array best_labels(const Items& labels, const Array& scores);

}  // namespace minitvm::onnx
