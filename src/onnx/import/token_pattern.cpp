#include "onnx/import/token_pattern.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "onnx/import/unicode.h"
#include "onnx/import/unsupported.h"

namespace minitvm::onnx {
namespace {

CharacterClass all_except(CharacterClass ranges) {
  std::ranges::sort(ranges);
  CharacterClass others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (next < first) others.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCodePoint) others.push_back({next, kLastCodePoint});
  return others;
}

CharacterClass only(char32_t character) { return {{character, character}}; }

/// Gives the class that a backslash and this character stand for, or an empty one if unsupported.
CharacterClass escaped_class(char32_t letter) {
  const CharacterClass digits{{'0', '9'}};
  const CharacterClass spaces{{'\t', '\n'}, {'\f', '\r'}, {' ', ' '}};
  const CharacterClass word{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  const std::map<char32_t, CharacterClass> named{
      {'d', digits},    {'D', all_except(digits)}, {'s', spaces},     {'S', all_except(spaces)},
      {'w', word},      {'W', all_except(word)},   {'n', only('\n')}, {'r', only('\r')},
      {'t', only('\t')}};
  if (named.contains(letter)) return named.at(letter);
  const bool is_punctuation = letter < 0x80 && std::isalnum(static_cast<int>(letter)) == 0;
  return is_punctuation ? only(letter) : CharacterClass();
}

class PatternReader {
 public:
  explicit PatternReader(std::string_view expression) : expression_(expression) {}

  TokenPattern repeated_class() {
    const bool starts_word = accept(U"\\b");
    TokenPattern pattern{one_class()};
    while (!accept(U"+")) {
      if (accept(U"{")) {
        pattern.least_length += least_repeats() - 1;
        break;
      }
      expect(one_class() == pattern.characters);
      ++pattern.least_length;
    }
    // A longest run of word characters lies between word boundaries anyway.
    const bool ends_word = accept(U"\\b");
    expect(!(starts_word || ends_word) || pattern.characters == escaped_class('w'));
    expect(at_ == text_.size());
    return pattern;
  }

  CharacterClass separator() {
    CharacterClass characters = one_class();
    accept(U"+");
    expect(at_ == text_.size());
    return characters;
  }

 private:
  void expect(bool is_supported) const {
    if (is_supported) return;
    refuse(
        "the regular expression '{}' is not supported: tokens must be a repeated class of "
        "characters, and a separator must be one character or class",
        expression_);
  }

  bool comes(std::u32string_view word) const { return text_.compare(at_, word.size(), word) == 0; }

  bool accept(std::u32string_view word) {
    if (!comes(word)) return false;
    at_ += word.size();
    return true;
  }

  char32_t next() {
    expect(at_ < text_.size());
    return text_[at_++];
  }

  int64_t least_repeats() {
    constexpr int64_t kMostRepeats = 1000;
    int64_t count = 0;
    while (!accept(U",}")) {
      const char32_t digit = next();
      expect(digit >= '0' && digit <= '9' && count <= kMostRepeats);
      count = (count * 10) + (digit - '0');
    }
    expect(count > 0);
    return count;
  }

  /// Reads a character or an escape. Those in `special` would mean something else here.
  CharacterClass simple_class(std::u32string_view special) {
    const char32_t character = next();
    expect(!contains(special, character));
    CharacterClass characters = character == '\\' ? escaped_class(next()) : only(character);
    expect(!characters.empty());
    return characters;
  }

  CharacterClass member_in_brackets() {
    expect(!comes(U"[:"));
    CharacterClass from = simple_class(U"]");
    if (comes(U"-]") || from != only(from[0].first) || !accept(U"-")) return from;
    const CharacterClass to = simple_class(U"]");
    expect(to == only(to[0].first) && from[0].first <= to[0].first);
    return {{from[0].first, to[0].first}};
  }

  CharacterClass one_class() {
    if (accept(U".")) return all_except(only('\n'));
    if (!accept(U"[")) return simple_class(U"^$*+?(){|");
    const bool is_negated = accept(U"^");
    CharacterClass characters = member_in_brackets();
    while (!accept(U"]")) append(characters, member_in_brackets());
    return is_negated ? all_except(characters) : characters;
  }

  std::string_view expression_;
  std::u32string text_ = code_points_of(expression_);
  size_t at_ = 0;
};

}  // namespace

TokenPattern pattern_of_tokens(std::string_view expression) {
  return PatternReader(expression).repeated_class();
}

TokenPattern pattern_between(const proto::Texts& separators) {
  CharacterClass all;
  for (const std::string_view each : separators) append(all, PatternReader(each).separator());
  return {all_except(all)};
}

}  // namespace minitvm::onnx
