#pragma once

#include <minitvm/bench.h>
#include <minitvm/tune.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/train_flags.h"

namespace minitvm::cli {

enum class Command : uint8_t { Run, Compile, Bench, Verify, Inspect, Grad, Train, Tune, Quantize };

struct TuneArguments {
  /// Without what the shared flags say.
  TuneOptions options;
  std::optional<std::string> html;
  std::optional<std::string> export_to;
  std::optional<std::string> import_from;
};

struct Arguments {
  Command command = Command::Run;
  std::filesystem::path model;
  /// Each is FILE or NAME=FILE.
  std::vector<std::string> inputs;
  std::vector<double> image_mean;
  std::vector<double> image_std;
  std::optional<std::string> output;
  std::optional<std::string> expect;
  Stage stage = Stage::Graph;
  std::optional<std::string> html;
  bool profile = false;
  double seconds = BenchOptions().seconds;
  std::vector<std::string> wrt;
  std::vector<std::string> of;
  std::optional<std::string> mode;
  std::optional<int64_t> memory_limit;
  TrainArguments train;
  TuneArguments tune;
  QuantizeArguments quantize;

  std::optional<std::string> target;
  std::optional<std::string> precision;
  int threads = 0;
  std::map<std::string, Shape> shapes;
  std::map<std::string, int64_t> dims;
  std::filesystem::path database;
  bool winograd = true;
  bool json = false;
  bool quiet = false;
  bool verbose = false;
};

/// Returns nothing if it has answered --help or --version. Throws Error for wrong usage.
std::optional<Arguments> parse_arguments(int argc, const char* const* argv);

}  // namespace minitvm::cli
