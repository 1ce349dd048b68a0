#include "cli/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "compile/library/shape_json.h"
#include "support/base/containers.h"
#include "support/base/scalar.h"

namespace minitvm::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Serialises JSON, and replaces invalid bytes, since a model's names need not be UTF-8.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// JSON has no numbers that are not finite. These spellings are read by float() and Number().
Json number(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return value;
}

Json scalar_json(Scalar value) {
  if (is_float(value.dtype())) return number(value.to_double());
  if (is_signed_integer(value.dtype())) return value.to_int();
  if (is_unsigned_integer(value.dtype())) return value.bits();
  return value.bits() != 0;
}

Json values_json(const Tensor& tensor) {
  Json values = Json::array();
  for (int64_t i = 0; i < tensor.size(); ++i) values.push_back(scalar_json(element(tensor, i)));
  return values;
}

Json info_json(const TensorInfo& info) {
  return {
      {"name", info.name}, {"dtype", name_of(info.dtype)}, {"shape", shape_json<Json>(info.shape)}};
}

Json kernel_json(const KernelProfile& kernel) {
  return {{"name", kernel.name},
          {"sources", kernel.sources},
          {"calls", kernel.calls},
          {"seconds", kernel.seconds},
          {"flops", kernel.flops}};
}

Json check_json(const OutputCheck& check) {
  return {{"data_set", check.data_set},
          {"output", check.output},
          {"largest_error", number(check.largest_error)},
          {"mismatch", check.mismatch}};
}

Json trial_json(const autoschedule::Trial& trial) {
  return {{"at", trial.at},
          {"status", to_string(trial.measurement.status)},
          {"seconds", number(trial.measurement.seconds)},
          {"cause", trial.measurement.cause}};
}

Json tuned_kernel_json(const TunedKernel& kernel) {
  return {{"name", kernel.name},
          {"sources", kernel.sources},
          {"calls", kernel.calls},
          {"flops", kernel.flops},
          {"seconds_before", kernel.seconds_before},
          {"seconds_after", kernel.seconds_after},
          {"schedule_before", Json::parse(kernel.schedule_before.to_json())},
          {"schedule_after", Json::parse(kernel.schedule_after.to_json())},
          {"default_seconds", number(kernel.default_seconds)},
          {"algorithm", kernel.search.algorithm},
          {"trials", kernel.search.trials},
          {"valid_trials", kernel.search.valid_trials},
          {"history", map_each(kernel.search.history, trial_json)}};
}

}  // namespace

std::string run_json(const std::vector<io::NamedArray>& outputs, bool with_values) {
  const auto output_json = [&](const io::NamedArray& output) {
    const Shape& shape = output.tensor.shape();
    Json json = info_json({output.name, output.tensor.dtype(), {shape.begin(), shape.end()}});
    if (with_values) json["values"] = values_json(output.tensor);
    return json;
  };
  return dump({{"outputs", map_each(outputs, output_json)}});
}

std::string compile_json(const Executable& executable, const std::vector<std::string>& files,
                         const Library& library, const std::string& target,
                         const std::optional<precision::MeasuredReport>& measured) {
  Json json{{"library", files.at(0)},
            {"header", files.at(1)},
            {"files", files},
            {"target", target},
            {"system", library.system().description},
            {"features", library.traits().features},
            {"variants", library.traits().variants},
            {"inputs", map_each(executable.inputs(), info_json)},
            {"outputs", map_each(executable.outputs(), info_json)}};
  if (!measured) return dump(json);
  const auto point_json = [](const precision::MeasuredPoint& point) {
    return Json{{"description", point.description},
                {"error", number(point.error)},
                {"seconds", point.seconds}};
  };
  const auto layer_json = [](const precision::MeasuredLayer& layer) {
    return Json{{"node", layer.node},
                {"operation", layer.operation},
                {"arithmetic", layer.arithmetic},
                {"reason", layer.reason},
                {"error", number(layer.error)},
                {"seconds_before", layer.seconds_before},
                {"seconds_after", layer.seconds_after}};
  };
  json["measured"] = {{"tolerance", measured->tolerance},
                      {"chosen", point_json(measured->chosen)},
                      {"points", map_each(measured->points, point_json)},
                      {"layers", map_each(measured->layers, layer_json)},
                      {"fitted_samples", measured->fitted_samples},
                      {"held_out_samples", measured->held_out_samples},
                      {"notes", measured->notes}};
  return dump(json);
}

std::string bench_json(const BenchResult& result) {
  Json json{{"input_shapes", result.input_shapes},
            {"runs", result.runs},
            {"fastest", result.fastest},
            {"lower_quartile", result.lower_quartile},
            {"median", result.median},
            {"upper_quartile", result.upper_quartile},
            {"slowest", result.slowest},
            {"kernels", map_each(result.kernels, kernel_json)}};
  if (result.prompt_seconds) json["prompt_seconds"] = *result.prompt_seconds;
  return dump(json);
}

std::string verify_json(const VerifyResult& result) {
  return dump({{"passed", result.passed},
               {"first_wrong_node", result.first_wrong_node},
               {"input_shapes", result.input_shapes},
               {"checks", map_each(result.checks, check_json)}});
}

std::string inspect_json(const Graph& graph, const std::string& text) {
  const auto weight_json = [](const WeightInfo& weight) {
    Json json = info_json(weight);
    json["alias"] = weight.alias;
    return json;
  };
  return dump({{"inputs", map_each(graph.inputs(), info_json)},
               {"outputs", map_each(graph.outputs(), info_json)},
               {"weights", map_each(graph.weights(), weight_json)},
               {"text", text}});
}

std::string grad_json(const Graph& graph, const std::string& path) {
  return dump({{"model", path},
               {"inputs", map_each(graph.inputs(), info_json)},
               {"outputs", map_each(graph.outputs(), info_json)}});
}

std::string train_json(const History& history, const std::vector<std::string>& notes,
                       const std::string& path) {
  const auto epoch_json = [](const Epoch& epoch) {
    Json json{{"loss", number(epoch.loss)}};
    if (epoch.eval) json["eval_loss"] = number(epoch.eval->loss);
    if (epoch.eval && epoch.eval->accuracy) json["accuracy"] = *epoch.eval->accuracy;
    return json;
  };
  return dump({{"model", path},
               {"epochs", map_each(history.epochs, epoch_json)},
               {"losses", map_each(history.losses, number)},
               {"skipped", history.skipped},
               {"notes", notes}});
}

std::string quantize_json(const precision::QuantizationReport& report, const std::string& path) {
  const auto if_known = [](std::optional<double> value) { return value ? number(*value) : Json(); };
  const auto layer_json = [&](const precision::QuantizedLayer& layer) {
    return Json{{"node", layer.node},
                {"operation", layer.operation},
                {"type", layer.type},
                {"reason", layer.reason},
                {"signal_to_noise", if_known(layer.signal_to_noise)},
                {"seconds_before", if_known(layer.seconds_before)},
                {"seconds_after", if_known(layer.seconds_after)}};
  };
  const auto figures_json = [&](const precision::QuantizationReport::Figures& figures) {
    return Json{{"bytes", figures.bytes},
                {"seconds", if_known(figures.seconds)},
                {"accuracy", if_known(figures.accuracy)},
                {"perplexity", if_known(figures.perplexity)}};
  };
  return dump({{"model", report.is_within_budget ? Json(path) : Json()},
               {"is_within_budget", report.is_within_budget},
               {"before", figures_json(report.before)},
               {"after", figures_json(report.after)},
               {"agreement", if_known(report.agreement)},
               {"divergence", if_known(report.divergence)},
               {"calibration_samples", report.calibration_samples},
               {"judged_samples", report.judged_samples},
               {"layers", map_each(report.layers, layer_json)},
               {"notes", report.notes}});
}

std::string tune_json(const std::optional<TuneResult>& result, std::optional<int64_t> imported,
                      const std::string& database) {
  Json json{{"database", database}};
  if (imported) json["imported"] = *imported;
  if (result) {
    json.update({{"target", result->target},
                 {"threads", result->threads},
                 {"input_shapes", result->input_shapes},
                 {"seconds_before", result->seconds_before},
                 {"seconds_after", result->seconds_after},
                 {"speedup", result->speedup()},
                 {"improved", result->improved},
                 {"interrupted", result->interrupted},
                 {"trials", result->trials},
                 {"valid_trials", result->valid_trials},
                 {"seconds", result->seconds},
                 {"kernels", map_each(result->kernels, tuned_kernel_json)}});
  }
  return dump(json);
}

}  // namespace minitvm::cli
