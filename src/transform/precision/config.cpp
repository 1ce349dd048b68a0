#include "transform/precision/config.h"

#include <cmath>

#include "support/base/error.h"
#include "support/base/suggestion.h"
#include "transform/precision/operations.h"
#include "transform/precision/plan.h"

namespace minitvm::precision {

PrecisionConfig PrecisionConfig::named(std::string_view name) {
  using enum PrecisionPolicy;
  if (name == "fp32") return {};
  if (name == "fp16") return {.policy = MIXED_FP16};
  if (name == "bf16") return {.policy = MIXED_FP16, .narrow_type = DataType::BFloat16};
  if (name == "auto") return {.policy = AUTO_MIXED};
  if (name == "measured") return {.policy = DYNAMIC_MIXED};
  if (name == "int8") return {.policy = INT8_QUANTIZED};
  fail("unknown precision '{}': choose from fp32, fp16, bf16, auto, measured and int8{}", name,
       suggestion(name, {"fp32", "fp16", "bf16", "auto", "measured", "int8"}));
}

void expect_hint(std::string_view name, DataType type) {
  if (type != kWide && !is_narrow_float(type)) {
    fail("the precision of '{}' must be float32, float16 or bfloat16, not {}", name, name_of(type));
  }
}

void expect_node(const ir::Module& module, std::string_view name) {
  if (!has_node(module, name)) fail("the model has no node named '{}'", name);
}

void expect_valid(const PrecisionConfig& config) {
  if (!is_narrow_float(config.narrow_type)) {
    fail("the narrow type must be float16 or bfloat16, not {}", name_of(config.narrow_type));
  }
  if (!(config.tolerance > 0)) fail("the tolerance must be positive, not {}", config.tolerance);
  if (!(config.loss_scale > 0) || std::isinf(config.loss_scale)) {
    fail("the loss scale must be positive and finite, not {}", config.loss_scale);
  }
  if (config.master_weights && config.policy == PrecisionPolicy::INT8_QUANTIZED) {
    fail("int8 has no gradients: use quantization-aware training");
  }
  for (const auto& [name, type] : config.node_hints) expect_hint(name, type);
  for (const auto& [name, type] : config.operation_hints) expect_hint(name, type);
}

bool changes_nothing(const PrecisionConfig& config) {
  return config.policy == PrecisionPolicy::FP32_ONLY && config.node_hints.empty() &&
         config.operation_hints.empty();
}

}  // namespace minitvm::precision
