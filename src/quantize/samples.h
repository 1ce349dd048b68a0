#pragma once

// The data: which samples serve for what, running a model on them, and scoring its answers.

#include <minitvm/quantization.h>

#include <functional>
#include <optional>

#include "base/containers.h"
#include "io/data_set.h"

namespace minitvm::quantize {

class Samples {
 public:
  /// Throws Error, naming the array and the sample, for data that the model cannot take.
  Samples(const Data& data, const Graph& model, const precision::QuantizationConfig& config);

  /// A batch, and the samples in it. If the model fixes its size, others may follow those.
  using Visit = std::function<void(const NamedTensors& inputs, std::span<const int64_t> samples)>;
  void for_each_batch(const Ints& samples, const std::string& activity, const Visit& visit) const;
  /// The smallest batch that the model takes.
  NamedTensors one() const;
  /// With their labels.
  NamedTensors arrays(const Ints& samples) const;
  /// Null if there are none.
  const Tensor* labels() const;

  /// Chosen at random, but the same each time.
  Ints calibration;
  /// The others, or if there are none, the same.
  Ints judged;
  /// Those of the first on which each layer can be tried in turn.
  Ints few;

 private:
  NamedTensors batch(Ints samples) const;

  std::vector<TensorInfo> inputs_;
  io::DataSet data_;
  std::optional<int64_t> fixed_batch_;
  int64_t batch_size_ = 1;
  std::function<void(const std::string&, double)> progress_;
};

/// Over the elements that are finite in `exact`.
double squared_distance(const Tensor& rounded, const Tensor& exact);

/// In percent.
struct Score {
  std::optional<double> accuracy;
  double agreement = 100;
};

/// Scores a model's first output. Where that has an axis of classes, the greatest is the answer.
/// Otherwise agreement is what is left after the relative error.
class Judge {
 public:
  using Run = std::function<Tensor(const NamedTensors&)>;

  Judge(const Samples& samples, Ints judged, const Run& original);

  Score score(const Run& run) const;
  const Score& original() const { return original_; }
  /// Points of accuracy, or else of agreement.
  double drop(const Score& score) const;

 private:
  std::vector<float> answers(const Run& run, bool* picks) const;
  Score score(const std::vector<float>& answers) const;

  const Samples& samples_;
  Ints judged_;
  bool has_classes_ = false;
  std::vector<float> expected_;
  std::vector<float> labels_;
  Score original_;
};

}  // namespace minitvm::quantize
