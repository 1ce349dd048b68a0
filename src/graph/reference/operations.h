#pragma once

// What each operation on tensors computes, for the reference evaluator.

#include <minitvm/tensor.h>

#include <functional>
#include <vector>

#include "graph/ir/ops.h"

namespace minitvm::ir::reference {

/// One use of an operation, all of whose requirements hold. Its result is not empty.
struct Application {
  std::vector<Tensor> operands;
  /// The type and shape are those of the result.
  DataType dtype;
  Shape shape;
  /// Gives the present value of a Dim among the attributes.
  std::function<int64_t(const Dim&)> size;

  Tensor zeros() const { return {dtype, shape}; }
};

// ---- In moves.cpp

Tensor compute(const Reshape& op, const Application& at);
Tensor compute(const Transpose& op, const Application& at);
Tensor compute(const Broadcast& op, const Application& at);
Tensor compute(const Slice& op, const Application& at);
Tensor compute(const Pad& op, const Application& at);
Tensor compute(const Concat& op, const Application& at);
Tensor compute(const UpdateSlice& op, const Application& at);
Tensor compute(const Window& op, const Application& at);
Tensor compute(const Gather& op, const Application& at);
Tensor compute(const Scatter& op, const Application& at);

/// Returns how many elements apart neighbours lie along each axis.
Ints strides_of(const Shape& shape);

/// Returns start + dot(index, steps) for every index into `shape`, in row-major order.
Ints positions(const Shape& shape, int64_t start, const Ints& steps);

/// Returns the step through a tensor of `shape` for each axis of its sliding windows.
Ints window_steps(const Shape& shape, const Ints& axes, const Ints& strides, const Ints& dilations);

/// Returns a tensor of `shape` that holds x[i] at low + i * dilations, and `fill` elsewhere.
Tensor padded(const Tensor& x, Scalar fill, const Ints& low, const Ints& dilations, Shape shape);

// ---- In arithmetic.cpp

Tensor compute(const Constant& op, const Application& at);
Tensor compute(const Iota& op, const Application& at);
Tensor compute(const DimValue& op, const Application& at);
Tensor compute(const Map& op, const Application& at);
Tensor compute(const Cast& op, const Application& at);
Tensor compute(const Unwindow& op, const Application& at);
Tensor compute(const Reduce& op, const Application& at);
Tensor compute(const CumSum& op, const Application& at);
Tensor compute(const Contract& op, const Application& at);
Tensor compute(const Conv& op, const Application& at);

}  // namespace minitvm::ir::reference
