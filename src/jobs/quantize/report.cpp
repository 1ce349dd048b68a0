// What a job says of the model that it has made.

#include "compile/library/sample_inputs.h"
#include "jobs/quantize/job.h"
#include "support/base/error.h"
#include "transform/optimize/integer_products.h"

namespace minitvm::quantize {

using precision::QuantizationReport;
using precision::QuantizedLayer;
using enum precision::QuantizationMode;

QuantizationReport Job::report() {
  QuantizationReport made{.graph = best().model.graph(), .is_within_budget = is_within_budget_};
  made.before.bytes = std::ssize(edit::Model(graph_, 0).bytes());
  made.after.bytes = std::ssize(best().model.bytes());
  for (size_t i = 0; i < network_.layers.size(); ++i) made.layers.push_back(describe(i));
  append(made.layers, network_.left_out);
  if (!is_within_budget_) made.notes.push_back(shortfall());
  if (best().chosen.empty())
    made.notes.emplace_back(
        "every layer is slower in integers; ask for size to have them all the same");
  if (!samples_) {
    made.notes.emplace_back(
        "without data, accuracy is not judged, and the rest is measured on generated inputs");
    try {
      measure(made, with_sample_inputs({}, graph_.inputs(), config_.compile.shapes,
                                       config_.compile.dims));
    } catch (const Error& error) {
      made.notes.push_back(
          fmt::format("nothing is measured, as the model refuses those: {}", error.what()));
    }
    return made;
  }
  made.calibration_samples = std::ssize(samples().calibration);
  made.judged_samples = std::ssize(samples().judged);
  made.before.accuracy = judge().original().accuracy;
  made.after.accuracy = score(best()).accuracy;
  made.agreement = score(best()).agreement;
  if (const auto& note = judge().note()) made.notes.push_back(*note);
  if (config_.mode == Qat ? !config_.max_drop
                          : contains(samples().judged, samples().calibration[0])) {
    made.notes.emplace_back("it is judged on samples that it has seen");
  }
  measure(made, samples().one());
  return made;
}

QuantizedLayer Job::describe(size_t i) {
  const Layer& layer = network_.layers[i];
  QuantizedLayer row{network_.name(i), network_.node(layer).op_type, "float32"};
  if (!best().chosen.contains(i)) {
    row.reason = reasons_.at(i);
    return row;
  }
  const Grid weights = layer.is_table() ? Grid() : Grid::of_weights(config_);
  const std::string stored =
      fmt::format("{}int{}", weights.dtype == DataType::UInt8 ? "u" : "", weights.bits);
  const std::string read(name_of(Grid::of_activations(config_).dtype));
  if (layer.is_table() || config_.mode == WeightOnly) {
    row.type = stored + " weights";
  } else {
    row.type = read == stored ? read : fmt::format("{}, {} weights", read, stored);
  }
  if (layer.is_table()) {
    row.reason = "a table";
  } else if (const int64_t block = plan().weights[i].block; config_.mode == WeightOnly) {
    row.reason = block == 0 ? "weight-only" : fmt::format("weight-only, in blocks of {}", block);
  } else {
    row.reason = config_.mode == Qat ? "trained" : config_.mode == Static ? "static" : "dynamic";
    if (plan().activations.smoothing.contains(layer.input)) row.reason += ", smoothed";
    const Tensor& weight = *network_.model.floats(layer.weight);
    const int64_t terms = weight.size() / weight.shape()[layer.output_axis];
    if (terms > optimize::longest_integer_sum(!weights.is_symmetric)) {
      row.reason += fmt::format("; its {} terms may not fit int32, so it sums in float32", terms);
    }
  }
  return row;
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
    report.layers[i].signal_to_noise = noise == 0 ? INFINITY : 10 * std::log10(signal / noise);
  }
  if (config_.mode == Qat)
    report.notes.emplace_back("the layers' noise is that from before training");
}

}  // namespace minitvm::quantize
