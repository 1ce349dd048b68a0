// These are the operators of ai.onnx.ml that prepare features, and its linear models.

#include "onnx/import/ops/classical.h"

#include <cmath>
#include <numbers>

#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "onnx/import/containers.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kFloat = DataType::Float32;

// ---- Features

Array scaler(const Node& n) {
  const DataType real = n["X"].dtype() == DataType::Float64 ? DataType::Float64 : kFloat;
  return cast(
      (cast(n["X"], real) - float_attribute(n, "offset", real)) * float_attribute(n, "scale", real),
      kFloat);
}

Array normalizer(const Node& n) {
  const Array x = cast(n["X"], kFloat);
  const std::string_view kind = n.choice("norm", {"MAX", "L1", "L2"});
  const Array norm = kind == "MAX"  ? reduce(ScalarOp::Max, x, {-1}, nn::Keep::Axes)
                     : kind == "L1" ? sum(abs(x), {-1}, nn::Keep::Axes)
                                    : sqrt(sum(x * x, {-1}, nn::Keep::Axes));
  return where(equal(norm, 0), x, x / norm);
}

Array binarizer(const Node& n) {
  return cast(greater(cast(n["X"], DataType::Float64), n.number("threshold", 0)), n["X"].dtype());
}

Array imputer(const Node& n) {
  const Array& x = n["X"];
  if (!is_float(x.dtype())) {
    return where(equal(x, n.integer("replaced_value_int64", 0)),
                 cast(vector_constant(n, n.get<Ints>("imputed_value_int64s")), x.dtype()), x);
  }
  const Array missing = vector_constant(n, {n.number("replaced_value_float", 0)}, x.dtype());
  return where(equal(x, missing) | (is_nan(x) & is_nan(missing)),
               float_attribute(n, "imputed_value_floats", x.dtype()), x);
}

Array array_feature_extractor(const Node& n) {
  const Array x = n["X"].rank() == 1 ? unsqueeze(n["X"], {0}) : n["X"];
  const Array places = reshape(n["Y"], {product(n["Y"].shape())});
  return take(x, checked_positions(places, x.extent(-1)), x.axis(-1));
}

Array feature_vectorizer(const Node& n) {
  const Arrays inputs = n.inputs();
  const Ints& widths = n.get<Ints>("inputdimensions");
  if (widths.size() != inputs.size()) fail("there are not as many widths as inputs");
  const auto columns = [&](int64_t i) {
    const Array x = inputs[i].rank() < 2 ? unsqueeze(inputs[i], {0}) : inputs[i];
    const Array rows = reshape(cast(x, kFloat), {x.extent(0), product(part(x.shape(), 1))});
    return pad(rows, 1, 0, widths[i] - rows.extent(1), nn::scalar(n.builder(), 0, kFloat));
  };
  return nn::concat(map_each(sequence(0, inputs.size()), columns), 1);
}

/// The maps share their keys, so their values stay a matrix with a column for each.
Array zip_map(const Node& n) {
  const Array x = cast(features(n), kFloat);
  const Items labels = class_labels(n);
  const int64_t count = item_count(labels);
  n.builder().require({equal(x.extent(1), count), "{} scores for {} keys", {x.extent(1), count}});
  return map_of(items_at(labels, nn::iota(n.builder(), count)), x);
}

// ---- Linear models

Array linear_scores(const Node& n, int64_t count) {
  const Array x = features(n);
  const Array scores =
      matmul(x, move_axis(matrix_attribute(n, "coefficients", count, x.dtype()), 0, 1));
  return n.has("intercepts") ? scores + float_attribute(n, "intercepts", x.dtype()) : scores;
}

Array linear_regressor(const Node& n) {
  return post_transformed(n, linear_scores(n, n.integer("targets", 1)));
}

Arrays linear_classifier(const Node& n) {
  const Items labels = class_labels(n);
  if (n.has("intercepts") && std::ssize(n.numbers("intercepts")) != item_count(labels)) {
    refuse("a classifier without a score for each class is not supported");
  }
  const Array scores = linear_scores(n, item_count(labels));
  return {best_labels(labels, scores), post_transformed(n, scores)};
}

// ---- Transforms of scores

/// A score that is all but zero stays zero.
Array softmax_of_nonzero(const Array& scores) {
  return softmax(where(less_equal(abs(scores), 1e-7), -kInfinity, scores), {1});
}

/// This is the normal distribution's quantile, by Winitzki's approximation of the inverse of erf.
/// ONNX Runtime and ONNX's reference both use that, though it has only three digits.
Array probit(const Array& p) {
  constexpr double kShape = 0.147;
  const Array x = (2 * cast(p, DataType::Float64)) - 1;
  const Array logarithm = log1p(-x * x);
  const Array middle = (2 / (std::numbers::pi * kShape)) + (logarithm / 2);
  const Array square = sqrt((middle * middle) - (logarithm / kShape)) - middle;
  return cast(sign(x) * sqrt(2 * square), p.dtype());
}

}  // namespace

std::vector<double> parameters(const Node& n, std::string_view name) {
  const std::string other = fmt::format("{}_as_tensor", name);
  return n.has(other) ? tensor_numbers(n, other) : n.numbers(name);
}

Items tensor_items(const Node& n, std::string_view name) {
  const auto& message = n.get<proto::Tensor>(name);
  if (message.data_type == ElementType::String) return texts_of(message);
  const Tensor tensor = n.tensor(name);
  const Ints all = sequence(0, tensor.size());
  if (!is_float(to_data_type(message.data_type))) {
    return map_each(all, [&](int64_t i) { return element(tensor, i).to_int(); });
  }
  return map_each(all, [&](int64_t i) { return element(tensor, i).to_double(); });
}

std::vector<double> tensor_numbers(const Node& n, std::string_view name) {
  if (!is_float(n.tensor(name).dtype())) fail("the attribute '{}' does not hold floats", name);
  return std::get<std::vector<double>>(tensor_items(n, name));
}

Array float_attribute(const Node& n, std::string_view name, DataType dtype) {
  return vector_constant(n, n.get<std::vector<double>>(name), dtype);
}

Array matrix_attribute(const Node& n, std::string_view name, int64_t rows, DataType dtype) {
  const Array all = float_attribute(n, name, dtype);
  if (rows < 1 || mod(all.extent(0), rows) != 0) fail("'{}' does not have {} rows", name, rows);
  return reshape(all, {rows, floordiv(all.extent(0), rows)});
}

Array vector_constant(const Node& n, const std::vector<double>& values, DataType dtype) {
  return cast(nn::constant(n.builder(), Tensor::of({std::ssize(values)}, values)), dtype);
}

Array vector_constant(const Node& n, const Ints& values) {
  return nn::constant(n.builder(), Tensor::of({std::ssize(values)}, values));
}

Array features(const Node& n) {
  const Array x = n["X"].rank() == 1 ? unsqueeze(n["X"], {0}) : n.of_rank("X", 2);
  return x.dtype() == DataType::Float64 ? x : cast(x, kFloat);
}

Array transformed(const Array& scores, std::string_view transform) {
  if (transform == "PROBIT") return probit(scores);
  // ONNX Runtime applies no other transform to a single score.
  if (scores.extent(1) == 1) return scores;
  if (transform == "LOGISTIC") return sigmoid(scores);
  if (transform == "SOFTMAX") return softmax(scores, {1});
  return transform == "SOFTMAX_ZERO" ? softmax_of_nonzero(scores) : scores;
}

Array post_transformed(const Node& n, const Array& scores) {
  const auto transform = n.choice("post_transform", {kTransforms.begin(), kTransforms.end()});
  return cast(transformed(scores, transform), kFloat);
}

Items class_labels(const Node& n) {
  for (const auto& [name, attribute] : n.message().attributes) {
    if (!name.starts_with("classlabels_")) continue;
    const auto* integers = std::get_if<Ints>(&attribute);
    const auto* strings = std::get_if<proto::Texts>(&attribute);
    if (integers != nullptr && !integers->empty()) return *integers;
    if (strings != nullptr && !strings->empty()) return *strings;
  }
  fail("there are no classes");
}

Array best_labels(const Items& labels, const Array& scores) {
  return items_at(labels, arg_extreme(ScalarOp::Max, scores, 1));
}

Operators classical_operators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", "X Y", "", array_feature_extractor, Trait::Moves},
      {"ai.onnx.ml.Binarizer", "X", "threshold", binarizer},
      {"ai.onnx.ml.FeatureVectorizer", "X...", "inputdimensions", feature_vectorizer},
      {"ai.onnx.ml.Imputer", "X",
       "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
       imputer},
      {"ai.onnx.ml.LinearClassifier", "X",
       "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
       linear_classifier},
      {"ai.onnx.ml.LinearRegressor", "X", "coefficients intercepts post_transform targets",
       linear_regressor},
      {"ai.onnx.ml.Normalizer", "X", "norm", normalizer},
      {"ai.onnx.ml.Scaler", "X", "offset scale", scaler},
      {"ai.onnx.ml.ZipMap", "X", "classlabels_int64s classlabels_strings", zip_map},
  };
}

}  // namespace minitvm::onnx
