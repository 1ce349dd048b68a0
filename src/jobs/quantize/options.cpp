#include "jobs/quantize/options.h"

#include "jobs/train/options.h"
#include "support/base/data_type.h"
#include "support/base/error.h"

namespace minitvm::precision {

OptionTable options_of(QuantizationConfig& o) {
  const CustomMember dtype = custom(
      o.dtype, [&o] { return std::string(name_of(o.dtype)); },
      [&o](std::string_view name) {
        const std::optional<DataType> type = parse_data_type(name);
        if (!type) fail("the type must be int8 or uint8, not '{}'", name);
        o.dtype = *type;
      });
  OptionTable training =
      only(options_of(o.train), {"loss", "lr"}) + only(options_of(o.fit), {"epochs", "batch_size"});
  training.front().help = "The loss, as in training";
  for (Option& option : training) option.help = "For qat. " + option.help;
  const OptionTable own{
      {"mode",
       one_of(o.mode, {"static", "dynamic", "qat", "weight-only"}),
       "The kind of quantization",
       {.placeholder = "MODE"}},
      {"max_drop",
       &o.max_drop,
       "The most points of accuracy, or without labels of agreement, to lose; layers stay float to "
       "meet it",
       {.placeholder = "POINTS"}},
      {"embeddings", &o.embeddings,
       "Treat the output as vectors, whose agreement is their cosine similarity"},
      {"prefer_size", &o.prefer_size,
       "Quantize even the layers that become slower, when there is a budget"},
      {"keep_float", &o.keep_float, "The layers to leave in float32", {.placeholder = "NODE"}},
      {"dtype", dtype, "The type of the weights: int8 or uint8", {.placeholder = "TYPE"}},
      {"per_channel",
       &o.per_channel,
       "Give each output channel of the weights its own scale",
       {.flag = "--per-tensor"}},
      {"symmetric_weights",
       &o.symmetric_weights,
       "Fix the weights' zero point at the middle of the integers",
       {.flag = "--asymmetric-weights"}},
      {"symmetric_activations", &o.symmetric_activations,
       "Fix the activations' zero point at the middle of the integers"},
      {"unsigned_activations",
       &o.unsigned_activations,
       "Store activations as uint8 whatever the weights' type; by default they are uint8 unless "
       "symmetric",
       {.flag = "--signed-activations"}},
      {"weight_bits", &o.weight_bits, "The bits of a weight, from 2 to 8"},
      {"block_size", &o.block_size,
       "In weight-only mode, how many inputs share a scale; by default 32 up to 4 bits, and else "
       "all"},
      {"wide_share",
       &o.wide_share,
       "With blocks and data, the share of the weights that may keep 8 bits where they do most "
       "good",
       {.range = OptionRange{0, 1, "from 0 to 1"}}},
      {"calibration", one_of(o.calibration, {"minmax", "percentile", "entropy", "least-error"}),
       "How an activation's range is chosen"},
      {"percentile", &o.percentile,
       "The percentage of values that the percentile method keeps in range"},
      {"calibration_share", &o.calibration_share,
       "The fraction of the data to calibrate on; by default 0.1, but at least 128 samples"},
      {"bias_correction", &o.bias_correction,
       "Adjust the biases to cancel the mean error of the rounded weights"},
      {"smoothing", &o.smoothing,
       "How far outliers move into the weights, from 0 to 1; by default the best for each layer"}};
  return own + training + image_options(o.fit);
}

}  // namespace minitvm::precision
