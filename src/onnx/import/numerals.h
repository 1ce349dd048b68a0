#pragma once

#include "onnx/import/strings.h"

namespace minitvm::onnx {

/// Reads the decimal number at the start of each string, as strtod and strtoll do. The run fails if
/// a string does not start with one.
nn::Array parsed_numbers(const Strings& strings, DataType dtype);

/// Writes each float as printf's "%.8g" does, but with "NaN" and "INF" as ONNX spells them.
Strings formatted_reals(const nn::Array& reals);

}  // namespace minitvm::onnx
