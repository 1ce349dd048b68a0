#pragma once

#include <minitvm/executable.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace minitvm {

struct BenchOptions {
  /// Inputs that are not given are generated, the same each time: floats from the standard normal
  /// distribution, and integers 0 or 1, which are valid as indices and as masks.
  NamedTensors inputs;
  /// The shapes of generated inputs, and the values of their named sizes. A size that nothing else
  /// fixes is 1 if it is the first of several axes, as a batch is, and otherwise 64.
  std::map<std::string, Shape> shapes;
  std::map<std::string, int64_t> dims;
  /// How long to keep timing.
  double seconds = 1;
  /// Whether to time each kernel too.
  bool profile = false;
  /// A language model is timed on the step that follows a prompt of so many tokens, by default 64.
  std::optional<int64_t> prompt = {};
};

/// Times are those of one run, in seconds.
struct BenchResult {
  std::map<std::string, Shape> input_shapes;
  int64_t runs = 0;
  double fastest = 0;
  double lower_quartile = 0;
  double median = 0;
  double upper_quartile = 0;
  double slowest = 0;
  /// Each kernel with its median time, the slowest first. The list is empty unless a profile was
  /// asked for.
  std::vector<KernelProfile> kernels;
  /// What a language model took for its prompt.
  std::optional<double> prompt_seconds = {};
};

/// A model with state is timed as a stream.
BenchResult bench(const Executable& executable, const BenchOptions& options = {});

/// Returns a self-contained page with the graph of fused kernels, each one's schedule and time, a
/// roofline and the memory plan. The model is compiled for the shapes of its inputs, which are
/// generated as above where they are not given. `name` is the title, by default that of the
/// ONNX graph.
std::string inspect_html(const Graph& graph, const CompileOptions& options = {},
                         const NamedTensors& inputs = {}, const std::string& name = "");

}  // namespace minitvm
