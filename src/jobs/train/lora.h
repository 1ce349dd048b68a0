#pragma once

// Low-rank adaptation (Hu et al., 2021). A product x W becomes x W + scale (x A) B, where A has few
// columns and B starts at zero, and only A and B are trained. The new nodes stand beside the
// product, so it does not matter how W is stored.

#include <minitvm/train.h>

#include "jobs/train/products.h"

namespace minitvm::training {

class Lora {
 public:
  /// Chooses the products by `freeze` and `only`, but none by the weights of a `new_head`. Throws
  /// Error if there is none.
  Lora(Graph base, const TrainOptions& options, const std::vector<std::string>& new_head);

  const Graph& base() const { return base_; }
  /// The model to train, with its adapters as they start.
  const Graph& trainable() const { return trainable_; }
  /// The names of each adapter's A and B.
  std::vector<std::string> weights() const;
  std::string note() const;

  /// The base model with these trained weights. Each adapter is merged into its matrix or kept
  /// beside it, as the options asked.
  Graph finished(const NamedTensors& weights) const;

 private:
  /// The products that share a matrix share an adapter.
  struct Adapter {
    std::vector<Product> products;
    std::string layer;
    std::string a;
    std::string b;
    bool is_merged = false;
  };

  /// Puts each adapter into the model. Those with a matrix in `merged`, under the name of their A,
  /// replace their products, and the others go beside them.
  void insert(onnx::edit::Model& model, const NamedTensors& weights,
              const std::map<std::string, std::string>& merged = {}) const;
  /// Gives the name of a matrix that has the update added to it, for each adapter that is merged.
  std::map<std::string, std::string> merge(onnx::edit::Model& model,
                                           const NamedTensors& weights) const;

  Graph base_;
  Graph trainable_;
  int64_t rank_;
  double scale_;
  std::vector<Adapter> adapters_;
  /// See `unround_activations`.
  std::map<std::string, std::string> unrounded_inputs_;
};

}  // namespace minitvm::training
