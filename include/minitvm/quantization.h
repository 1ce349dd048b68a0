#pragma once

// Quantization: a float32 model's products and convolutions are rewritten to work on integers. The
// result is standard ONNX. docs/quantization.md has more.

#include <minitvm/train.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace minitvm::precision {

enum class QuantizationMode : uint8_t {
  /// The ranges of activations are found from data.
  Static,
  /// The ranges are found while the model runs, for each row.
  Dynamic,
  /// Quantization-aware training: the model is calibrated as in Static, and then trained further
  /// with the rounding in place.
  Qat,
  /// Activations stay float32.
  WeightOnly,
};

/// How the range of an activation follows from its values.
enum class Calibration : uint8_t { MinMax, Percentile, Entropy, LeastError };

struct QuantizationConfig {
  QuantizationMode mode = QuantizationMode::Static;

  /// The type of weights and of single tensors: Int8 or UInt8.
  DataType dtype = DataType::Int8;
  /// Whether activations are UInt8 whatever `dtype` is. The results are the same, and on x86 ONNX
  /// Runtime is far quicker, so by default a model's activations are UInt8 unless they are
  /// symmetric.
  std::optional<bool> unsigned_activations = {};
  /// Whether weights have a scale for each output channel.
  bool per_channel = true;
  bool symmetric_weights = true;
  bool symmetric_activations = false;
  /// The bits of a weight, from 2 to 8. Weights of up to 4 bits are stored two to a byte.
  int64_t weight_bits = 8;
  /// In WeightOnly, how many of a matrix's inputs share a scale; 0 for all. By default 32 for up to
  /// 4 bits, and otherwise 0.
  std::optional<int64_t> block_size = {};
  /// With blocks and data, up to this share of the weights keeps 8 bits, in the layers that are
  /// damaged most for their size.
  double wide_share = 0.05;

  Calibration calibration = Calibration::MinMax;
  double percentile = 99.99;
  /// The fraction of the data to calibrate on. By default a tenth, but at least 128 samples.
  std::optional<double> calibration_share = {};
  /// Whether biases make up for the mean error of the rounded weights.
  bool bias_correction = true;
  /// How far the outlier channels of an activation move into the weights, from 0 (not at all) to 1.
  /// By default each activation gets the strength that leaves the least noise.
  std::optional<double> smoothing = {};

  /// The names of nodes to leave alone.
  std::set<std::string> keep_float = {};
  /// The most points of accuracy to lose, or without labels, of agreement with the float model.
  std::optional<double> max_drop = {};
  /// Whether the first output holds vectors along its last axis, and not scores. Agreement is then
  /// their mean cosine similarity.
  bool embeddings = false;
  /// Under `max_drop`, whether to quantize even the layers that this makes slower.
  bool prefer_size = false;

  /// The training options of Qat. Their `compile` member is replaced by the one below.
  TrainOptions train = {.lr = 1e-4, .schedule = LrSchedule::Cosine};
  /// The options of Qat's `fit`. `image_mean` and `image_std` apply to a folder of images in any
  /// mode.
  FitOptions fit = {};
  /// The options for compiling the models that are run while quantizing.
  CompileOptions compile = {};
  /// This is called with the present activity, and its progress from 0 to 1. It may throw, to stop.
  std::function<void(const std::string&, double)> progress = {};
};

/// A real number is (integer - zero_point) * scale.
struct QuantizationParams {
  double scale = 1;
  int64_t zero_point = 0;
  /// The range for which the scale and zero point were chosen, before it was extended to include 0.
  double minimum = 0;
  double maximum = 0;
  DataType dtype = DataType::Int8;
};

struct QuantizedLayer {
  std::string node;
  std::string operation;
  /// The type that the layer got, such as "int8", "int4 weights" or "float32".
  std::string type;
  std::string reason;
  /// The signal-to-noise ratio of the quantized layer's output in decibels, when it is given the
  /// float model's input.
  std::optional<double> signal_to_noise = {};
  std::optional<double> seconds_before = {};
  std::optional<double> seconds_after = {};
};

struct QuantizationReport {
  struct Figures {
    /// The size of the ONNX file.
    int64_t bytes = 0;
    /// The time for one sample, or for one batch if the model fixes the batch size.
    std::optional<double> seconds = {};
    /// The accuracy is in percent, as is `agreement`.
    std::optional<double> accuracy = {};
    /// This is given for a language model, as is `divergence`.
    std::optional<double> perplexity = {};
  };

  Graph graph;
  /// This is false if the model loses more than `max_drop`. The graph is then the closest that was
  /// found.
  bool is_within_budget = true;
  std::vector<QuantizedLayer> layers = {};
  Figures before = {};
  Figures after = {};
  std::optional<double> agreement = {};
  int64_t calibration_samples = 0;
  int64_t judged_samples = 0;
  std::vector<std::string> notes = {};
  /// The mean Kullback-Leibler divergence of the next token's probabilities from the float model's.
  std::optional<double> divergence = {};

  std::string text() const;
  std::string html() const;
};

class Quantization {
 public:
  /// Throws Error for a setting that is out of range, or that does not go with the others.
  explicit Quantization(QuantizationConfig config = {});

  const QuantizationConfig& config() const { return config_; }

  /// Quantizes a model in any mode, and measures the effect. Dynamic and WeightOnly need no data.
  QuantizationReport quantize(const Graph& model, const std::optional<Data>& data = {}) const;
  /// Quantizes a model without a report, which is quicker. Throws Error if `max_drop` cannot be
  /// met.
  Graph convert_graph(const Graph& model, const std::optional<Data>& data = {}) const;
  /// Works like `convert_graph`, but never trains.
  Graph post_training_quantize(const Graph& model, const std::optional<Data>& data = {}) const;

  /// Returns a model that rounds as the quantized one would, but keeps float weights, and lets
  /// gradients straight through. A Trainer can train it.
  Graph quantization_aware_training_prepare(const Graph& model, const Data& data) const;
  /// Quantizes a model that was prepared by the method above, and perhaps trained.
  static Graph quantization_aware_training_convert(const Graph& prepared);

  /// Calibrates a float32 tensor as if it were an activation.
  QuantizationParams calibrate_tensor(const Tensor& tensor) const;
  /// Halves round to even, and the result saturates.
  static Tensor quantize_tensor(const Tensor& tensor, const QuantizationParams& params);
  static Tensor dequantize_tensor(const Tensor& tensor, const QuantizationParams& params);

 private:
  QuantizationConfig config_;
};

}  // namespace minitvm::precision
