#pragma once

// This reads regular expressions in RE2's syntax, without its flags, named classes and lazy
// repeats.

#include <optional>
#include <string_view>
#include <vector>

namespace minitvm::onnx {

struct CharacterRange {
  char32_t first;
  char32_t last;

  auto operator<=>(const CharacterRange&) const = default;
};

using CharacterClass = std::vector<CharacterRange>;

CharacterClass word_characters();

struct Regex {
  enum class Kind : uint8_t { Character, Sequence, Choice, Repeat, Start, End, Boundary };

  Kind kind;
  CharacterClass characters;
  std::vector<Regex> parts;
  /// A repeat takes its one part from `least` to `most` times.
  int64_t least = 0;
  std::optional<int64_t> most;
};

Regex parse_regex(std::string_view expression);

/// Many expressions match just the longest runs of some characters, such as `[a-z0-9]+`, `\S{2,}`
/// and `\b\w\w+\b`. Those are quick to find, since every character can be judged on its own.
struct CharacterRun {
  CharacterClass characters;
  int64_t least_length = 0;
};

/// Describes an expression that is such a run. One that is a single character is no run.
std::optional<CharacterRun> as_run(const Regex& regex);

}  // namespace minitvm::onnx
