#pragma once

// This is constant propagation for small tensors, at import. ONNX passes shapes, axes and bounds
// around as tensors, and the graph IR wants them as Dims and attributes. Following them through the
// primitives does that for every operator at once. For x of the shape [batch, 3, 4],
// Concat(Gather(Shape(x), [0]), [-1]) has the contents [batch, -1].

#include <optional>
#include <variant>
#include <vector>

#include "graph/nn/array.h"

namespace minitvm::onnx {

/// An element is unknown, a number, or an int64 that depends on sizes.
using Known = std::variant<std::monostate, Scalar, Dim>;

/// Contents are a tensor's elements in row-major order, if it is small enough to follow and any is
/// known.
using Contents = std::optional<std::vector<Known>>;

Contents contents_of(const Tensor& tensor);

/// Gives the element, if it is an integer or a bool and is known.
std::optional<Dim> to_dim(const Known& element);

/// Whether `materialize` can make the tensor, and cheaply.
bool is_complete(const Contents& contents);
nn::Array materialize(ir::Builder& builder, const ir::Type& type, const Contents& contents);

/// Computes the contents of a region's results from those of its parameters.
std::vector<Contents> propagate(const ir::Builder& builder, const ir::Region& region,
                                const std::vector<Contents>& params);

}  // namespace minitvm::onnx
