#pragma once

// What kind of operation a node is, as far as its precision goes.

#include <minitvm/precision.h>

#include <optional>
#include <string>
#include <string_view>

#include "transform/optimize/use_def.h"

namespace minitvm::precision {

using optimize::is_container;

/// The type that mixed precision narrows.
inline constexpr DataType kWide = DataType::Float32;

/// ONNX's name for an imported node, and else MiniTVM's.
std::string operation_of(const ir::Node& node);

/// The spelling in which names are compared.
std::string canonical(std::string_view operation);

/// Such as "matmul" for "Gemm". Most operations are a family of their own.
std::string family_of(std::string_view operation);

std::optional<DataType> operation_hint(const PrecisionConfig& config, std::string_view operation);

enum class Listing : uint8_t { Neither, Narrow, Wide };
Listing listing_of(const PrecisionConfig& config, std::string_view operation);

bool is_float32(const ir::Type& type);

/// A matrix product or a convolution.
bool is_product(const ir::Node& node);

/// Whether a node's float32 results only repeat elements of its operands and of constants, so that
/// it works the same in any type.
bool only_moves(const ir::Function& function, const ir::Node& node);

/// Whether an operand or result of a narrow node is narrow. A batch norm's statistics are not.
bool is_narrowed(const ir::Node& node, size_t position);

}  // namespace minitvm::precision
