#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace minitvm {

class Dim;
struct Atom;
using Dims = std::vector<Dim>;
using AtomPtr = std::shared_ptr<const Atom>;

/// No axis is longer than this. Compiled code checks it of its inputs.
inline constexpr int64_t kMaxExtent = int64_t{1} << 40;

/// Inclusive bounds, in which the extremes of int64_t stand for infinity.
struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
};

/// An integer that is known only at run time. Its name is for people: two symbols are the same
/// only if one is a copy of the other.
class Symbol {
 public:
  explicit Symbol(std::string name, Interval range = {0, kMaxExtent});
  /// A loop variable, which lies in [0, extent).
  static Symbol index(std::string name, const Dim& extent);

  const std::string& name() const;
  Interval range() const;
  /// The extent of a symbol made by `index`.
  const Dim& extent() const;
  bool is_index() const;
  /// Another symbol with this one's name and range.
  Symbol fresh() const { return Symbol(name(), range()); }

  bool operator==(const Symbol& other) const { return atom_ == other.atom_; }
  /// Symbols are in the order in which they were made.
  std::strong_ordering operator<=>(const Symbol& other) const;

 private:
  friend class Dim;
  friend Symbol symbol_of(const AtomPtr& atom);
  explicit Symbol(AtomPtr atom) : atom_(std::move(atom)) {}

  AtomPtr atom_;
};

using Symbols = std::vector<Symbol>;
using SymbolSet = std::set<Symbol>;
using Substitution = std::map<Symbol, Dim>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPtr> factors;
};

/// An extent or an index: a polynomial over symbols, floor divisions, minima and maxima. It is
/// kept in a canonical form, so equal polynomials compare equal. Overflow throws Error.
///
/// `mod(a, b)` is held as `a - b * floordiv(a, b)`. Splitting a position into coordinates and
/// flattening them again then cancels like any other polynomial.
class Dim {
 public:
  Dim(int64_t constant = 0) : constant_(constant) {}
  Dim(const Symbol& symbol) : Dim(Term{1, {symbol.atom_}}) {}
  explicit Dim(Term term);
  Dim(int64_t constant, std::vector<Term> terms);

  std::optional<int64_t> as_constant() const {
    return terms_ ? std::nullopt : std::optional(constant_);
  }
  std::optional<Symbol> as_symbol() const;
  /// Returns the atom if the polynomial is that atom alone, and otherwise null.
  const Atom* as_atom() const;

  int64_t constant_term() const { return constant_; }
  const std::vector<Term>& terms() const;
  Interval range() const;
  uint64_t hash() const;

  /// These compare canonical forms, which may differ for two Dims that always have the same value.
  /// Use a Condition to compare values.
  bool operator==(const Dim& other) const { return std::is_eq(compare(other)); }
  std::strong_ordering compare(const Dim& other) const;

  Dim& operator+=(const Dim& other);
  Dim& operator*=(const Dim& other);

 private:
  int64_t constant_ = 0;
  /// It is null for a constant.
  std::shared_ptr<const std::vector<Term>> terms_;
};

/// A factor that is not itself a polynomial: a symbol, or a floor division, minimum or maximum of
/// Dims. In 2*n + floordiv(m, 4), the atoms are n and floordiv(m, 4).
struct Atom {
  enum class Kind : uint8_t { Symbol, FloorDiv, Min, Max };

  Kind kind = Kind::Symbol;
  /// An index symbol has its extent for an operand.
  Dims operands;
  Interval range;
  /// Symbols are numbered as they are made. Any other atom has the number of its newest symbol.
  uint64_t serial = 0;
  /// How deeply other atoms nest inside this one.
  int depth = 0;
  std::string name;
};

/// Orders atoms so that each comes after those in its operands.
std::strong_ordering compare(const Atom& a, const Atom& b);
inline Symbol symbol_of(const AtomPtr& atom) { return Symbol(atom); }
inline Dim dim_of(const AtomPtr& atom) { return Dim(Term{1, {atom}}); }

Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);

/// A divisor that is not constant must not be negative. Where it is 0 the result is unspecified,
/// and nothing traps.
Dim floordiv(const Dim& a, const Dim& b);
Dim ceildiv(const Dim& a, const Dim& b);
Dim mod(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);

/// Makes the atom of this kind over `operands`, and simplifies it.
Dim rebuild(Atom::Kind kind, const Dims& operands);

Dim substitute(const Dim& dim, const Substitution& values);
Dims substitute(const Dims& dims, const Substitution& values);

void collect_symbols(const Dim& dim, SymbolSet& symbols);
SymbolSet symbols_of(const Dim& dim);
bool mentions(const Dim& dim, const Symbol& symbol);

/// Returns the `s` for which dim = s * symbol + rest, where neither `s` nor `rest` mentions the
/// symbol.
std::optional<Dim> stride_of(const Dim& dim, const Symbol& symbol);

using SymbolNamer = std::function<std::string(const Symbol&)>;

/// Writes a Dim, as in "2*batch + floordiv(n + 1, 2) - 1". The order of terms depends on the names
/// alone.
std::string to_string(const Dim& dim, const SymbolNamer& name = &Symbol::name);
/// Writes a shape, as in "[batch, 3]".
std::string to_string(const Dims& dims, const SymbolNamer& name = &Symbol::name);

}  // namespace minitvm
