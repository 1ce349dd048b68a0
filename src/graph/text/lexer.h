#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace minitvm::ir::text {

/// The version of the text form that is written, and the newest that is read.
inline constexpr int64_t kVersion = 1;

/// How deeply regions, tuples and expressions may nest.
inline constexpr int kMaxNesting = 200;

/// Puts the text in double quotes, with an escape for every byte that is not printable ASCII.
std::string quote(std::string_view text);
/// Returns the name as it is if it is a word, and otherwise quoted.
std::string spell_name(std::string_view name);

/// Splits text into tokens, with one token of lookahead. Its errors, like the parser's, carry no
/// line or column: `where` gives those.
class Lexer {
 public:
  enum class Kind : uint8_t { Word, Number, String, Mark, End };

  explicit Lexer(std::string_view text);

  bool at(Kind kind) const { return kind_ == kind; }
  /// Whether this word or mark is next.
  bool at(std::string_view spelling) const { return token_ == spelling; }
  bool at_line_start() const { return at_line_start_; }
  std::string_view peek() const { return token_; }

  std::string_view take();
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  [[noreturn]] void expected(std::string_view what);

  std::string_view take(Kind kind, std::string_view what);
  std::string string();
  /// Takes a word or a string.
  std::string name();
  /// Takes a number, with its sign if it has one.
  std::string signed_number();
  int64_t integer();
  /// Reads items, with commas between them, from `open` to `close`.
  void list(std::string_view open, std::string_view close, const std::function<void()>& item);
  /// Runs `read` one level deeper.
  void nested(const std::function<void()>& read);

  /// Returns the offset of the next token, which can be given to `seek` or `blame`.
  size_t offset() const { return token_.data() - text_.data(); }
  void seek(size_t offset);
  void blame(size_t offset) { blamed_ = offset; }
  /// Returns a place such as "line 3, column 7". It is that of the last token taken, unless another
  /// was blamed since.
  std::string where() const;

 private:
  void scan(size_t from);
  size_t skip_blanks(size_t from);
  size_t end_of_string(size_t start) const;
  size_t end_of_word(size_t start) const;

  std::string_view text_;
  std::string_view token_;
  Kind kind_ = Kind::End;
  bool at_line_start_ = true;
  size_t blamed_ = 0;
  int depth_ = 0;
};

}  // namespace minitvm::ir::text
