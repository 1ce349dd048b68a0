#pragma once

#include <optional>
#include <string_view>

#include "backend/ir/expr.h"

namespace minitvm::kernel {

/// A reduction with several accumulators, each of whose updates may read all of them. A term has a
/// value for each accumulator, and is what they would hold after that term alone.
struct OnlineReduction {
  std::string_view name;
  Exprs (*identities)(DataType dtype);
  Exprs (*combine)(const Exprs& accumulators, const Exprs& term);
};

/// Sums values that are weighted by the exponentials of their scores. The accumulators are that
/// sum, the greatest score, and the sum of the weights. Weights are relative to the greatest score,
/// so that none overflows, and both sums are scaled down whenever it rises. A term is
/// (value, score, 1).
extern const OnlineReduction kOnlineSoftmax;
/// The same, but the weights may be rounded to bfloat16, so that they multiply faster.
extern const OnlineReduction kOnlineSoftmaxInBFloat16;
/// This online softmax has bytes as values, and may round its weights so that the largest is 255.
extern const OnlineReduction kOnlineSoftmaxInBytes;

/// Finds a mean and a variance together, by the update of Chan, Golub and LeVeque. The accumulators
/// are the mean, the sum of squared distances from it, the count, and what rounding has dropped
/// from the first two. A term is (x, 0, 1, 0, 0).
extern const OnlineReduction kOnlineMoments;

/// How a stage takes in a term: by one operation, or as an online reduction.
class Combiner {
 public:
  Combiner(ScalarOp op) : op_(op) {}
  Combiner(const OnlineReduction& online) : online_(&online) {}

  /// Exactly one of these two is given.
  std::optional<ScalarOp> op() const { return op_; }
  const OnlineReduction* online() const { return online_; }

  bool is_softmax() const {
    return online_ != nullptr && online_->combine == kOnlineSoftmax.combine;
  }
  std::string_view name() const { return op_ ? name_of(*op_) : online_->name; }
  /// The value with which each accumulator starts.
  Exprs identities(DataType dtype) const;

  bool operator==(const Combiner&) const = default;

 private:
  std::optional<ScalarOp> op_;
  const OnlineReduction* online_ = nullptr;
};

}  // namespace minitvm::kernel
