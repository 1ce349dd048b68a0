#pragma once

// The meaning of the notation's expressions: their types, and the proof that loads stay in bounds.

#include <map>
#include <string>

#include "backend/ir/expr.h"
#include "backend/notation/syntax.h"

namespace minitvm::kernel::notation {

struct Scope {
  std::map<std::string, Buffer> arrays;
  /// Sizes and index variables.
  std::map<std::string, Dim> integers;

  /// What an Error is blamed on: these functions' messages carry no place.
  Place place;
  /// Whether the Error is that an index could overflow, which smaller sizes might cure.
  bool overflowed = false;
};

/// Such as inf and true.
bool is_builtin_value(const std::string& name);

Expr value_of(const Syntax& syntax, Scope& scope);
Dim extent_of(const Syntax& syntax, Scope& scope);

}  // namespace minitvm::kernel::notation
