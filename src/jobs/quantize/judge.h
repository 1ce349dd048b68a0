#pragma once

// Scoring a model's answers against the labels, and against the float model's.

#include "jobs/quantize/samples.h"

namespace minitvm::quantize {

/// From a batch to a model's first output.
using Run = std::function<Tensor(const NamedTensors&)>;

/// Over the elements that are finite in `exact`.
double squared_distance(const Tensor& rounded, const Tensor& exact);

/// In percent.
struct Score {
  std::optional<double> accuracy;
  double agreement = 100;
};

/// Where the output has an axis of classes, the greatest is the answer, and integers are answers
/// themselves. Embeddings agree by their cosines, and other floats by what is left after the
/// relative error. Memory does not grow with the number of samples.
class Judge {
 public:
  /// Throws Error, naming the sample, for labels that do not suit the model.
  Judge(const Samples& samples, Run original, bool embeddings);

  Score score(const Run& run) const;
  const Score& original() const { return original_score_; }
  /// Points of accuracy, or else of agreement.
  double drop(const Score& score) const;
  /// What a user might not expect, such as that there are labels and they are not used.
  const std::optional<std::string>& note() const { return note_; }

 private:
  using Answers = std::vector<double>;

  Answers answers(const Run& run, const NamedTensors& inputs, size_t samples) const;
  /// Empty if they are not used.
  Answers labels(std::span<const int64_t> samples, size_t answers) const;

  const Samples& samples_;
  Run original_;
  /// Of the output's axis of classes, if it has one.
  std::optional<int64_t> classes_;
  /// Of an embedding.
  std::optional<size_t> width_;
  bool is_discrete_ = false;
  bool uses_labels_ = false;
  std::optional<std::string> note_;
  /// The float model's answers to the first batches. For the others it runs again.
  std::vector<Answers> remembered_;
  Score original_score_;
};

}  // namespace minitvm::quantize
