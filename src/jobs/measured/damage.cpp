// Each layer is run in static int8 by itself. The error in the model's outputs, over that in the
// layer's own result, is the factor by which the rest of the model magnifies the layer's rounding.
// The other arithmetics are small disturbances of the same kind, so their own errors are multiplied
// by that factor, and need no runs for each layer.

#include "jobs/measured/damage.h"

#include <cmath>

#include "jobs/quantize/trials.h"
#include "support/base/output_error.h"
#include "support/base/progress.h"

namespace minitvm::precision {
namespace {

using quantize::Trials;

/// The relative error of rounding to this type. That of int16 is for rows of about a thousand.
double error_of(DataType type) {
  return type == DataType::BFloat16 ? 1.7e-3 : type == DataType::Float32 ? 0 : 2.5e-4;
}

/// Gives the square of the relative error that int8 causes in each layer's own result.
std::vector<double> own_noise(const Layers& layers, const Trials& trials, const Runs& runs) {
  std::vector<Trials::Power> powers(layers.rounding()->weights.size());
  for (const NamedTensors& run : runs) trials.add_powers(run, powers);
  return map_each(layers.all(), [&](const Layers::Layer& layer) {
    double sum = 0;
    for (const size_t i : layer.quantized) {
      sum += powers[i].noise == 0 ? 0 : powers[i].noise / powers[i].signal;
    }
    return sum;
  });
}

}  // namespace

std::vector<std::map<Arithmetic, double>> damage_of(const Layers& layers, const Runs& runs) {
  const size_t count = layers.all().size();
  std::vector<double> gains(count, 1);
  std::map<Arithmetic, std::vector<double>> own;
  if (layers.rounding() != nullptr) {
    own[Arithmetic::DynamicInt8] = own_noise(layers, Trials(*layers.rounding(), true), runs);
    const Trials trials(*layers.rounding());
    own[Arithmetic::StaticInt8] = own_noise(layers, trials, runs);
    const auto exact = map_each(runs, [&](const auto& run) { return trials.outputs(run, {}); });
    for (size_t i = 0; i < count; ++i) {
      report_progress("ranking layers", static_cast<double>(i) / static_cast<double>(count));
      const Layers::Layer& layer = layers.all()[i];
      const double noise = own[Arithmetic::StaticInt8][i];
      if (!layer.types.contains(Arithmetic::StaticInt8) || noise == 0) continue;
      OutputError alone;
      for (size_t k = 0; k < runs.size(); ++k) {
        alone.add(trials.outputs(runs[k], layer.quantized), exact[k]);
      }
      gains[i] = std::pow(alone.error(), 2) / noise;
    }
  }
  std::vector<std::map<Arithmetic, double>> damage(count);
  for (size_t i = 0; i < count; ++i) {
    for (const auto& [arithmetic, types] : layers.all()[i].types) {
      const double floats =
          std::pow(error_of(types.first), 2) + std::pow(error_of(types.second), 2);
      damage[i][arithmetic] = arithmetic == Arithmetic::Float32
                                  ? 0
                                  : gains[i] * (is_int8(arithmetic) ? own[arithmetic][i] : floats);
    }
  }
  return damage;
}

}  // namespace minitvm::precision
