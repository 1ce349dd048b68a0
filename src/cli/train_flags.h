#pragma once

#include <minitvm/mixed_training.h>
#include <minitvm/quantization.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace minitvm::cli {

struct TrainArguments {
  std::filesystem::path data;
  TrainOptions options;
  FitOptions fit;
  precision::MixedTrainingOptions mixed;
  std::optional<double> loss_scale;
  bool fixed_loss_scale = false;
  std::optional<std::filesystem::path> html;
  std::optional<std::filesystem::path> library;
};

struct QuantizeArguments {
  std::optional<std::filesystem::path> data;
  precision::QuantizationConfig config;
  std::optional<std::filesystem::path> html;
};

struct Flag {
  std::string name;
  /// Empty for a switch.
  std::string type_name;
  std::string help;
  /// Throws Error for a value that it does not take.
  std::function<void(const std::string&)> assign;
  bool repeats = false;
};

std::vector<Flag> train_flags(TrainArguments& arguments);
std::vector<Flag> quantize_flags(QuantizeArguments& arguments);

}  // namespace minitvm::cli
