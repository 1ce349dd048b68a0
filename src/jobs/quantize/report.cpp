// This file makes the report on the model that a job has quantized.

#include "compile/library/sample_inputs.h"
#include "jobs/quantize/job.h"
#include "jobs/quantize/perplexity.h"
#include "onnx/save.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "transform/optimize/integer_products.h"

namespace minitvm::quantize {

using precision::QuantizationReport;
using precision::QuantizedLayer;
using enum precision::QuantizationMode;

QuantizationReport Job::report() {
  QuantizationReport made{.graph = best().graph, .is_within_budget = is_within_budget_};
  made.before.bytes = std::ssize(onnx::saved_bytes(graph_));
  made.after.bytes = std::ssize(onnx::saved_bytes(best().graph));
  const precision::Plan choices = plan();
  for (size_t i = 0; i < choices.size(); ++i) made.layers.push_back(describe(choices, i));
  if (!is_within_budget_) made.notes.push_back(shortfall());
  if (best().chosen.empty())
    made.notes.emplace_back(
        "every layer is slower in integers; ask for size to have them all the same");
  if (!samples_) {
    made.notes.emplace_back(
        "without data, accuracy is not judged, and the rest is measured on generated inputs");
    try {
      constexpr int64_t kTokens = 64;
      const auto& decoder = network_.decoder;
      measure(made, decoder
                        ? decoder->for_tokens(sequence(
                              0, std::min({kTokens, decoder->vocabulary, decoder->most_tokens})))
                        : with_sample_inputs({}, graph_.inputs(), config_.compile.shapes,
                                             config_.compile.dims));
    } catch (const Error& error) {
      made.notes.push_back(
          fmt::format("nothing is measured, as the model refuses those: {}", error.what()));
    }
    return made;
  }
  made.calibration_samples = std::ssize(samples().calibration);
  made.judged_samples = std::ssize(samples().judged);
  network_.decoder ? judge_predictions(made) : judge_answers(made);
  if (config_.mode == Qat ? !config_.max_drop
                          : contains(samples().judged, samples().calibration[0])) {
    made.notes.emplace_back("it is judged on samples that it has seen");
  }
  measure(made, samples().one());
  return made;
}

void Job::judge_answers(QuantizationReport& report) {
  report.before.accuracy = judge().original().accuracy;
  report.after.accuracy = score(best()).accuracy;
  report.agreement = score(best()).agreement;
  if (const auto& note = judge().note()) report.notes.push_back(*note);
}

void Job::judge_predictions(QuantizationReport& report) {
  const state::DecoderInputs& decoder = network_.decoder.value();
  const Executable& exact = original();
  const Executable& rounded = executable(best());
  Predictions predictions;
  samples().for_each_batch(samples().judged, "judging", [&](const NamedTensors& inputs, auto) {
    const Tensor tokens = converted(inputs.at(decoder.tokens_name), DataType::Int64);
    predictions.add(exact.run(inputs).at(decoder.logits), rounded.run(inputs).at(decoder.logits),
                    tokens.values<int64_t>());
  });
  report.before.perplexity = predictions.exact_perplexity();
  report.after.perplexity = predictions.rounded_perplexity();
  report.divergence = predictions.divergence();
  report.agreement = predictions.agreement();
}

QuantizedLayer Job::describe(const precision::Plan& plan, size_t i) const {
  const precision::Choice& choice = plan[i];
  QuantizedLayer row{choice.node, choice.operation, "float32", choice.reason};
  if (!is_integer(choice.weights)) return row;
  const std::string stored = fmt::format("{}int{}", choice.weights == DataType::UInt8 ? "u" : "",
                                         rounding_.weights[i].grid.bits);
  const std::string read(name_of(choice.activations));
  if (network_.layers[i].is_attention()) {
    row.type = read;
  } else if (is_float(choice.activations)) {
    row.type = stored + " weights";
  } else {
    row.type = read == stored ? read : fmt::format("{}, {} weights", read, stored);
  }
  return row;
}

std::string Job::reason_for_integers(size_t i) const {
  const Layer& layer = network_.layers[i];
  const RoundedWeights& weights = rounding_.weights[i];
  if (weights.block != 0 && weights.grid.bits > config_.weight_bits)
    return "among the most damaged for their size";
  if (layer.is_table()) return "a table";
  if (config_.mode == WeightOnly) {
    return weights.block == 0 ? "weight-only"
                              : fmt::format("weight-only, in blocks of {}", weights.block);
  }
  std::string reason = config_.mode == Qat      ? "trained"
                       : config_.mode == Static ? "static"
                                                : "dynamic";
  if (rounding_.activations.smoothing.contains(layer.input)) reason += ", smoothed";
  if (layer.is_attention()) return reason;
  const int64_t terms = layer.weights.size() / layer.output_channels();
  if (terms > optimize::longest_integer_sum(!weights.grid.is_symmetric)) {
    reason += fmt::format("; its {} terms may not fit int32, so it sums in float32", terms);
  }
  return reason;
}

void Job::measure(QuantizationReport& report, const NamedTensors& sample) {
  const auto [before, after] = time_(network_, original(), executable(best()), sample);
  report.before.seconds = before.whole;
  report.after.seconds = after.whole;
  for (QuantizedLayer& row : report.layers) {
    if (before.nodes.contains(row.node)) row.seconds_before = before.nodes.at(row.node);
    if (after.nodes.contains(row.node)) row.seconds_after = after.nodes.at(row.node);
  }

  std::vector<Trials::Power> powers(network_.layers.size());
  const auto listen = [&](const NamedTensors& inputs, std::span<const int64_t> /*samples*/) {
    trials().add_powers(inputs, powers);
  };
  if (samples_) {
    samples().for_each_batch(samples().few, "measuring noise", listen);
  } else {
    listen(sample, {});
  }
  for (size_t i = 0; i < powers.size(); ++i) {
    const auto [signal, noise] = powers[i];
    if (signal == 0 && rounding_.activations.unreached.contains(i)) continue;
    report.layers[i].signal_to_noise = noise == 0 ? INFINITY : 10 * std::log10(signal / noise);
  }
  if (config_.mode == Qat)
    report.notes.emplace_back("the layers' noise is that from before training");
}

}  // namespace minitvm::quantize
