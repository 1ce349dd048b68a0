#pragma once

// The index notation as it is written, before names and types have a meaning.

#include <string>
#include <string_view>
#include <vector>

namespace minitvm::kernel::notation {

struct Place {
  int line = 1;
  int column = 1;
};

[[noreturn]] void fail_at(Place place, std::string_view cause);

struct Syntax {
  enum class Kind : uint8_t {
    Number,
    Name,
    Load,      // text[operands]
    Call,      // text(operands)
    Operator,  // of one operand or two
  };

  Kind kind = Kind::Number;
  std::string text;
  Place place;
  std::vector<Syntax> operands;
  int depth = 0;

  bool is(Kind wanted, std::string_view spelling) const {
    return kind == wanted && text == spelling;
  }
};

struct Statement {
  bool is_input = false;
  bool is_output = false;
  Syntax name;
  /// An input has a type, whose operands are its extents.
  Syntax type;
  /// A stage has variables. Each is a name, with its extent as an operand if it has one.
  std::vector<Syntax> variables;
  std::vector<Syntax> reduced;
  /// "=", "+=", "*=", "max=" or "min=".
  std::string assignment;
  Syntax value;
};

/// Throws Error, with the line and column.
std::vector<Statement> parse_statements(std::string_view text);

}  // namespace minitvm::kernel::notation
