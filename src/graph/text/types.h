#pragma once

// Dims and types in the text form. A symbol is spelled as its name, then 'k if it is the k-th other
// symbol of that name in its function, and where it is bound `in [low, high]` if it has a range.

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "graph/ir/type.h"
#include "graph/text/lexer.h"

namespace minitvm::ir::text {

/// Writes the types of one function, and gives each of its symbols a spelling of its own.
class TypeWriter {
 public:
  /// Gives new spellings to symbols that are about to be bound.
  void declare(const Symbols& symbols);

  std::string dim(const Dim& dim);
  std::string dims(const Dims& dims);
  std::string type(const Type& type);
  /// Writes the types with commas between them.
  std::string types(const Types& types);

 private:
  std::map<Symbol, std::string> spellings_;
  std::map<std::string, int64_t> namesakes_;
  SymbolSet range_unwritten_;
};

/// Reads the types of one function. A spelling that is not known makes a new symbol.
class TypeReader {
 public:
  explicit TypeReader(Lexer& in) : in_(in) {}

  Dim dim();
  Dims dims();
  DataType dtype();
  Type type();

  /// Marks the present point in the text. The mark is the number of symbols made so far.
  size_t mark() const { return made_.size(); }
  Symbols made_since(size_t mark) const;
  void forget_since(size_t mark);
  /// The spellings made since `mark` stand for these values from now on.
  void resolve_since(size_t mark, const Substitution& values);

 private:
  using Spelling = std::pair<std::string, int64_t>;

  Dim term();
  Dim factor();
  Dim symbol(std::string name);

  Lexer& in_;
  std::map<Spelling, Dim> known_;
  std::vector<std::pair<Spelling, Symbol>> made_;
};

}  // namespace minitvm::ir::text
