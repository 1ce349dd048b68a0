#pragma once

#include <minitvm/graph.h>
#include <minitvm/schedule.h>
#include <minitvm/target.h>
#include <minitvm/tensor.h>

#include <minitvm/detail.h>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace minitvm {

using NamedTensors = std::map<std::string, Tensor>;

struct CompileOptions {
  Target target;
  /// The number of threads that a run uses, or 0 for every core that the process may use. It
  /// selects among tuning records; a library's results do not depend on it.
  int threads = 0;
  /// Shapes to fix, by input name.
  std::map<std::string, Shape> shapes;
  /// Named sizes to fix, such as {"sequence", 128}.
  std::map<std::string, int64_t> dims;
  /// The file of tuning records. If it is empty, the one in the cache's folder is used.
  std::filesystem::path database;
  /// If false, tuning records are ignored.
  bool tuned = true;
  /// Schedules for some of the model's kernels. They override tuning records.
  autoschedule::Schedules schedules;
  /// Winograd's method speeds up 3x3 convolutions with many channels. It rounds more, and spreads
  /// an infinity or NaN over a tile of up to 4x4 outputs.
  bool winograd = true;
  /// Whether a run fails at the first operation that makes a NaN from operands that hold none.
  bool check_nans = false;
};

/// What a model keeps from one run to the next.
struct StateOptions {
  /// Inputs, each with the output that replaces it after a run. A Stream keeps them.
  std::map<std::string, std::string> state = {};
  /// Whether the model is a decoder, to be run by a LanguageModel.
  bool language_model = false;
  /// The most tokens that a language model keeps. The default is 4096. It is lowered to the most
  /// positions that the model has embeddings for.
  std::optional<int64_t> max_length = {};
};

struct SaveOptions {
  /// Whether the weights go into a file of their own, whose name ends in .weights.
  bool external_weights = false;
};

/// What one kernel cost during a run.
struct KernelProfile {
  std::string name;
  /// The model's nodes that the kernel computes.
  std::vector<std::string> sources;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
};

/// A model with state, which it keeps from one run to the next. Copies share the state.
class Stream {
 public:
  /// These leave out the state.
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// A run that throws Error leaves the state as it was, unless the message says to reset it.
  std::vector<Tensor> run(const NamedTensors& inputs);

  /// Starts again from copies of these tensors. Any other state is zeros, or is empty if it grows.
  void reset(const NamedTensors& state = {});
  /// Returns a copy of the state, which `reset` takes. It lacks what no run or reset has set.
  NamedTensors state() const;

 private:
  friend struct detail::Internals;
  struct State;
  explicit Stream(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

/// A compiled model. Copies share it, and any number of threads may run it at once.
class Executable {
 public:
  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  /// Returns the outputs in the model's order. They own their memory.
  std::vector<Tensor> run(const NamedTensors& inputs) const;
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const;

  /// Starts a stream of a model that was compiled with state. All its streams share its weights.
  Stream stream() const;

  /// Runs once, and times each kernel.
  std::vector<KernelProfile> profile(const NamedTensors& inputs) const;

  /// Writes a standalone library, and beside it its C header or JavaScript loader. The name ends in
  /// .so or .a for Linux, .dll for Windows and .wasm for WebAssembly.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;

 private:
  friend struct detail::Internals;
  struct State;
  explicit Executable(std::shared_ptr<State> state);

  std::shared_ptr<State> state_;
};

Executable compile(const Graph& graph, const CompileOptions& options = {},
                   const StateOptions& state = {});

/// Opens a shared library that `Executable::save` wrote. A portable one runs the named variant, or
/// by default the best for this processor.
Executable load_library(const std::filesystem::path& path, int threads = 0,
                        const std::string& variant = "");

/// The forms that a model takes on its way to machine code.
enum class Stage : uint8_t { Graph, Optimized, Kernels, Loops, Llvm, Asm };

/// Returns the model at one stage as readable text, without the elements of large tensors.
std::string inspect(const Graph& graph, Stage stage, const CompileOptions& options = {},
                    const StateOptions& state = {});

}  // namespace minitvm
