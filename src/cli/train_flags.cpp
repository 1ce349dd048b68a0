#include "cli/train_flags.h"

#include <charconv>

#include "jobs/quantize/settings.h"
#include "jobs/train/options.h"
#include "support/base/error.h"

namespace minitvm::cli {
namespace {

using Text = const std::string&;

template <class Number>
Number parse_number(std::string_view flag, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail("{} takes a {}number, not '{}'", flag, std::is_integral_v<Number> ? "whole " : "", text);
  }
  return number;
}

/// `target` is a Number, or an optional one.
template <class Number>
Flag number(Text name, Text type_name, auto& target, Text help) {
  return {name, type_name, help,
          [name, &target](Text text) { target = parse_number<Number>(name, text); }};
}

Flag numbers(Text name, std::vector<double>& target, Text help) {
  return {name, "R,G,B", help, [name, &target](std::string_view text) {
            for (size_t start = 0; start <= text.size();) {
              const size_t end = std::min(text.find(',', start), text.size());
              target.push_back(parse_number<double>(name, text.substr(start, end - start)));
              start = end + 1;
            }
          }};
}

Flag file(Text name, auto& target, Text help) {
  return {name, "FILE", help, [&target](Text text) { target = std::filesystem::path(text); }};
}

Flag toggle(Text name, bool& target, Text help) {
  return {name, "", help, [&target, value = !target](Text) { target = value; }};
}

Flag patterns(Text name, std::vector<std::string>& target, Text help) {
  return {name, "GLOB", help, [&target](Text text) { target.push_back(text); }, true};
}

}  // namespace

std::vector<Flag> train_flags(TrainArguments& arguments) {
  TrainOptions& options = arguments.options;
  FitOptions& fit = arguments.fit;
  const auto clip = [&](Text text) {
    arguments.mixed.clip_norm.reset();
    if (text != "none") options.clip_norm = parse_number<double>("--clip-norm", text);
  };
  return {
      file(
          "--data", arguments.data,
          "An .npz file of the inputs and `labels`, or a folder of images with one for each class"),
      file("--eval", fit.eval, "Data to evaluate on after each epoch"),
      {"--loss", "NAME",
       "cross-entropy (the default), binary-cross-entropy, mse, an output, or a model's file",
       [&](Text name) { options.loss = name; }},
      {"--optimizer", "NAME", "sgd, adam (the default) or adamw",
       [&](Text name) { options.optimizer = training::parse_optimizer(name); }},
      number<double>("--lr", "RATE", options.lr, "The learning rate; by default 1e-3"),
      number<int64_t>("--epochs", "N", fit.epochs, "By default 1"),
      number<int64_t>("--batch-size", "N", fit.batch_size, "By default 64"),
      number<int64_t>("--classes", "N", options.classes,
                      "Replace the last layer by new_head.weight and .bias, with N outputs"),
      patterns("--freeze", options.freeze, "Weights to leave as they are. Repeatable"),
      patterns("--only", options.only, "Freeze all other weights. Repeatable"),
      number<double>("--momentum", "X", options.momentum, "Of sgd; by default 0"),
      toggle("--nesterov", options.nesterov, "Use Nesterov's momentum"),
      number<double>("--beta1", "X", options.beta1, "Of Adam; by default 0.9"),
      number<double>("--beta2", "X", options.beta2, "By default 0.999"),
      number<double>("--epsilon", "X", options.epsilon, "By default 1e-8"),
      number<double>("--weight-decay", "X", options.weight_decay,
                     "By default 0, or 0.01 for adamw"),
      {"--schedule", "NAME", "Of the rate: constant (the default), linear, cosine or step",
       [&](Text name) { options.schedule = training::parse_schedule(name); }},
      number<int64_t>("--warmup-steps", "N", options.warmup_steps,
                      "Updates in which the rate rises"),
      number<int64_t>("--decay-steps", "N", options.decay_steps,
                      "Updates until the rate is 0, by default all; or between its steps down"),
      number<double>("--gamma", "X", options.gamma, "The factor of a step down; by default 0.1"),
      {"--clip-norm", "X", "The gradients' greatest norm: none, or by default 1 in mixed precision",
       clip},
      number<int64_t>("--accumulate", "N", options.accumulate, "Batches in each update"),
      number<int64_t>("--memory-limit", "BYTES", options.memory_limit,
                      "Recompute, so that a step works in this much memory"),
      number<uint64_t>("--seed", "N", options.seed, "Of shuffling and dropout; by default 0"),
      toggle("--no-shuffle", fit.shuffle, "Take the samples in order"),
      toggle("--drop-last", fit.drop_last, "Leave out a last batch that is short"),
      numbers("--image-mean", fit.image_mean, "Subtracted from pixels, which are from 0 to 1"),
      numbers("--image-std", fit.image_std, "Pixels are then divided by this"),
      number<double>("--loss-scale", "X", arguments.loss_scale,
                     "In mixed precision; by default 65536"),
      toggle("--fixed-loss-scale", arguments.fixed_loss_scale, "Never change the scale"),
      number<int64_t>("--max-skips", "N", arguments.mixed.max_skips,
                      "Overflows in a row that are an error; by default 1000"),
      file("--checkpoint", fit.checkpoint, "By default the output's name and .checkpoint"),
      number<int64_t>("--checkpoint-every", "N", fit.checkpoint_every,
                      "Batches between checkpoints; by default a minute's worth"),
      toggle("--resume", fit.resume, "Go on from the checkpoint, if there is one"),
      file("--html", arguments.html, "Write a report with the loss curve"),
      file("--library", arguments.library, "Write the step as a standalone library, for C"),
  };
}

std::vector<Flag> quantize_flags(QuantizeArguments& arguments) {
  precision::QuantizationConfig& config = arguments.config;
  return {
      file("--data", arguments.data,
           "An .npz file of the inputs and perhaps `labels`, or a folder of images"),
      {"--mode", "MODE", "static (the default), dynamic, qat or weight-only",
       [&](Text name) { config.mode = quantize::parse_mode(name); }},
      number<double>("--max-drop", "POINTS", config.max_drop,
                     "Of accuracy, or without labels of agreement; layers stay float to keep it"),
      toggle("--embeddings", config.embeddings,
             "The output holds vectors, so agreement is their cosine similarity"),
      toggle("--prefer-size", config.prefer_size,
             "Under --max-drop, quantize even what that makes slower"),
      {"--keep-float", "NODE", "A layer to leave alone. Repeatable",
       [&](Text name) { config.keep_float.insert(name); }, true},
      {"--dtype", "TYPE", "Of the weights: int8 (the default) or uint8",
       [&](Text name) { config.dtype = quantize::parse_type(name); }},
      toggle("--per-tensor", config.per_channel, "One scale for all of a layer's weights"),
      toggle("--asymmetric-weights", config.symmetric_weights, "Give weights a zero point"),
      toggle("--symmetric-activations", config.symmetric_activations, "Give activations none"),
      {"--unsigned-activations", "", "Make activations uint8 even if they are symmetric",
       [&](Text) { config.unsigned_activations = true; }},
      {"--signed-activations", "", "Give activations the weights' type, instead of uint8",
       [&](Text) { config.unsigned_activations = false; }},
      number<int64_t>("--weight-bits", "N", config.weight_bits, "From 2 to 8; by default 8"),
      number<int64_t>("--block-size", "N", config.block_size,
                      "In weight-only, the inputs that share a scale; by default 32 for 4 bits"),
      {"--calibration", "NAME", "minmax (the default), percentile, entropy or least-error",
       [&](Text name) { config.calibration = quantize::parse_calibration(name); }},
      number<double>("--percentile", "X", config.percentile, "By default 99.99"),
      number<double>("--calibration-share", "X", config.calibration_share,
                     "Of the data; by default 0.1, but at least 128 samples"),
      toggle("--no-bias-correction", config.bias_correction, "Leave the biases as they are"),
      number<double>("--smoothing", "X", config.smoothing,
                     "Of outliers, from 0 to 1; by default the best for each layer"),
      {"--loss", "NAME", "For qat, as in train", [&](Text name) { config.train.loss = name; }},
      number<double>("--lr", "RATE", config.train.lr, "For qat; by default 1e-4"),
      number<int64_t>("--epochs", "N", config.fit.epochs, "For qat; by default 1"),
      number<int64_t>("--batch-size", "N", config.fit.batch_size, "For qat; by default 64"),
      numbers("--image-mean", config.fit.image_mean,
              "Subtracted from pixels, which are from 0 to 1"),
      numbers("--image-std", config.fit.image_std, "Pixels are then divided by this"),
      file("--html", arguments.html, "Write the report as a page too"),
  };
}

}  // namespace minitvm::cli
