#pragma once

// Measured precision gives each layer of a model the arithmetic that makes the whole fastest,
// within a tolerance on its outputs. docs/precision.md has more.

#include <minitvm/precision.h>

#include <string>
#include <vector>

namespace minitvm::precision {

struct MeasuredLayer : NodePrecision {
  /// One of "float32", "float16 weights", "bfloat16", "int16", "dynamic int8" and "static int8".
  std::string arithmetic;
  /// The layer's time in float32, and in its arithmetic.
  double seconds_before = 0;
  double seconds_after = 0;
  /// An estimate of the error that this layer alone causes in the outputs.
  double error = 0;
};

/// A model that was compiled and tried.
struct MeasuredPoint {
  /// How many of its layers have each arithmetic.
  std::string description;
  /// The least tolerance that it meets.
  double error = 0;
  double seconds = 0;
};

struct MeasuredReport {
  Graph graph;
  double tolerance = 0;
  std::vector<MeasuredLayer> layers = {};
  /// The points rise in error, so the first is the model in float32.
  std::vector<MeasuredPoint> points = {};
  /// The point that `graph` is.
  MeasuredPoint chosen = {};
  /// The samples that the layers were calibrated and ranked on, and those that were held out.
  int64_t fitted_samples = 0;
  int64_t held_out_samples = 0;
  std::vector<std::string> notes = {};

  std::string text() const;
  /// Returns a page that also plots time against error.
  std::string html() const;
};

/// Converts a model as DYNAMIC_MIXED does for a CPU, with the config's samples, tolerance, lists
/// and hints, and reports on the result. It also tries models for other tolerances, for the plot.
MeasuredReport measure(const Graph& model, PrecisionConfig config,
                       const CompileOptions& options = {});

}  // namespace minitvm::precision
