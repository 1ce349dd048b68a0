#pragma once

// Operators that look at characters work on code points, which are int32 in a graph. These
// functions convert between those and UTF-8, both at import and at run time.

#include <string>
#include <string_view>

#include "onnx/import/strings.h"

namespace minitvm::onnx {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

/// Throws Error if the text is not UTF-8.
std::u32string code_points_of(std::string_view text);
std::string utf8_of(std::u32string_view points);

/// Gives each string's code points along one more axis, followed by at least one zero. The run
/// fails if a string is not UTF-8.
nn::Array code_points_of(const Strings& strings);
/// Gives, for each code point, the string that starts there and ends before the next zero.
Strings strings_from_each(const nn::Array& points);
/// Gives the string that each row of code points spells. The rows end in zeros.
Strings spelled(const nn::Array& points);

}  // namespace minitvm::onnx
