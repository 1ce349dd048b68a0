#include "jobs/quantize/judge.h"

#include <cmath>
#include <numeric>

#include "support/base/conversion.h"
#include "support/base/data_type.h"
#include "support/base/error.h"
#include "transform/quantize/channels.h"

namespace minitvm::quantize {
namespace {

/// The axis of classes is the last one, except in an image, where it is the second.
int64_t class_axis(const Shape& shape) { return shape.size() > 3 ? 1 : std::ssize(shape) - 1; }

std::optional<int64_t> classes_of(const Tensor& scores) {
  const Shape& shape = scores.shape();
  if (!is_float(scores.dtype()) || shape.size() < 2 || shape[class_axis(shape)] < 2)
    return std::nullopt;
  return shape[class_axis(shape)];
}

std::vector<double> numbers_in(const Tensor& tensor) {
  if (tensor.dtype() == DataType::Float32)
    return {tensor.values<float>().begin(), tensor.values<float>().end()};
  Tensor doubles = converted(tensor, DataType::Float64);
  return {doubles.values<double>().begin(), doubles.values<double>().end()};
}

std::vector<double> greatest_classes(const Tensor& output) {
  Tensor floats = converted(output, DataType::Float32);
  const int64_t classes = output.shape()[class_axis(output.shape())];
  const int64_t inner = stride_along(output.shape(), class_axis(output.shape()));
  return map_each(sequence(0, output.size() / classes), [&](int64_t i) {
    const float* scores = &floats.values<float>()[(i / inner * classes * inner) + (i % inner)];
    int64_t best = 0;
    for (int64_t c = 1; c < classes; ++c)
      best = scores[c * inner] > scores[best * inner] ? c : best;
    return static_cast<double>(best);
  });
}

/// Compares answers with those that are expected.
struct Comparison {
  double count = 0;
  double equal = 0;
  /// The sums of the squares of the expected answers and of the errors, where the expected answer
  /// is finite.
  double signal = 0;
  double noise = 0;

  void add(const std::vector<double>& answers, const std::vector<double>& expected) {
    count += static_cast<double>(expected.size());
    // A size that depends on the data may have changed.
    if (answers.size() != expected.size()) {
      noise = INFINITY;
      return;
    }
    for (size_t i = 0; i < answers.size(); ++i) {
      equal += answers[i] == expected[i] ? 1 : 0;
      if (!std::isfinite(expected[i])) continue;
      signal += std::pow(expected[i], 2);
      noise += std::isnan(answers[i]) ? INFINITY : std::pow(answers[i] - expected[i], 2);
    }
  }

  double percent_equal() const { return 100 * equal / count; }
  double percent_less_error() const {
    if (noise == 0) return 100;
    return noise < signal ? 100 * (1 - std::sqrt(noise / signal)) : 0;
  }
};

/// The mean cosine between vectors and those that are expected.
struct Similarity {
  double count = 0;
  double total = 0;

  void add(const std::vector<double>& vectors, const std::vector<double>& expected, size_t width) {
    for (size_t first = 0; first + width <= expected.size(); first += width) {
      ++count;
      if (vectors.size() != expected.size()) continue;
      const auto dot = [&](const std::vector<double>& a, const std::vector<double>& b) {
        return std::inner_product(&a[first], &a[first] + width, &b[first], 0.0);
      };
      const double squares = dot(vectors, vectors);
      const double expected_squares = dot(expected, expected);
      const double cosine = dot(vectors, expected) / std::sqrt(squares * expected_squares);
      if (std::isfinite(cosine)) total += cosine;
      if (squares == 0 && expected_squares == 0) total += 1;  // as where padding is masked
    }
  }
};

}  // namespace

double squared_distance(const Tensor& rounded, const Tensor& exact) {
  Comparison comparison;
  comparison.add(numbers_in(rounded), numbers_in(exact));
  return comparison.noise;
}

Judge::Judge(const Samples& samples, Run original, bool embeddings)
    : samples_(samples), original_(std::move(original)) {
  const Tensor output = original_(samples.one());
  if (!embeddings) {
    classes_ = classes_of(output);
  } else if (is_float(output.dtype()) && output.shape().size() > 1) {
    width_ = output.shape().back();
  } else {
    fail("the first output is {}{}, which holds no embeddings", name_of(output.dtype()),
         to_string(output.shape()));
  }
  is_discrete_ = classes_ || !is_float(output.dtype());
  const io::DataSet& data = samples.data();
  if (data.arrays().contains(io::kLabels)) {
    // Without this check, a folder of photographs that are not sorted by class would score 0 both
    // before and after, and so meet any budget.
    if (classes_ && data.is_folder() && std::ssize(data.classes()) != *classes_) {
      note_ = fmt::format("the subfolders are not taken as labels: there are {}, and {} classes",
                          data.classes().size(), *classes_);
    }
    if (!is_discrete_) note_ = "the labels are not used, as the first output has no classes";
    uses_labels_ = !note_;
  } else if (classes_ && output.shape().size() == 3) {
    note_ = fmt::format(
        "agreement is on the greatest of {} scores; if they are a vector, set `embeddings`",
        *classes_);
  }

  constexpr size_t kMostRemembered = 1 << 20;
  size_t seen = 0;
  Comparison with_labels;
  samples.for_each_batch(samples.judged, "judging",
                         [&](const NamedTensors& inputs, std::span<const int64_t> batch) {
                           const Answers given = answers(original_, inputs, batch.size());
                           with_labels.add(given, labels(batch, given.size()));
                           seen += given.size();
                           if (seen <= kMostRemembered) remembered_.push_back(given);
                         });
  if (seen == 0) fail("the model's first output is empty, so there is nothing to judge");
  if (uses_labels_) original_score_.accuracy = with_labels.percent_equal();
}

Judge::Answers Judge::answers(const Run& run, const NamedTensors& inputs, size_t samples) const {
  const Tensor output = run(inputs);
  Answers all = classes_ && classes_of(output) ? greatest_classes(output) : numbers_in(output);
  all.resize(all.size() * samples / samples_.padded(samples));
  return all;
}

Judge::Answers Judge::labels(std::span<const int64_t> samples, size_t answers) const {
  if (!uses_labels_) return {};
  const Tensor given = samples_.data().read(io::kLabels, samples);
  const Tensor floats = converted(given, DataType::Float32);
  const bool is_one_hot =
      std::cmp_not_equal(given.size(), answers) && classes_of(floats) &&
      (is_float(given.dtype()) ||
       std::cmp_equal(std::ranges::count(floats.values<float>(), 0), given.size() - answers));
  const Answers labels = is_one_hot ? greatest_classes(floats) : numbers_in(given);
  const size_t each = labels.size() / samples.size();
  if (labels.size() != answers) {
    fail(
        "the array 'labels' has the shape {}: sample {} has {} labels, and the model gives {} "
        "answers",
        to_string(samples_.data().arrays().at(io::kLabels).shape), samples[0], each,
        answers / samples.size());
  }
  for (size_t i = 0; classes_ && i < labels.size(); ++i) {
    const double label = labels[i];
    if (label >= 0 && label < static_cast<double>(*classes_) && label == std::floor(label))
      continue;
    fail("the array 'labels' holds {}, in sample {}, and the model's classes are 0 to {}", label,
         samples[i / each], *classes_ - 1);
  }
  return labels;
}

Score Judge::score(const Run& run) const {
  Comparison with_original;
  Comparison with_labels;
  Similarity similarity;
  size_t number = 0;
  samples_.for_each_batch(samples_.judged, "judging",
                          [&](const NamedTensors& inputs, std::span<const int64_t> batch) {
                            const Answers expected = number < remembered_.size()
                                                         ? remembered_[number++]
                                                         : answers(original_, inputs, batch.size());
                            const Answers given = answers(run, inputs, batch.size());
                            with_original.add(given, expected);
                            if (width_) similarity.add(given, expected, *width_);
                            with_labels.add(given, labels(batch, expected.size()));
                          });
  if (width_) return {std::nullopt, 100 * similarity.total / similarity.count};
  return {uses_labels_ ? std::optional(with_labels.percent_equal()) : std::nullopt,
          is_discrete_ ? with_original.percent_equal() : with_original.percent_less_error()};
}

double Judge::drop(const Score& score) const {
  return score.accuracy && original_score_.accuracy ? *original_score_.accuracy - *score.accuracy
                                                    : 100 - score.agreement;
}

}  // namespace minitvm::quantize
