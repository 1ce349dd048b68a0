#pragma once

#include <minitvm/measured_precision.h>

#include <map>
#include <optional>

#include "jobs/measured/ladder.h"
#include "jobs/measured/runs.h"
#include "transform/quantize/rounding.h"

namespace minitvm::precision {

/// The layers of a model, and the means to write it with any arithmetic in each. A layer is known
/// by its node's name, so nodes that share a name share their arithmetic.
class Layers {
 public:
  /// Int8 is on offer only if there are runs to calibrate on.
  Layers(const Graph& model, PrecisionConfig config, const CompileOptions& options,
         const Runs& calibration);
  Layers(const Layers&) = delete;
  Layers& operator=(const Layers&) = delete;

  struct Layer {
    /// The node, and the reason why it stays float32 if it has no other arithmetic.
    NodePrecision node;
    /// The types of its weights and activations, in each arithmetic that it can have.
    std::map<Arithmetic, std::pair<DataType, DataType>> types;
    /// Its positions among the quantizer's layers.
    quantize::Chosen quantized;
  };

  const std::vector<Layer>& all() const { return layers_; }
  /// The choice that gives this arithmetic to every layer that can have it.
  std::vector<Arithmetic> everywhere(Arithmetic arithmetic) const;
  Graph model_with(const std::vector<Arithmetic>& choice) const;
  /// This is null if no layer can be int8.
  const quantize::Rounding* rounding() const { return rounding_ ? &*rounding_ : nullptr; }

 private:
  void offer_floats();
  void offer_integers(const Runs& calibration);
  void keep_sizes_exact();

  PrecisionConfig config_;
  QuantizationConfig quantization_;
  quantize::Network network_;
  std::optional<quantize::Rounding> rounding_;
  std::vector<Layer> layers_;
  std::map<std::string, size_t> by_name_;
};

}  // namespace minitvm::precision
