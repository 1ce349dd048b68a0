#pragma once

// The meaning of the notation's expressions: their types, and the proof that loads stay in bounds.

#include <map>
#include <string>

#include "backend/ir/expr.h"
#include "backend/notation/syntax.h"

namespace minitvm::kernel::notation {

struct Scope {
  std::map<std::string, Buffer> arrays;
  /// The sizes and index variables, by name.
  std::map<std::string, Dim> integers;

  /// The place in the text that an Error is blamed on, since these functions' messages carry none.
  Place place;
  /// Whether the Error is that an index could overflow, which smaller sizes might cure.
  bool overflowed = false;
};

/// Whether the name is a built-in value, such as inf or true.
bool is_builtin_value(const std::string& name);

Expr value_of(const Syntax& syntax, Scope& scope);
Dim extent_of(const Syntax& syntax, Scope& scope);

}  // namespace minitvm::kernel::notation
