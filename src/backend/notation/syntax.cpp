#include "backend/notation/syntax.h"

#include <algorithm>
#include <array>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::kernel::notation {
namespace {

using Kind = Syntax::Kind;
using Spellings = std::initializer_list<std::string_view>;

/// Expressions may be this deep. Every later walk over one recurses, for a long sum as much as for
/// nested brackets.
constexpr int kMaxDepth = 256;

constexpr std::array<std::string_view, 6> kKeywords{"input", "output", "for", "and", "or", "not"};
constexpr std::array<std::string_view, 7> kPairs{"+=", "*=", "//", "<=", ">=", "==", "!="};
constexpr std::string_view kMarks = "[](),:;=+-*/%<>\n";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

struct Token {
  /// The text is empty for the token that ends the input.
  std::string_view text;
  Place place;

  bool is_number() const { return !text.empty() && (is_digit(text[0]) || text[0] == '.'); }
  bool is_name() const { return !text.empty() && is_letter(text[0]) && !contains(kKeywords, text); }
};

/// The length of the token that `text` starts with, or 0 if there is none.
size_t token_length(std::string_view text) {
  if (contains(kPairs, text.substr(0, 2))) return 2;
  if (contains(kMarks, text[0])) return 1;
  const bool is_number = is_digit(text[0]) || text[0] == '.';
  size_t length = 0;
  for (; length < text.size(); ++length) {
    const char c = text[length];
    const bool signs_exponent =
        is_number && (c == '+' || c == '-') && (text[length - 1] == 'e' || text[length - 1] == 'E');
    if (!is_letter(c) && !is_digit(c) && !(is_number && c == '.') && !signs_exponent) break;
  }
  return length;
}

/// A line's end is a token, unless it is inside brackets.
std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  Place place;
  int brackets = 0;
  while (!text.empty()) {
    const char c = text[0];
    size_t length = 1;
    if (c == '#') {
      length = std::min(text.find('\n'), text.size());
    } else if (c != ' ' && c != '\t' && c != '\r' && (c != '\n' || brackets <= 0)) {
      length = token_length(text);
      if (length == 0) {
        fail_at(place, c > ' ' && c <= '~' ? fmt::format("'{}' has no meaning here", c)
                                           : "only comments may hold more than plain ASCII");
      }
      brackets += c == '(' || c == '[' ? 1 : c == ')' || c == ']' ? -1 : 0;
      tokens.push_back({text.substr(0, length), place});
    }
    place = c == '\n' ? Place{place.line + 1, 1}
                      : Place{place.line, place.column + static_cast<int>(length)};
    text.remove_prefix(length);
  }
  tokens.push_back({"", place});
  return tokens;
}

Syntax make(Kind kind, const Token& token, std::vector<Syntax> operands = {}) {
  Syntax node{kind, std::string(token.text), token.place, std::move(operands)};
  for (const Syntax& operand : node.operands) node.depth = std::max(node.depth, operand.depth + 1);
  if (node.depth > kMaxDepth) fail_at(token.place, "the expression is too long");
  return node;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokenize(text)) {}

  std::vector<Statement> statements() {
    std::vector<Statement> all;
    while (!at({""})) {
      if (!at({"\n", ";"})) all.push_back(accept("input") ? input() : stage());
      if (!accept("\n") && !accept(";") && !at({""})) expected("the end of the line");
    }
    return all;
  }

 private:
  const Token& peek() const { return tokens_[next_]; }
  const Token& take() { return tokens_[next_++]; }
  bool at(Spellings any) const { return contains(any, peek().text); }

  bool accept(std::string_view spelling) {
    if (!at({spelling})) return false;
    take();
    return true;
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) expected(fmt::format("'{}'", spelling));
  }

  [[noreturn]] void expected(std::string_view what) const {
    const std::string found =
        at({"", "\n"}) ? "the end of the line" : fmt::format("'{}'", peek().text);
    fail_at(peek().place, fmt::format("expected {}, and found {}", what, found));
  }

  const Token& name(std::string_view what) {
    if (!peek().is_name()) expected(what);
    return take();
  }

  using Rule = Syntax (Parser::*)();

  std::vector<Syntax> items(Rule item) {
    std::vector<Syntax> all;
    do all.push_back((this->*item)());
    while (accept(","));
    return all;
  }

  std::vector<Syntax> list(std::string_view open, Rule item, std::string_view close) {
    expect(open);
    std::vector<Syntax> all = at({close}) ? std::vector<Syntax>() : items(item);
    expect(close);
    return all;
  }

  Statement input() {
    Statement statement{.is_input = true, .name = make(Kind::Name, name("the input's name"))};
    expect(":");
    const Token& type = name("a type, such as float32");
    statement.type = make(Kind::Load, type, list("[", &Parser::sum, "]"));
    return statement;
  }

  Statement stage() {
    Statement statement{.is_output = accept("output")};
    statement.name = make(Kind::Name, name("'input' or a stage's name"));
    statement.variables = list("[", &Parser::variable, "]");
    if (!at({"=", "+=", "*=", "max", "min"})) expected("=, +=, *=, max= or min=");
    statement.assignment = take().text;
    if (!statement.assignment.ends_with('=')) {
      expect("=");
      statement.assignment += '=';
    }
    statement.value = expression();
    if (accept("for")) statement.reduced = items(&Parser::variable);
    return statement;
  }

  Syntax variable() {
    const Token& token = name("an index variable");
    return make(Kind::Name, token, accept("<") ? moved(sum()) : std::vector<Syntax>());
  }

  Syntax chain(Spellings operators, Rule operand) {
    Syntax left = (this->*operand)();
    while (at(operators)) {
      const Token& token = take();
      left = make(Kind::Operator, token, moved(std::move(left), (this->*operand)()));
    }
    return left;
  }

  /// All recursion in the grammar passes through here, so this is where the depth is limited.
  Syntax prefixed(std::string_view prefix, Rule self, Rule operand) {
    if (++nesting_ > kMaxDepth) fail_at(peek().place, "the expression is nested too deeply");
    while (accept("\n")) {
    }  // an unfinished expression goes on in the next line
    const Token& token = peek();
    Syntax node =
        accept(prefix) ? make(Kind::Operator, token, moved((this->*self)())) : (this->*operand)();
    --nesting_;
    return node;
  }

  Syntax expression() { return chain({"or"}, &Parser::conjunction); }
  Syntax conjunction() { return chain({"and"}, &Parser::inversion); }
  Syntax inversion() { return prefixed("not", &Parser::inversion, &Parser::comparison); }
  Syntax sum() { return chain({"+", "-"}, &Parser::term); }
  Syntax term() { return chain({"*", "/", "//", "%"}, &Parser::negation); }
  Syntax negation() { return prefixed("-", &Parser::negation, &Parser::primary); }

  /// a < b < c stands for a < b and b < c.
  Syntax comparison() {
    const auto at_comparison = [&] { return at({"<", "<=", ">", ">=", "==", "!="}); };
    Syntax left = sum();
    if (!at_comparison()) return left;
    const Token& first = take();
    Syntax pair = make(Kind::Operator, first, moved(std::move(left), sum()));
    if (!at_comparison()) return pair;
    const Token& second = take();
    Syntax middle = pair.operands[1];
    // The middle operand is duplicated, so nested chains would grow exponentially.
    if (has_conjunction(middle)) fail_at(second.place, "join these comparisons with 'and'");
    Syntax other = make(Kind::Operator, second, moved(std::move(middle), sum()));
    return make(Kind::Operator, {"and", second.place}, moved(std::move(pair), std::move(other)));
  }

  static bool has_conjunction(const Syntax& node) {
    return node.is(Kind::Operator, "and") || std::ranges::any_of(node.operands, has_conjunction);
  }

  Syntax primary() {
    if (peek().is_number()) return make(Kind::Number, take());
    if (accept("(")) {
      Syntax inner = expression();
      expect(")");
      return inner;
    }
    const Token& token = name("a value");
    if (at({"["})) return make(Kind::Load, token, list("[", &Parser::expression, "]"));
    if (at({"("})) return make(Kind::Call, token, list("(", &Parser::expression, ")"));
    return make(Kind::Name, token);
  }

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
};

}  // namespace

void fail_at(Place place, std::string_view cause) {
  fail("line {}, column {}: {}", place.line, place.column, cause);
}

std::vector<Statement> parse_statements(std::string_view text) { return Parser(text).statements(); }

}  // namespace minitvm::kernel::notation
