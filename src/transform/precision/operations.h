#pragma once

// These functions classify a node's operation for the rules that choose its precision.

#include <minitvm/precision.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "transform/optimize/use_def.h"

namespace minitvm::precision {

using optimize::is_container;

/// The type that mixed precision narrows.
inline constexpr DataType kWide = DataType::Float32;

/// The name of a node's operation, which is ONNX's for an imported node and MiniTVM's for any
/// other.
std::string operation_of(const ir::Node& node);

/// The spelling in which names are compared: "LayerNormalization" and "layer_norm" both give
/// "layernorm".
std::string canonical(std::string_view operation);

/// The family of related operations that one entry in a config covers, such as "matmul" for "Gemm".
/// Most operations are a family of their own.
std::string family_of(std::string_view operation);

std::optional<DataType> operation_hint(const PrecisionConfig& config, std::string_view operation);

/// Whether an operation is in the config's `narrow_ops`, in its `wide_ops`, or in neither.
enum class Listing : uint8_t { Neither, Narrow, Wide };
Listing listing_of(const PrecisionConfig& config, std::string_view operation);

bool is_float32(const ir::Type& type);

/// Whether the node, or one in its regions, passes the test.
bool is_or_holds(const ir::Node& node, const std::function<bool(const ir::Node&)>& test);

/// Whether the node is a matrix product or a convolution.
bool is_product(const ir::Node& node);

/// Whether the node is attention or a recurrent layer, whose time goes into the products inside it.
bool is_built_on_products(const ir::Node& node);

/// Whether the node is a primitive float32 product with enough terms and columns for dot-product
/// instructions to pay. A depthwise convolution is not.
bool fills_dot_products(const ir::Function& function, const ir::Node& node);

/// Whether a node's float32 results only repeat elements of its operands and of constants, so that
/// it works the same in any type.
bool only_moves(const ir::Function& function, const ir::Node& node);

/// Whether an operand or result of a narrow node is narrow. A batch norm's statistics are not.
bool is_narrowed(const ir::Node& node, size_t position);

}  // namespace minitvm::precision
