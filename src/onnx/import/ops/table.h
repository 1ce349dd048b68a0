#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "graph/nn/array.h"
#include "onnx/import/node.h"

namespace minitvm::onnx {

using nn::Array;
using nn::Arrays;

enum class Trait : uint8_t {
  None,
  /// The operator only moves elements: its results hold those of its first input, which may be of
  /// a small type. Given strings, it is built for their codes.
  Moves,
  /// Its results hold elements of the inputs after the first, which may likewise be strings.
  Chooses,
  /// It handles inputs of small types itself.
  SmallTypes,
  Random,
  /// It draws random numbers only if it has a third input, the training mode.
  RandomInTraining,
};

/// The inputs that an operator had before an opset rearranged them.
struct OlderInputs {
  int64_t before_opset = 0;
  std::string_view names;
};

/// A row of the operator table. One row covers all the versions of an operator.
struct Operator {
  /// The name starts with the domain, unless that is the standard one.
  std::string_view name;
  /// These are the names by which the builder asks for its inputs, in order and separated by
  /// spaces. A last name that ends in "..." stands for any number of inputs. The names are ONNX's,
  /// except that operators which share a builder share its names.
  std::string_view inputs;
  /// These are the attributes that the builder understands, separated by spaces. Any other is
  /// refused, because it may be a newer opset's, and change the answer. One that is written as
  /// "name=value" is understood only at that value, which is its default.
  std::string_view attributes;
  std::variant<Array (*)(const Node&), Arrays (*)(const Node&)> build;
  Trait trait = Trait::None;
  OlderInputs older;

  std::string_view inputs_in(int64_t opset) const {
    return opset < older.before_opset ? older.names : inputs;
  }
  /// Checks the node against this row, and builds its outputs.
  Arrays apply(const Node& node) const;
};

using Operators = std::vector<Operator>;

/// Gives null if the node's operator is not supported.
const Operator* find_operator(const proto::Node& node);

// Each family of operators has its rows in a file of its own.
Operators activation_operators();
Operators attention_operators();
Operators block_operators();
Operators classical_operators();
Operators control_operators();
Operators elementwise_operators();
Operators encoder_operators();
Operators generator_operators();
Operators indexing_operators();
Operators microsoft_attention_operators();
Operators microsoft_nchwc_operators();
Operators microsoft_operators();
Operators microsoft_quantized_operators();
Operators murmur_operators();
Operators ngram_operators();
Operators normalization_operators();
Operators product_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators search_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators svm_operators();
Operators text_operators();
Operators token_operators();
Operators training_operators();
Operators tree_operators();
Operators window_operators();

}  // namespace minitvm::onnx
