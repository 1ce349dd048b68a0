#pragma once

// The judge scores a model's answers against the labels, and against the float model's answers.

#include "jobs/quantize/samples.h"

namespace minitvm::quantize {

/// Runs a model on a batch, and gives its first output.
using Run = std::function<Tensor(const NamedTensors&)>;

/// The sum of the squared differences, over the elements that are finite in `exact`.
double squared_distance(const Tensor& rounded, const Tensor& exact);

/// How often a model agrees with the labels, and with the float model, in percent.
struct Score {
  std::optional<double> accuracy;
  double agreement = 100;
};

/// If the output has an axis of classes, the answer is the class with the greatest score. Integer
/// outputs are answers themselves. Embeddings are compared by cosine similarity, and the agreement
/// of other floats is 100% less their relative error. Memory does not grow with the number of
/// samples.
class Judge {
 public:
  /// Throws Error, naming the sample, for labels that do not suit the model.
  Judge(const Samples& samples, Run original, bool embeddings);

  Score score(const Run& run) const;
  const Score& original() const { return original_score_; }
  /// The percentage points that a score has lost, in accuracy if labels are used and otherwise in
  /// agreement.
  double drop(const Score& score) const;
  /// A remark on something that a user might not expect, such as that the labels are not used.
  const std::optional<std::string>& note() const { return note_; }

 private:
  using Answers = std::vector<double>;

  Answers answers(const Run& run, const NamedTensors& inputs, size_t samples) const;
  /// The labels of these samples. The result is empty if labels are not used.
  Answers labels(std::span<const int64_t> samples, size_t answers) const;

  const Samples& samples_;
  Run original_;
  /// The length of the output's axis of classes, if it has one.
  std::optional<int64_t> classes_;
  /// The length of each vector, if the outputs are embeddings.
  std::optional<size_t> width_;
  bool is_discrete_ = false;
  bool uses_labels_ = false;
  std::optional<std::string> note_;
  /// The float model's answers to the first batches. For the others it runs again.
  std::vector<Answers> remembered_;
  Score original_score_;
};

}  // namespace minitvm::quantize
