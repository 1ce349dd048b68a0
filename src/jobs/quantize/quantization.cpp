#include <minitvm/quantization.h>

#include "jobs/quantize/job.h"
#include "jobs/quantize/settings.h"
#include "support/base/error.h"
#include "transform/quantize/integer_weights.h"

namespace minitvm::precision {

using namespace quantize;

Quantization::Quantization(QuantizationConfig config) : config_(std::move(config)) {
  expect_valid(config_);
}

QuantizationReport Quantization::quantize(const Graph& model,
                                          const std::optional<Data>& data) const {
  return Job(model, data, config_).run().report();
}

Graph Quantization::convert_graph(const Graph& model, const std::optional<Data>& data) const {
  return Job(model, data, config_).run().result();
}

Graph Quantization::post_training_quantize(const Graph& model,
                                           const std::optional<Data>& data) const {
  QuantizationConfig config = config_;
  if (config.mode == QuantizationMode::Qat) config.mode = QuantizationMode::Static;
  return Quantization(std::move(config)).convert_graph(model, data);
}

Graph Quantization::quantization_aware_training_prepare(const Graph& model,
                                                        const Data& data) const {
  if (!is_static(config_)) fail("only static quantization can be trained");
  QuantizationConfig config = config_;
  config.mode = QuantizationMode::Qat;
  return Job(model, data, config).trainable();
}

Graph Quantization::quantization_aware_training_convert(const Graph& prepared) {
  return with_integer_weights(prepared);
}

}  // namespace minitvm::precision
