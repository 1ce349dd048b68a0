#pragma once

#include <minitvm/autodiff.h>
#include <minitvm/bench.h>
#include <minitvm/mixed_training.h>
#include <minitvm/quantization.h>
#include <minitvm/tune.h>
#include <minitvm/verify.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace minitvm::cli {

enum class Command : uint8_t { Run, Compile, Bench, Verify, Inspect, Grad, Train, Tune, Quantize };

struct Arguments {
  Command command = Command::Run;
  std::filesystem::path model;

  // The flags that exist only on the command line.
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::optional<std::filesystem::path> data;
  std::optional<std::string> output;
  std::optional<std::string> html;
  std::optional<std::string> library;
  std::optional<std::string> export_to;
  std::optional<std::string> import_from;
  std::string precision = "fp32";
  std::string stage = "graph";
  bool lists_weights = false;
  std::string mode = "reverse";
  std::string variant;
  std::string image_input;
  bool json = false;
  bool quiet = false;
  bool verbose = false;

  // The library's options, whose tables give the other flags.
  CompileOptions compile;
  SaveOptions save;
  StateOptions state;
  BenchOptions bench;
  VerifyOptions verify;
  autodiff::GradientOptions gradient;
  TrainOptions train;
  /// Its `image_mean` and `image_std` also apply to images that -i names.
  FitOptions fit;
  precision::MixedTrainingOptions mixed;
  TuneOptions tune;
  precision::QuantizationConfig quantization;
  /// The config that --precision names, changed by the flags that adjust it.
  precision::PrecisionConfig precision_config;

  /// The flags that the user gave, by the name of their option.
  std::map<std::string, std::string> given;
};

/// Returns nothing if it has answered --help or --version. Throws Error for wrong usage.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace minitvm::cli
