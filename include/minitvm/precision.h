#pragma once

// Mixed precision: a float32 graph is rewritten to hold some of its values in float16 or bfloat16.

#include <minitvm/executable.h>

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::precision {

// NOLINTBEGIN(readability-identifier-naming)
enum class PrecisionPolicy : uint8_t {
  FP32_ONLY,
  /// The lists decide, and an operation on neither stays wide.
  MIXED_FP16,
  /// Of what the lists allow, only what pays for its casts on the target.
  AUTO_MIXED,
  /// Of what the lists allow, only what keeps its range and accuracy on sample data.
  DYNAMIC_MIXED,
  /// Products and convolutions in int8, by Quantization: static if there are samples, else dynamic.
  INT8_QUANTIZED,
};
// NOLINTEND(readability-identifier-naming)

struct PrecisionConfig {
  PrecisionPolicy policy = PrecisionPolicy::FP32_ONLY;
  /// Float16 or BFloat16.
  DataType narrow_type = DataType::Float16;

  /// Operation types, by ONNX's names or MiniTVM's, in any case. A name covers its family: "MatMul"
  /// covers Gemm, unless "Gemm" is listed itself. A type on both lists is wide.
  std::set<std::string> narrow_ops{"Add",  "Sub",  "Mul",  "Div",    "ReLU",
                                   "GELU", "Tanh", "Conv", "MatMul", "BatchNorm"};
  std::set<std::string> wide_ops{"Exp",       "Log",  "Pow", "Sqrt", "Softmax",
                                 "LayerNorm", "Loss", "Sum", "Mean"};

  /// A hint on a node outranks one on its operation type, which outranks the policy.
  std::map<std::string, DataType> node_hints;
  std::map<std::string, DataType> operation_hints;

  /// For training: every weight keeps its name, place and float32 value, and is cast in the graph.
  /// Otherwise batch norms are folded, and the weights themselves are narrowed.
  bool master_weights = false;
  /// What training first multiplies the loss by, and whether that adapts to overflows.
  double loss_scale = 65536;
  bool dynamic_loss_scale = true;

  /// Whose costs AUTO_MIXED goes by.
  Target target;

  /// The runs that INT8_QUANTIZED calibrates on and that DYNAMIC_MIXED measures. The latter
  /// generates inputs that are not given.
  std::vector<NamedTensors> samples;
  /// The error that it allows a node or an output: a root mean square, as a share of the values'.
  double tolerance = 0.01;

  /// "fp32", "fp16", "bf16", "auto", "measured" or "int8".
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

  /// For an operation type, by its hint or else the lists.
  DataType get_recommended_precision(std::string_view operation) const;
  /// For a node of a graph: the narrower of the two types that `explain` gives it.
  DataType get_recommended_precision(const Graph& graph, std::string_view node) const;

  /// Every node that computes with float32, in order.
  std::vector<NodePrecision> explain(const Graph& graph) const;

  /// The inputs and outputs keep their types, and sums are still accumulated in float32.
  Graph convert_graph(const Graph& graph) const;

 private:
  PrecisionConfig config_;
};

}  // namespace minitvm::precision
