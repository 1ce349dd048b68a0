#include "onnx/import/regex.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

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
  const CharacterClass word = word_characters();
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

  Regex whole() {
    Regex regex = choice(0);
    expect(at_ == text_.size());
    return regex;
  }

 private:
  using enum Regex::Kind;

  void expect(bool is_supported) const {
    if (!is_supported) refuse("the regular expression '{}' is not supported", expression_);
  }

  Regex choice(int depth) {
    expect(depth < proto::kMaxNesting);
    Regex all{Choice};
    do {
      all.parts.push_back(in_sequence(depth));
    } while (accept(U"|"));
    return all.parts.size() == 1 ? all.parts[0] : all;
  }

  Regex in_sequence(int depth) {
    Regex all{Sequence};
    while (at_ < text_.size() && !comes(U"|") && !comes(U")")) {
      all.parts.push_back(repeated(atom(depth)));
    }
    return all.parts.size() == 1 ? all.parts[0] : all;
  }

  Regex atom(int depth) {
    if (accept(U"^")) return {Start};
    if (accept(U"$")) return {End};
    if (accept(U"\\b")) return {Boundary};
    if (!accept(U"(?:") && !accept(U"(")) return {Character, one_class()};
    Regex inner = choice(depth + 1);
    expect(accept(U")"));
    return inner;
  }

  Regex repeated(const Regex& part) {
    if (accept(U"*")) return {Repeat, {}, {part}, 0};
    if (accept(U"+")) return {Repeat, {}, {part}, 1};
    if (accept(U"?")) return {Repeat, {}, {part}, 0, 1};
    if (!accept(U"{")) return part;
    const int64_t least = repeat_count();
    if (accept(U",}")) return {Repeat, {}, {part}, least};
    const int64_t most = accept(U",") ? repeat_count() : least;
    expect(accept(U"}") && least <= most);
    return {Repeat, {}, {part}, least, most};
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

  int64_t repeat_count() {
    constexpr int64_t kMostRepeats = 1000;
    int64_t count = 0;
    do {
      const char32_t digit = next();
      expect(digit >= '0' && digit <= '9' && count <= kMostRepeats);
      count = (count * 10) + (digit - '0');
    } while (!comes(U",") && !comes(U"}"));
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

CharacterClass word_characters() { return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}; }

Regex parse_regex(std::string_view expression) { return PatternReader(expression).whole(); }

std::optional<CharacterRun> as_run(const Regex& regex) {
  using enum Regex::Kind;
  std::vector<Regex> parts = regex.kind == Sequence ? regex.parts : std::vector{regex};
  const size_t given = parts.size();
  if (!parts.empty() && parts.back().kind == Boundary) parts.pop_back();
  if (!parts.empty() && parts.front().kind == Boundary) parts.erase(parts.begin());
  if (parts.empty() || parts.back().kind != Repeat || parts.back().most) return std::nullopt;

  const Regex last = std::exchange(parts.back(), Regex(parts.back().parts[0]));
  CharacterRun run{parts.back().characters, std::ssize(parts) - 1 + last.least};
  const auto is_same = [&](const Regex& part) {
    return part.kind == Character && part.characters == run.characters;
  };
  // A longest run of word characters lies between word boundaries anyway.
  const bool needs_boundaries = parts.size() < given && run.characters != word_characters();
  if (needs_boundaries || !std::ranges::all_of(parts, is_same)) return std::nullopt;
  return run;
}

}  // namespace minitvm::onnx
