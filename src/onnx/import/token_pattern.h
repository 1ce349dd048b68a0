#pragma once

// A tokenizer describes its tokens by regular expressions, in RE2's syntax. Only those are
// supported whose tokens are the longest runs of some set of characters, since every character can
// then be judged on its own.

#include <string_view>
#include <vector>

#include "onnx/proto.h"

namespace minitvm::onnx {

struct CharacterRange {
  char32_t first;
  char32_t last;

  auto operator<=>(const CharacterRange&) const = default;
};

using CharacterClass = std::vector<CharacterRange>;

struct TokenPattern {
  CharacterClass characters;
  int64_t least_length = 1;
};

/// Reads a repeated class, such as `[a-z0-9]+`, `\S{2,}` or `\b\w\w+\b`, and refuses anything else.
TokenPattern pattern_of_tokens(std::string_view expression);
/// Each separator must be one character or class, which may be followed by `+`.
TokenPattern pattern_between(const proto::Texts& separators);

}  // namespace minitvm::onnx
