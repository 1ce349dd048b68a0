#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/nn/array.h"
#include "onnx/node.h"

namespace minitvm::onnx {

using nn::Array;
using nn::Arrays;

inline constexpr size_t kVariadic = SIZE_MAX;

enum class Trait : uint8_t {
  None,
  /// Its results hold elements of its first input, which may be of a small type.
  Moves,
  /// It sees to inputs of small types itself.
  SmallTypes,
  Random,
  /// It draws random numbers only if it has a third input, the training mode.
  RandomInTraining,
};

/// An operator in all its versions.
struct Operator {
  /// After its domain, unless that is the standard one.
  std::string_view name;
  size_t max_inputs = 0;
  /// Separated by spaces. Any other is refused: it may be a newer opset's, and change the answer.
  std::string_view attributes;
  std::variant<Array (*)(const Node&), Arrays (*)(const Node&)> build;
  Trait trait = Trait::None;

  Arrays apply(const Node& node) const;
};

using Operators = std::vector<Operator>;

/// Null if the node's operator is not supported.
const Operator* find_operator(const proto::Node& node);

// One file each.
Operators activation_operators();
Operators attention_operators();
Operators control_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators microsoft_operators();
Operators normalization_operators();
Operators product_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators source_operators();
Operators training_operators();
Operators window_operators();

}  // namespace minitvm::onnx
