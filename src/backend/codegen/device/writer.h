#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "support/symbolic/dim.h"

namespace minitvm::codegen {

/// Writes one C function, in which every value has a name and is computed once in a scope.
class Writer {
 public:
  const std::string& text() const { return text_; }

  void line(const std::string& words);
  /// Writes "header {", the body, and "}".
  void scope(const std::string& header, const std::function<void()>& body);

  /// Makes a unique name that resembles `hint`.
  std::string fresh(const std::string& hint);
  /// Writes the definition of a constant, and gives its name. An equal `value` with the same
  /// `version` reuses the earlier definition.
  std::string define(const std::string& type, const std::string& value, int64_t version = 0);

  /// Gives the symbol a new name, and returns its declaration, "i32 name" or "i64 name".
  std::string declare(const Symbol& symbol);
  const std::string& name_of(const Symbol& symbol) const { return symbols_.at(symbol); }
  /// Computes a Dim, in 32 bits wherever the ranges allow, since a GPU has no wider arithmetic.
  std::string value_of(const Dim& dim);

 private:
  std::string value_of(const AtomPtr& pointer);

  std::string text_;
  int64_t names_ = 0;
  std::map<Symbol, std::string> symbols_;
  /// For each open scope, the names of values.
  std::vector<std::unordered_map<std::string, std::string>> scopes_{1};
};

/// Reduces a name to letters, digits and underscores.
std::string identifier(std::string name);

}  // namespace minitvm::codegen
