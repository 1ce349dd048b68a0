#pragma once

#include <minitvm/executable.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace minitvm {

struct GenerateOptions {
  int64_t max_new_tokens = 64;
  /// The logits are divided by this. At 0, the likeliest token is always taken.
  double temperature = 0;
  /// Only the `top_k` likeliest tokens are drawn from, and of those only the fewest whose
  /// probabilities add up to `top_p`.
  std::optional<int64_t> top_k = {};
  std::optional<double> top_p = {};
  /// Equal seeds give equal draws. Without one, each call draws differently.
  std::optional<uint64_t> seed = {};
  /// Generating ends when one of these is drawn. It is neither given nor added to the sequence.
  std::vector<int64_t> stop = {};
};

/// A decoder with one sequence of tokens, whose keys and values it keeps. Copies share the
/// sequence. A call that throws Error leaves the sequence as it was.
class LanguageModel {
 public:
  /// Gives the next token of a generation, or nothing once that has ended.
  using Generation = std::function<std::optional<int64_t>()>;

  /// Compiles a decoder. `max_length` is as in StateOptions.
  explicit LanguageModel(const Graph& graph, const CompileOptions& options = {},
                         std::optional<int64_t> max_length = {});
  /// Starts an empty sequence on a model that was compiled with StateOptions::language_model, and
  /// perhaps saved and loaded. Any number of sequences can share its weights.
  explicit LanguageModel(const Executable& executable);

  const Executable& executable() const;
  int64_t vocabulary_size() const;
  int64_t max_length() const;
  int64_t length() const;

  /// Appends tokens, and returns the float32 logits of the last `positions` of them, as
  /// [positions, vocabulary].
  Tensor feed(std::span<const int64_t> tokens, int64_t positions = 1);
  /// Appends the prompt, which may be empty if tokens have just been fed. Each token that the
  /// result then gives has been appended too. There must be room for `max_new_tokens`.
  /// After a rewind or another call of this, the result throws Error.
  Generation generate(std::span<const int64_t> prompt, const GenerateOptions& options = {});

  /// Forgets all but the first `length` tokens.
  void rewind(int64_t length);
  void reset() { rewind(0); }

  /// Writes a standalone shared library and its C header. They do not hold the sequence.
  void save(const std::filesystem::path& path) const { executable().save(path); }

 private:
  friend struct detail::Internals;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace minitvm
