#pragma once

// A language model is judged by the probabilities that it gives to the next token.

#include <minitvm/tensor.h>

#include <span>

namespace minitvm::quantize {

/// Sums over the positions of sequences, as a float model and a rounded one predict them.
class Predictions {
 public:
  /// The logits have a row for each token. Without tokens, only the two models are compared.
  void add(const Tensor& exact, const Tensor& rounded, std::span<const int64_t> tokens = {});

  double exact_perplexity() const;
  double rounded_perplexity() const;
  /// The mean Kullback-Leibler divergence of the rounded model from the exact one, in nats.
  double divergence() const { return divergence_ / positions_; }
  /// The percentage of positions at which they have the same likeliest token.
  double agreement() const { return 100 * agreed_ / positions_; }

 private:
  double positions_ = 0;
  double divergence_ = 0;
  double agreed_ = 0;
  /// The last position of a sequence has no next token.
  double predicted_ = 0;
  double exact_surprise_ = 0;
  double rounded_surprise_ = 0;
};

}  // namespace minitvm::quantize
