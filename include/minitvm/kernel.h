#pragma once

#include <minitvm/executable.h>

#include <minitvm/detail.h>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::autoschedule {

/// What to compute, with nothing about how. It is immutable, and copies are cheap.
class Kernel {
 public:
  /// From index notation. `constants` are arrays that it may read, known at compile time.
  explicit Kernel(std::string_view definition, const NamedTensors& constants = {});

  const std::string& name() const;
  /// Equal for kernels that compute the same thing on the same shapes and types.
  std::string key() const;
  /// The model's nodes that it computes.
  const std::vector<std::string>& sources() const;
  /// Each loop before any schedule, as "stage:loop".
  std::vector<std::string> loops() const;
  /// Its buffers and stages, for people.
  std::string text() const;

 private:
  friend struct detail::Internals;
  struct State;
  explicit Kernel(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

/// The distinct kernels that `compile` makes of a model.
std::vector<Kernel> kernels_of(const Graph& graph, const CompileOptions& options = {});

}  // namespace minitvm::autoschedule
