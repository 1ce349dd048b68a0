#pragma once

// A language model is judged by the probabilities that it gives to the next token.

#include <minitvm/tensor.h>

#include <optional>
#include <span>

namespace minitvm::quantize {

/// Sums over the positions of sequences, as a float model and a rounded one predict them.
class Predictions {
 public:
  /// The logits have a row for each token. Without tokens, only the two models are compared.
  void add(const Tensor& exact, const Tensor& rounded, std::span<const int64_t> tokens = {});

  /// These are nothing for a model that gives only its last position's logits.
  std::optional<double> exact_perplexity() const { return perplexity(exact_surprise_); }
  std::optional<double> rounded_perplexity() const { return perplexity(rounded_surprise_); }
  /// The mean Kullback-Leibler divergence of the rounded model from the exact one, in nats.
  double divergence() const { return divergence_ / positions_; }
  /// The percentage of positions at which they have the same likeliest token.
  double agreement() const { return 100 * agreed_ / positions_; }

 private:
  std::optional<double> perplexity(double surprise) const;

  double positions_ = 0;
  double divergence_ = 0;
  double agreed_ = 0;
  /// The last position of a sequence has no next token.
  double predicted_ = 0;
  double exact_surprise_ = 0;
  double rounded_surprise_ = 0;
};

}  // namespace minitvm::quantize
