#pragma once

// Writes scalar operations as C, with the semantics of support/base/scalar_op.h. Operands are names
// or literals, so they may be repeated. A 16-bit float is held as its bits.

#include <string>
#include <vector>

#include "backend/ir/expr.h"

namespace minitvm::codegen {

using Texts = std::vector<std::string>;

/// These give the C type of an element in a variable, and in memory.
std::string c_type(DataType dtype);
std::string c_memory_type(DataType dtype);
/// Gives "f16" or "bf16".
std::string narrow_name(DataType dtype);

std::string c_literal(Scalar value);
std::string c_convert(const std::string& value, DataType from, DataType to);
/// With several operands, the first gives the lowest bits.
std::string c_reinterpret(const Texts& values, DataType from, DataType to);
/// `dtype` is that of the operands, or of a select's choices.
std::string c_apply(ScalarOp op, DataType dtype, const Texts& x);

}  // namespace minitvm::codegen
