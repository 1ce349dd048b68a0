#pragma once

// The tags of composites that passes must respect.

#include <string_view>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// An identity that hides its operands from common-subexpression elimination.
inline constexpr std::string_view kBarrier = "barrier";
inline constexpr std::string_view kStopGradient = "stop_gradient";
inline constexpr std::string_view kCheckpoint = "checkpoint";
/// (x, ratio) gives x and a mask of the elements that are kept, which outside training is all.
inline constexpr std::string_view kDropout = "dropout";
/// A composite with a derivative of its own, whose settings "forward" and "backward" name
/// functions.
inline constexpr std::string_view kCustomVjp = "custom_vjp";

/// Inside this composite, a result that overflows float16 is an error, where it would otherwise be
/// infinite.
inline constexpr std::string_view kOverflowChecked = "overflow_checked";

// ---- The optimizer makes these, and lowering knows them. Each still carries its definition.

/// An identity on an operand that is stored in a form of its own, such as packed integers or
/// panels. The product that reads it should decode it as it goes, since memory traffic is saved
/// only then.
inline constexpr std::string_view kDecoded = "decoded";
/// (scores, values) gives the product of the values with the scores' softmax over their last axis.
/// The setting "batch" counts axes as in a Contract, and "zeros" is a ZeroRows. "weights" is the
/// DataType to which the softmax may be rounded; as uint8, a row's largest weight is 255.
inline constexpr std::string_view kSoftmaxProduct = "softmax_product";
/// The operands are batches of matrices, and the region works on each matrix by itself. It is one
/// kernel, whose result has a row for each matrix.
inline constexpr std::string_view kByMatrices = "by_matrices";
/// (x) gives the sum of squared distances from the mean over the "axes", stacked after that mean
/// along a new first axis.
inline constexpr std::string_view kMoments = "moments";
/// (bytes, steps, offsets, words, scales, perhaps zeros) gives the product of rows that have been
/// rounded in groups with weights that are quantized in blocks. optimize/block_products.cpp gives
/// the shapes. The settings are the weights' "bits" and "type", and the "instruction" to use.
inline constexpr std::string_view kBlockProduct = "block_product";

// ---- A CPU runs these composites as routines of the runtime. graph/nn/ordering.h defines them.

/// (rows) gives the first positions of each row's order. The setting is "descending".
inline constexpr std::string_view kSort = "sort";
/// (mask) gives the positions of a vector's true elements.
inline constexpr std::string_view kTruePositions = "true_positions";
/// (corners, scores, most overlap, least score) gives the boxes that are kept.
inline constexpr std::string_view kSuppress = "suppress";
/// This gives the uint64 from which a run's random numbers are derived. Its definition is 0, and a
/// library, on a GPU too, asks its runtime instead.
inline constexpr std::string_view kSeed = "seed";
/// A model that draws random numbers has a weight of this name, which compiling turns into a kSeed.
inline constexpr std::string_view kSeedWeight = "minitvm.seed";

/// The rows of a softmax product that give zeros, where the plain formula gives NaN.
enum class ZeroRows : uint8_t { None, AllHidden, AllUndefined };

inline bool is_tagged(const Node& node, std::string_view tag) {
  return node.is<Composite>() && node.as<Composite>()->tag == tag;
}

inline bool is_routine(const Node& node) {
  return is_tagged(node, kSort) || is_tagged(node, kTruePositions) || is_tagged(node, kSuppress) ||
         is_tagged(node, kSeed);
}

template <class Type>
const Type& setting(const Node& composite, const std::string& name) {
  return std::get<Type>(composite.as<Composite>()->settings.at(name));
}

}  // namespace minitvm::ir
