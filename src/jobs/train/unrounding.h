#pragma once

// No gradient passes through integers. So to be trained around, a quantized model has its
// activations left as floats, which are clipped as they were but not rounded.

#include "onnx/edit.h"

namespace minitvm::training {

/// Replaces each QuantizeLinear that is undone by a DequantizeLinear, and turns each MatMulInteger
/// by a weight, with the scaling after it, into a MatMul. Tensors of floats keep their names.
/// Returns, by the name of each new MatMul's result, the tensor that was quantized for it.
std::map<std::string, std::string> unround_activations(onnx::edit::Model& model);

/// Throws Error, naming the node, if integers still lie between one of these tensors and an output.
void expect_no_rounding_after(const onnx::edit::Model& model, std::set<std::string> tensors);

}  // namespace minitvm::training
