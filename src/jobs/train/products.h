#pragma once

// The nodes of an ONNX model that multiply data by a matrix of weights.

#include "onnx/edit.h"

namespace minitvm::training {

struct Product {
  onnx::edit::Node node;
  /// The initializer that the matrix is, or is decoded from.
  std::string weight;
  /// The matrix has `depth` rows, once it is decoded and any transposing is done.
  int64_t depth = 0;
  int64_t columns = 0;
  DataType dtype = DataType::Float32;
  bool is_quantized = false;

  bool has_matrix_of(const Product& other) const;
};

/// Finds those in the main graph, in order.
std::vector<Product> products_of(const onnx::edit::Model& model);

/// The matrices, of the shape [depth, columns], that these products multiply by.
std::vector<Tensor> matrices_of(const onnx::edit::Model& model,
                                const std::vector<Product>& products);

/// Appends nodes that do the product's work on `input`, but with this weight for its matrix.
void add_with_matrix(onnx::edit::Model& model, const Product& product, const std::string& input,
                     const std::string& matrix);

}  // namespace minitvm::training
