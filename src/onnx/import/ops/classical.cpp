// These are the operators of ai.onnx.ml that prepare features, and its linear and kernel models.

#include "onnx/import/ops/classical.h"

#include <cmath>
#include <numeric>

#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kFloat = DataType::Float32;

Array floats(const Node& n, std::string_view name, DataType dtype = kFloat) {
  return vector_constant(n, n.get<std::vector<double>>(name), dtype);
}

Array is_same(const Array& a, const Array& b) {
  return is_float(a.dtype()) ? equal(a, b) | (is_nan(a) & is_nan(b)) : equal(a, b);
}

// ---- Features

Array scaler(const Node& n) {
  const DataType real = n["X"].dtype() == DataType::Float64 ? DataType::Float64 : kFloat;
  return cast((cast(n["X"], real) - floats(n, "offset", real)) * floats(n, "scale", real), kFloat);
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
  return where(is_same(x, missing), floats(n, "imputed_value_floats", x.dtype()), x);
}

Array array_feature_extractor(const Node& n) {
  const Array x = n["X"].rank() == 1 ? unsqueeze(n["X"], {0}) : n["X"];
  const Array places = reshape(n["Y"], {product(n["Y"].shape())});
  return take(x, checked_positions(places, x.extent(-1)), x.axis(-1));
}

Array one_hot_encoder(const Node& n) {
  const Array x = unsqueeze(cast(n["X"], DataType::Int64), {-1});
  const Array hot = cast(equal(x, vector_constant(n, n.get<Ints>("cats_int64s"))), kFloat);
  if (!n.flag("zeros", true)) {
    const Array unknown = cast(equal(sum(hot, {-1}), 0), DataType::Int64);
    const Dim count = n.builder().read(reduce_all(ScalarOp::Add, unknown).value(), {0, kMaxExtent});
    n.builder().require({equal(count, 0), "{} values are in no category", {count}});
  }
  return hot;
}

Array label_encoder(const Node& n) {
  const auto column = [&](std::string_view side) {
    const std::string integers = fmt::format("{}_int64s", side);
    return n.has(integers) ? vector_constant(n, n.get<Ints>(integers))
                           : floats(n, fmt::format("{}_floats", side));
  };
  const Array keys = column("keys");
  const Array values = column("values");
  if (keys.shape() != values.shape()) fail("there are not as many values as keys");
  const Array matches = is_same(unsqueeze(n["X"], {-1}), keys);
  const Array place =
      reduce(ScalarOp::Max, where(matches, nn::iota(n.builder(), keys.extent(0)), -1), {-1});
  const nn::Operand otherwise = is_float(values.dtype())
                                    ? nn::Operand(n.number("default_float", -0.0))
                                    : nn::Operand(n.integer("default_int64", -1));
  return where(less(place, 0), otherwise, gather(values, {place}));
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

/// The maps stay a matrix with a column for each key. The model's interface adds the keys.
Array zip_map(const Node& n) {
  const Array x = features(n);
  const auto keys = std::ssize(class_labels(n, "classlabels_int64s"));
  n.builder().require({equal(x.extent(1), keys), "{} scores for {} keys", {x.extent(1), keys}});
  return x;
}

// ---- Linear models

/// Gives the matrix of an attribute that has so many rows.
Array matrix(const Node& n, std::string_view name, int64_t rows, DataType dtype) {
  const Array all = floats(n, name, dtype);
  if (rows < 1 || mod(all.extent(0), rows) != 0) fail("'{}' does not have {} rows", name, rows);
  return reshape(all, {rows, floordiv(all.extent(0), rows)});
}

Array linear_scores(const Node& n, int64_t count) {
  const Array x = features(n);
  const Array scores = matmul(x, move_axis(matrix(n, "coefficients", count, x.dtype()), 0, 1));
  return n.has("intercepts") ? scores + floats(n, "intercepts", x.dtype()) : scores;
}

Array linear_regressor(const Node& n) {
  return post_transformed(n, linear_scores(n, n.integer("targets", 1)));
}

Arrays linear_classifier(const Node& n) {
  const Ints labels = class_labels(n, "classlabels_ints");
  if (n.has("intercepts") && n.numbers("intercepts").size() != labels.size()) {
    refuse("a classifier without a score for each class is not supported");
  }
  const Array scores = linear_scores(n, std::ssize(labels));
  return {best_labels(n, labels, scores), post_transformed(n, scores)};
}

// ---- Support vector machines

/// Gives the kernel of each sample and each support vector.
Array kernel_values(const Node& n, int64_t count) {
  const Array x = cast(features(n), kFloat);
  const Array vectors = matrix(n, "support_vectors", count, kFloat);
  const std::vector<double> settings =
      n.has("kernel_params") ? n.numbers("kernel_params") : std::vector{0.0, 0.0, 0.0};
  if (settings.size() != 3) fail("'kernel_params' has {} values, not 3", settings.size());
  const std::string_view kind = n.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kind == "RBF") {
    const Array difference = unsqueeze(x, {1}) - vectors;
    return exp(sum(difference * difference, {2}) * -settings[0]);
  }
  const Array products = matmul(x, move_axis(vectors, 0, 1));
  const Array scaled = products * settings[0] + settings[1];
  return kind == "LINEAR" ? products : kind == "POLY" ? power(scaled, settings[2]) : tanh(scaled);
}

Array svm_regressor(const Node& n) {
  const int64_t count = n.integer("n_supports", 0);
  const Array terms = count == 0 ? cast(features(n), kFloat) : kernel_values(n, count);
  const Array y = matmul(terms, unsqueeze(floats(n, "coefficients"), {1})) + floats(n, "rho");
  return n.flag("one_class") ? cast(greater(y, 0), kFloat) * 2 - 1 : y;
}

/// Each pair of classes has a score, whose sign is a vote for one of the two.
Arrays svm_classifier(const Node& n) {
  if (!n.numbers("prob_a").empty()) refuse("estimates of probabilities are not supported");
  const Ints labels = class_labels(n, "classlabels_ints");
  const Ints& counts = n.get<Ints>("vectors_per_class");
  const auto classes = std::ssize(labels);
  const auto most = std::ssize(n.numbers("support_vectors"));
  if (classes < 2 || std::ssize(counts) != classes || std::ranges::min(counts) < 0 ||
      std::ranges::max(counts) > most ||
      std::ssize(n.numbers("rho")) != classes * (classes - 1) / 2) {
    fail("the support vectors do not fit the {} classes", classes);
  }
  Ints starts{0};
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(starts));
  const Array kernel = kernel_values(n, starts.back());
  const Array coefficients = matrix(n, "coefficients", classes - 1, kFloat);
  // Column j of a class's sums is its part in its pair with the j-th of the other classes.
  const Arrays sums = map_each(sequence(0, classes), [&](int64_t c) {
    return matmul(slice(kernel, 1, starts[c], counts[c]),
                  move_axis(slice(coefficients, 1, starts[c], counts[c]), 0, 1));
  });
  Ints first;
  Ints second;
  for (const int64_t i : sequence(0, classes)) {
    append(second, sequence(i + 1, classes));
    first.resize(second.size(), i);
  }
  const Array all = nn::concat(sums, 1);
  const Array i = vector_constant(n, first);
  const Array j = vector_constant(n, second);
  const Array scores = take(all, i * (classes - 1) + j - 1, 1) +
                       take(all, j * (classes - 1) + i, 1) + floats(n, "rho");
  const Array winners = unsqueeze(where(greater(scores, 0), i, j), {2});
  const Array votes =
      sum(cast(equal(winners, nn::iota(n.builder(), classes)), DataType::Int32), {1});
  return {best_labels(n, labels, votes), classes == 2 ? nn::concat({-scores, scores}, 1) : scores};
}

}  // namespace

std::vector<double> parameters(const Node& n, std::string_view name) {
  const std::string other = fmt::format("{}_as_tensor", name);
  if (!n.has(other)) return n.numbers(name);
  const Tensor tensor = n.tensor(other);
  const auto all = [](const auto& values) {
    return std::vector<double>(values.begin(), values.end());
  };
  return tensor.dtype() == kFloat ? all(tensor.values<float>()) : all(tensor.values<double>());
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

Array post_transformed(const Node& n, const Array& scores) {
  const std::string_view kind = n.choice("post_transform", {"NONE", "LOGISTIC", "SOFTMAX"});
  return cast(kind == "NONE"       ? scores
              : kind == "LOGISTIC" ? sigmoid(scores)
                                   : softmax(scores, {1}),
              kFloat);
}

Ints class_labels(const Node& n, std::string_view name) {
  if (n.has("classlabels_strings")) refuse("labels that are strings are not supported");
  if (n.get<Ints>(name).empty()) fail("there are no classes");
  return n.get<Ints>(name);
}

Array best_labels(const Node& n, const Ints& labels, const Array& scores) {
  return gather(vector_constant(n, labels), {arg_extreme(ScalarOp::Max, scores, 1)});
}

Operators classical_operators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", "X Y", "", array_feature_extractor},
      {"ai.onnx.ml.Binarizer", "X", "threshold", binarizer},
      {"ai.onnx.ml.FeatureVectorizer", "X...", "inputdimensions", feature_vectorizer},
      {"ai.onnx.ml.Imputer", "X",
       "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
       imputer},
      {"ai.onnx.ml.LabelEncoder", "X",
       "default_float default_int64 keys_floats keys_int64s values_floats values_int64s",
       label_encoder},
      {"ai.onnx.ml.LinearClassifier", "X",
       "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
       linear_classifier},
      {"ai.onnx.ml.LinearRegressor", "X", "coefficients intercepts post_transform targets",
       linear_regressor},
      {"ai.onnx.ml.Normalizer", "X", "norm", normalizer},
      {"ai.onnx.ml.OneHotEncoder", "X", "cats_int64s zeros", one_hot_encoder},
      {"ai.onnx.ml.SVMClassifier", "X",
       "classlabels_ints classlabels_strings coefficients kernel_params kernel_type "
       "post_transform=NONE prob_a prob_b rho support_vectors vectors_per_class",
       svm_classifier},
      {"ai.onnx.ml.SVMRegressor", "X",
       "coefficients kernel_params kernel_type n_supports one_class post_transform=NONE rho "
       "support_vectors",
       svm_regressor},
      {"ai.onnx.ml.Scaler", "X", "offset scale", scaler},
      {"ai.onnx.ml.ZipMap", "X", "classlabels_int64s classlabels_strings", zip_map},
  };
}

}  // namespace minitvm::onnx
