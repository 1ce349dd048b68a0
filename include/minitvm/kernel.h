#pragma once

#include <minitvm/executable.h>

#include <minitvm/detail.h>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::autoschedule {

/// A kernel says what to compute, and nothing about how. It is immutable, and copies are cheap.
class Kernel {
 public:
  /// Parses a definition in index notation. It may read `constants`, which are known at compile
  /// time.
  explicit Kernel(std::string_view definition, const NamedTensors& constants = {});

  const std::string& name() const;
  /// The key is equal for kernels that compute the same thing on the same shapes and types.
  std::string key() const;
  /// Lists the model's nodes that the kernel computes.
  const std::vector<std::string>& sources() const;
  /// Lists each loop before any schedule is applied, as "stage:loop".
  std::vector<std::string> loops() const;
  /// Returns the kernel's buffers and stages as readable text.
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
