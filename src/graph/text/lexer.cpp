#include "graph/text/lexer.h"

#include <algorithm>
#include <charconv>

#include "support/base/error.h"

namespace minitvm::ir::text {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_in_word(char c) { return is_letter(c) || is_digit(c) || c == '.'; }

}  // namespace

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    const bool printable = c >= ' ' && c <= '~';
    quoted += printable ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return quoted + '"';
}

std::string spell_name(std::string_view name) {
  const bool is_word = !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, is_in_word);
  return is_word ? std::string(name) : quote(name);
}

Lexer::Lexer(std::string_view text) : text_(text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  scan(0);
}

std::string_view Lexer::take() {
  const std::string_view taken = token_;
  blamed_ = offset();
  scan(offset() + taken.size());
  return taken;
}

bool Lexer::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view spelling) {
  if (!accept(spelling)) expected(fmt::format("'{}'", spelling));
}

void Lexer::expected(std::string_view what) {
  constexpr size_t kShown = 40;
  blamed_ = offset();
  if (at(Kind::End)) fail("expected {}, but the text ends", what);
  fail("expected {}, found {}", what, quote(token_.substr(0, kShown)));
}

std::string_view Lexer::take(Kind kind, std::string_view what) {
  if (!at(kind)) expected(what);
  return take();
}

std::string Lexer::string() {
  const std::string_view quoted = take(Kind::String, "a string");
  std::string text;
  for (size_t i = 1; i + 1 < quoted.size(); ++i) {
    if (quoted[i] != '\\') {
      text += quoted[i];
    } else if (quoted[++i] == '"' || quoted[i] == '\\') {
      text += quoted[i];
    } else {
      const std::string_view digits = quoted.substr(i + 1, 2);
      uint8_t byte = 0;
      const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr;
      if (quoted[i] != 'x' || end - digits.data() != 2) fail(R"(an escape is \", \\ or \xHH)");
      text += static_cast<char>(byte);
      i += 2;
    }
  }
  return text;
}

std::string Lexer::name() {
  return at(Kind::String) ? string() : std::string(take(Kind::Word, "a name"));
}

std::string Lexer::signed_number() {
  const std::string sign = accept("-") ? "-" : "";
  return sign + std::string(at("inf") || at("nan") ? take() : take(Kind::Number, "a number"));
}

int64_t Lexer::integer() {
  const std::string digits = signed_number();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("{} is not a 64-bit integer", digits);
  }
  return value;
}

void Lexer::list(std::string_view open, std::string_view close, const std::function<void()>& item) {
  expect(open);
  while (!accept(close)) {
    nested(item);
    if (!accept(",") && !at(close)) expected(fmt::format("',' or '{}'", close));
  }
}

void Lexer::nested(const std::function<void()>& read) {
  if (++depth_ > kMaxNesting) fail("the nesting is deeper than the limit of {}", kMaxNesting);
  read();
  --depth_;
}

void Lexer::seek(size_t offset) { scan(offset); }

std::string Lexer::where() const {
  const std::string_view before = text_.substr(0, blamed_);
  // On the first line, npos + 1 wraps to 0.
  const size_t line_start = before.rfind('\n') + 1;
  return fmt::format("line {}, column {}", std::ranges::count(before, '\n') + 1,
                     blamed_ - line_start + 1);
}

void Lexer::scan(size_t from) {
  const size_t start = skip_blanks(from);
  size_t end = start + 1;
  if (start == text_.size()) {
    kind_ = Kind::End;
  } else if (text_[start] == '"') {
    end = end_of_string(start);
    kind_ = end == start + 1 ? Kind::Mark : Kind::String;
  } else if (is_letter(text_[start]) || is_digit(text_[start])) {
    kind_ = is_digit(text_[start]) ? Kind::Number : Kind::Word;
    end = end_of_word(start);
  } else {
    kind_ = Kind::Mark;
    if (text_.substr(start, 2) == "->") ++end;
  }
  token_ = text_.substr(start, end - start);
}

size_t Lexer::skip_blanks(size_t from) {
  at_line_start_ = false;
  bool in_comment = false;
  for (; from < text_.size(); ++from) {
    const char c = text_[from];
    in_comment = c == '#' || (in_comment && c != '\n');
    if (c == '\n') at_line_start_ = true;
    if (!in_comment && c != ' ' && c != '\t' && c != '\r' && c != '\n') break;
  }
  return from;
}

/// A quote that its line does not close is a token on its own, which nothing expects.
size_t Lexer::end_of_string(size_t start) const {
  for (size_t i = start + 1; i < text_.size() && text_[i] != '\n'; ++i) {
    if (text_[i] == '"') return i + 1;
    if (text_[i] == '\\') ++i;
  }
  return start + 1;
}

size_t Lexer::end_of_word(size_t start) const {
  const bool is_decimal = is_digit(text_[start]) && text_.substr(start, 2) != "0x";
  size_t end = start + 1;
  for (; end < text_.size(); ++end) {
    const bool in_exponent = is_decimal && (text_[end - 1] == 'e' || text_[end - 1] == 'E') &&
                             (text_[end] == '+' || text_[end] == '-');
    if (!is_in_word(text_[end]) && !in_exponent) break;
  }
  return end;
}

}  // namespace minitvm::ir::text
