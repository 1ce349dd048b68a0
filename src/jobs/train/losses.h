#pragma once

#include <minitvm/train.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/nn/array.h"
#include "jobs/train/logits.h"

namespace minitvm::training {

enum class BuiltIn : uint8_t { CrossEntropy, NextToken, BinaryCrossEntropy, MeanSquaredError };

std::optional<BuiltIn> parse_built_in(std::string_view name);
std::optional<BuiltIn> built_in(const Loss& loss);
/// `next-token` is a cross-entropy too.
bool is_cross_entropy(const Loss& loss);

/// The positions of the outputs that the loss reads. Throws Error for a name that is not known.
Ints outputs_in_loss(const Graph& model, const Loss& loss);
/// The names of the data's arrays that the loss reads.
std::vector<std::string> arrays_in_loss(const Graph& model, const Loss& loss);

/// The softmax or sigmoid that ends the model, if the loss includes one of its own.
FinalActivation final_activation_of(const ir::Module& module, const Loss& loss,
                                    const Ints& variables);

/// The labels that a loss can take.
struct LabelRule {
  int64_t highest = 0;
  /// The labels are class numbers if this is set, and those that equal it do not count.
  std::optional<int64_t> ignored;
  /// Whether each sample's first label is never read, since no token comes before it.
  bool skips_first = false;
  /// One-hot labels have this many classes, and this stride from one class to the next.
  int64_t one_hot_classes = 0;
  int64_t one_hot_stride = 1;

  /// Throws Error, naming the label and its sample.
  void check(const Tensor& labels, int64_t first_sample) const;
  /// Counts these samples' class numbers that are not ignored, or with other labels the samples.
  int64_t count(const Tensor& labels, int64_t first, int64_t rows) const;
};

struct Score {
  /// The loss and the accuracy are scalars.
  nn::Array loss;
  std::optional<nn::Array> accuracy;
  std::optional<LabelRule> labels;
};
Score score(BuiltIn loss, const nn::Array& result, const nn::Array& labels,
            const FinalActivation& activation, int64_t ignore_index);

/// The mean of all elements, computed in float32 or wider.
nn::Array mean_of(const nn::Array& x);

}  // namespace minitvm::training
