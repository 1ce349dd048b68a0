#pragma once

// The elements of tensors and the settings of composites, written and read bit for bit.

#include <string>

#include "graph/text/lexer.h"
#include "graph/text/text.h"

namespace minitvm::ir::text {

/// Writes elements in row-major order, as in "[1, 2.5]". Many elements are written as `base64
/// "..."` or `digest "..."`.
std::string spell_elements(const Tensor& tensor, Elements elements);
Tensor read_elements(Lexer& in, DataType dtype, const Shape& shape);

std::string spell_settings(const Settings& settings);
Settings read_settings(Lexer& in);

}  // namespace minitvm::ir::text
