#pragma once

#include <minitvm/train.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nn/array.h"

namespace minitvm::training {

enum class BuiltIn : uint8_t { CrossEntropy, BinaryCrossEntropy, MeanSquaredError };

std::optional<BuiltIn> parse_built_in(std::string_view name);
std::optional<BuiltIn> built_in(const Loss& loss);

/// The positions of the outputs that the loss reads. Throws Error for a name that is not known.
Ints outputs_in_loss(const Graph& model, const Loss& loss);
/// The arrays of the data that it reads.
std::vector<std::string> arrays_in_loss(const Graph& model, const Loss& loss);

/// A softmax or sigmoid that ends a model. The cross-entropies include their own, and read what
/// comes before it.
struct Head {
  const ir::Node* node = nullptr;
  /// Of the classes in the output, if that tells.
  std::optional<int64_t> axis;
};
Head head_of(const ir::Module& module, const Loss& loss);

struct Score {
  /// Scalars.
  nn::Array loss;
  std::optional<nn::Array> accuracy;
  /// If labels have a range, it is from 0 to this.
  std::optional<int64_t> highest_label;
};
Score score(BuiltIn loss, const nn::Array& result, const nn::Array& labels, const Head& head);

/// Of all elements, in float32 or wider.
nn::Array mean_of(const nn::Array& x);

}  // namespace minitvm::training
