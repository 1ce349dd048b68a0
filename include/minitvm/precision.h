#pragma once

// Mixed precision: a float32 graph is rewritten to hold some of its values in float16 or bfloat16.

#include <minitvm/executable.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::precision {

// NOLINTBEGIN(readability-identifier-naming)
enum class PrecisionPolicy : uint8_t {
  FP32_ONLY,
  /// `narrow_ops` and `wide_ops` decide, and an operation that is in neither stays in float32.
  MIXED_FP16,
  /// A node that the lists allow is narrowed only if that saves more on the target than its casts
  /// cost.
  AUTO_MIXED,
  /// Sample data decides. For inference on a CPU, each layer gets the arithmetic that makes the
  /// model fastest within the tolerance, as in measured_precision.h. Otherwise a node that the
  /// lists allow is narrowed if it keeps its range and accuracy.
  DYNAMIC_MIXED,
  /// Products and convolutions are quantized to int8: statically if there are samples, and
  /// otherwise dynamically.
  INT8_QUANTIZED,
};
// NOLINTEND(readability-identifier-naming)

struct PrecisionConfig {
  PrecisionPolicy policy = PrecisionPolicy::FP32_ONLY;
  /// The 16-bit type: Float16 or BFloat16.
  DataType narrow_type = DataType::Float16;

  /// Operation types, by ONNX's names or MiniTVM's, in any case. A name covers its family: "MatMul"
  /// covers Gemm, unless "Gemm" is listed itself. A type on both lists is wide.
  std::set<std::string> narrow_ops{"Add",  "Sub",  "Mul",  "Div",    "ReLU",
                                   "GELU", "Tanh", "Conv", "MatMul", "BatchNorm"};
  std::set<std::string> wide_ops{"Exp",       "Log",  "Pow", "Sqrt", "Softmax",
                                 "LayerNorm", "Loss", "Sum", "Mean"};

  /// A hint on a node overrides one on its operation type, which overrides the policy.
  std::map<std::string, DataType> node_hints;
  std::map<std::string, DataType> operation_hints;

  /// If this is set, as training needs, every weight keeps its name, place and float32 value, and
  /// is cast in the graph. Otherwise batch norms are folded, and the weights themselves are
  /// narrowed.
  bool master_weights = false;
  /// The initial loss scale of training, and whether it adapts to overflows.
  double loss_scale = 65536;
  bool dynamic_loss_scale = true;

  /// The target whose costs AUTO_MIXED compares.
  Target target;

  /// The runs that INT8_QUANTIZED calibrates on and that DYNAMIC_MIXED measures. The latter
  /// generates inputs that are not given.
  std::vector<NamedTensors> samples;
  /// The error that DYNAMIC_MIXED allows a node or an output: the root mean square of the error,
  /// divided by that of the values.
  double tolerance = 0.01;

  /// Whether an activation on the narrow list may stay wide where rounding it would slow a CPU. By
  /// default it may, except when a MixedPrecisionConverter applies MIXED_FP16.
  std::optional<bool> excess_precision = {};

  /// Returns the config named "fp32", "fp16", "bf16", "auto", "measured" or "int8".
  static PrecisionConfig named(std::string_view name);
};

/// What a conversion does with one node.
struct NodePrecision {
  std::string node;
  std::string operation;
  /// The types in which the node takes its weights, and its other operands and results.
  DataType weights = DataType::Float32;
  DataType activations = DataType::Float32;
  std::string reason;
};

class MixedPrecisionConverter {
 public:
  explicit MixedPrecisionConverter(PrecisionConfig config = {});

  const PrecisionConfig& config() const { return config_; }

  /// `type` is Float32, Float16 or BFloat16. A hint on a branch or loop covers the nodes inside it.
  void set_node_precision(const std::string& node, DataType type);
  void set_operation_precision(const std::string& operation, DataType type);

  /// Whether the lists make an operation type narrow.
  bool is_fp16_safe(std::string_view operation) const;

  /// Returns the type for an operation type, from its hint or else from the lists.
  DataType get_recommended_precision(std::string_view operation) const;
  /// Returns the type for a node of a graph: the narrower of the two types that `explain` gives it.
  DataType get_recommended_precision(const Graph& graph, std::string_view node) const;

  /// Lists the decision for every node that computes with float32, in order.
  std::vector<NodePrecision> explain(const Graph& graph) const;

  /// The inputs and outputs keep their types, and sums are still accumulated in float32.
  Graph convert_graph(const Graph& graph) const;

 private:
  PrecisionConfig config_;
};

}  // namespace minitvm::precision
