// These are the support vector machines of ai.onnx.ml.

#include <numeric>

#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/classical.h"

namespace minitvm::onnx {
namespace {

/// Gives the kernel of each sample and each support vector.
Array kernel_values(const Node& n, int64_t count) {
  const Array x = cast(features(n), DataType::Float32);
  const Array vectors = matrix_attribute(n, "support_vectors", count, DataType::Float32);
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
  const Array terms = count == 0 ? cast(features(n), DataType::Float32) : kernel_values(n, count);
  const Array y =
      matmul(terms, unsqueeze(float_attribute(n, "coefficients"), {1})) + float_attribute(n, "rho");
  return n.flag("one_class") ? cast(greater(y, 0), DataType::Float32) * 2 - 1 : y;
}

/// Gives [classes, classes, samples], the chance of the first class if the sample is in one of the
/// two. It is a sigmoid of the pair's score, which is Platt's scaling. The diagonal is 0.
Array pair_chances(const Node& n, const Array& scores, const Array& i, const Array& j,
                   int64_t classes) {
  const Array slopes = float_attribute(n, "prob_a");
  const Array offsets = float_attribute(n, "prob_b");
  if (slopes.shape() != i.shape() || offsets.shape() != i.shape()) {
    fail("'prob_a' and 'prob_b' do not have a value for each pair of classes");
  }
  constexpr double kLeast = 1e-7;
  const Array chances =
      move_axis(clip(sigmoid(-(scores * slopes + offsets)), kLeast, 1 - kLeast), 0, 1);
  const Array zeros = nn::full(n.builder(), {classes, classes, scores.extent(0)},
                               Scalar::from_int(scores.dtype(), 0));
  return scatter(scatter(zeros, {i, j}, chances), {j, i}, 1 - chances);
}

/// Gives [samples, classes], the probabilities p that agree best with the chances r of the pairs.
/// This is Wu, Lin and Weng's second method, which minimizes p'Qp one class at a time. It stops
/// each sample where libsvm does, since that is early enough to show in the result.
Array coupled(const Array& r) {
  ir::Builder& builder = r.builder();
  const int64_t classes = r.extent(0).constant_term();
  const Array each = nn::iota(builder, classes);
  const Array diagonal = sum(r * r, {0});
  const Array q = scatter(-r * move_axis(r, 0, 1), {each, each}, diagonal);
  const auto improve_class = [&](const Arrays& state) {
    const Array &p = state[0], &qp = state[1], &which = state[2];
    const Array step = (sum(p * qp, {0}) - gather(qp, {which})) / gather(diagonal, {which});
    const Array raised = p + where(unsqueeze(equal(each, which), {1}), step, 0);
    return Arrays{raised / (1 + step), (qp + step * gather(q, {which})) / (1 + step)};
  };
  // The state is p, Qp, the samples that have not converged, and the number of sweeps so far.
  const auto state_for = [&](const Array& p, const Array& sweeps) {
    const Array qp = sum(q * p, {1});
    const Array error = reduce(ScalarOp::Max, abs(qp - sum(p * qp, {0})), {0});
    const Array is_far = greater_equal(error, 0.005 / static_cast<double>(classes));
    return nn::values_of({p, qp, is_far, sweeps});
  };
  const auto goes_on = [&](const ir::Values& values) {
    constexpr int64_t kMostSweeps = 100;
    const Arrays state = nn::arrays_of(builder, values);
    return nn::values_of({reduce_all(ScalarOp::Or, state[2]) & less(state[3], kMostSweeps)});
  };
  const auto sweep = [&](const ir::Values& values) {
    const Arrays state = nn::arrays_of(builder, values);
    const Array better = nn::scan({2, classes}, {state[0], state[1], each}, improve_class)[0];
    return state_for(where(state[2], better, state[0]), state[3] + 1);
  };
  const Array even = nn::full(builder, diagonal.shape(), Scalar::from_int(r.dtype(), 1)) / classes;
  const ir::Values last = builder.loop(state_for(even, nn::scalar(builder, 0)), goes_on, sweep);
  return move_axis(Array(builder, last[0]), 0, 1);
}

/// Each pair of classes has a score, whose sign is a vote for one of the two.
Arrays svm_classifier(const Node& n) {
  const Items labels = class_labels(n);
  const Ints& counts = n.get<Ints>("vectors_per_class");
  const auto classes = item_count(labels);
  const auto most = std::ssize(n.numbers("support_vectors"));
  if (classes < 2 || std::ssize(counts) != classes || std::ranges::min(counts) < 0 ||
      std::ranges::max(counts) > most ||
      std::ssize(n.numbers("rho")) != classes * (classes - 1) / 2) {
    fail("the support vectors do not fit the {} classes", classes);
  }
  Ints starts{0};
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(starts));
  const Array kernel = kernel_values(n, starts.back());
  const Array coefficients = matrix_attribute(n, "coefficients", classes - 1, DataType::Float32);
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
                       take(all, j * (classes - 1) + i, 1) + float_attribute(n, "rho");
  const Array winners = unsqueeze(where(greater(scores, 0), i, j), {2});
  const Array votes =
      sum(cast(equal(winners, nn::iota(n.builder(), classes)), DataType::Int32), {1});
  const Array best = best_labels(labels, votes);
  if (!n.numbers("prob_a").empty()) return {best, coupled(pair_chances(n, scores, i, j, classes))};
  return {best, classes == 2 ? nn::concat({-scores, scores}, 1) : scores};
}

}  // namespace

Operators svm_operators() {
  return {
      {"ai.onnx.ml.SVMClassifier", "X",
       "classlabels_ints classlabels_strings coefficients kernel_params kernel_type "
       "post_transform=NONE prob_a prob_b rho support_vectors vectors_per_class",
       svm_classifier},
      {"ai.onnx.ml.SVMRegressor", "X",
       "coefficients kernel_params kernel_type n_supports one_class post_transform=NONE rho "
       "support_vectors",
       svm_regressor},
  };
}

}  // namespace minitvm::onnx
