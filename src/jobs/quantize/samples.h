#pragma once

// This splits the data into samples for calibrating, judging and training, and feeds them to a
// model a batch at a time.

#include <minitvm/quantization.h>

#include <functional>
#include <optional>

#include "jobs/train/sample_axes.h"
#include "support/io/data_set.h"
#include "transform/state/decoder_inputs.h"

namespace minitvm::quantize {

class Samples {
 public:
  /// Throws Error, naming the array and the sample, for data that the model cannot take.
  /// A decoder's data is its tokens, and perhaps a mask of the padding. Its batches are single
  /// sequences without their padding.
  Samples(const Data& data, const Graph& model, const precision::QuantizationConfig& config,
          std::optional<state::DecoderInputs> decoder = {});

  /// Receives a batch and the indices of its samples. If the model fixes the batch size, the batch
  /// may be padded with other samples after those.
  using Visit = std::function<void(const NamedTensors& inputs, std::span<const int64_t> samples)>;
  void for_each_batch(const Ints& samples, const std::string& activity, const Visit& visit) const;
  /// The smallest batch that the model takes.
  NamedTensors one() const;
  /// A batch that is quick enough to run once for each layer.
  NamedTensors small_batch() const;
  /// How many samples a batch of so many has, once it is padded.
  size_t padded(size_t count) const {
    return decoder_ ? count : std::max<size_t>(count, fixed_batch_.value_or(0));
  }
  const io::DataSet& data() const { return data_; }

  /// The samples to calibrate on. They are chosen at random, but are the same each time.
  Ints calibration;
  /// Accuracy is judged on the samples not drawn for calibration, or on all if too few are left.
  /// Training under a budget leaves out only as many as are calibrated on.
  Ints judged;
  /// The samples to train on. These are all samples, or under an accuracy budget those that are not
  /// judged.
  Ints trained;
  /// A few of the calibration samples, on which each layer can be tried in turn.
  Ints few;

 private:
  /// Picks the calibration samples from the start of `order`, and returns how many it has looked
  /// at.
  size_t draw_calibration(const Ints& order, size_t count);
  NamedTensors batch(Ints samples) const;
  Ints tokens_of(int64_t sample) const;

  const precision::QuantizationConfig& config_;
  std::optional<state::DecoderInputs> decoder_;
  std::vector<TensorInfo> inputs_;
  io::DataSet data_;
  training::InputNames unbatched_;
  std::optional<int64_t> fixed_batch_;
  int64_t batch_size_ = 1;
};

}  // namespace minitvm::quantize
