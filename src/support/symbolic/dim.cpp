// Symbols and the polynomial ring. The atoms that are not symbols are made in atoms.cpp.

#include "support/symbolic/dim.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "support/base/checked.h"
#include "support/base/containers.h"
#include "support/base/hash.h"
#include "support/symbolic/interval.h"
#include "support/symbolic/length.h"

namespace minitvm {
namespace {

AtomPtr new_symbol(std::string name, Interval range, Dims operands) {
  static std::atomic<uint64_t> next_serial = 1;
  return std::make_shared<const Atom>(Atom{.kind = Atom::Kind::Symbol,
                                           .operands = std::move(operands),
                                           .range = range,
                                           .serial = next_serial++,
                                           .name = std::move(name)});
}

template <class T, class Compare>
std::strong_ordering compare_lists(const std::vector<T>& a, const std::vector<T>& b,
                                   const Compare& compare_items) {
  if (a.size() != b.size()) return a.size() <=> b.size();
  for (size_t i = a.size(); i-- > 0;) {
    if (const auto order = compare_items(a[i], b[i]); std::is_neq(order)) return order;
  }
  return std::strong_ordering::equal;
}

std::strong_ordering compare_factors(const Term& a, const Term& b) {
  return compare_lists(a.factors, b.factors,
                       [](const AtomPtr& x, const AtomPtr& y) { return compare(*x, *y); });
}

Term multiply(const Term& a, const Term& b) {
  Term product{checked_mul(a.coefficient, b.coefficient), joined(a.factors, b.factors)};
  std::ranges::sort(product.factors,
                    [](const AtomPtr& x, const AtomPtr& y) { return std::is_lt(compare(*x, *y)); });
  return product;
}

template <class F>
bool any_symbol(const Dim& dim, const F& test) {
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      const auto inside = [&](const Dim& operand) { return any_symbol(operand, test); };
      if (atom->kind == Atom::Kind::Symbol ? test(atom)
                                           : std::ranges::any_of(atom->operands, inside)) {
        return true;
      }
    }
  }
  return false;
}

Dim substitute_atom(const AtomPtr& atom, const Substitution& values) {
  if (atom->kind == Atom::Kind::Symbol) {
    const auto found = values.find(symbol_of(atom));
    return found == values.end() ? dim_of(atom) : found->second;
  }
  const Dims operands = substitute(atom->operands, values);
  return operands == atom->operands ? dim_of(atom) : rebuild(atom->kind, operands);
}

}  // namespace

Symbol::Symbol(std::string name, Interval range) : atom_(new_symbol(std::move(name), range, {})) {}

Symbol Symbol::index(std::string name, const Dim& extent) {
  const int64_t longest = extent.range().high;
  const int64_t high = longest == INT64_MAX ? longest : std::max<int64_t>(longest, 1) - 1;
  return Symbol(new_symbol(std::move(name), {0, high}, {extent}));
}

const std::string& Symbol::name() const { return atom_->name; }
Interval Symbol::range() const { return atom_->range; }
const Dim& Symbol::extent() const { return atom_->operands.at(0); }
bool Symbol::is_index() const { return !atom_->operands.empty(); }

std::strong_ordering Symbol::operator<=>(const Symbol& other) const {
  return atom_->serial <=> other.atom_->serial;
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  const auto key = [](const Atom& atom) { return std::tuple(atom.serial, atom.depth, atom.kind); };
  if (const auto order = key(a) <=> key(b); std::is_neq(order)) return order;
  return compare_lists(a.operands, b.operands, std::mem_fn(&Dim::compare));
}

Dim::Dim(Term term) : Dim(0, {std::move(term)}) {}

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms,
                    [](const Term& a, const Term& b) { return std::is_lt(compare_factors(a, b)); });
  // Like terms are now neighbours. Each is added to the last of them, in place, since compiling a
  // model makes millions of Dims.
  for (size_t i = 0; i < terms.size(); ++i) {
    int64_t& coefficient = terms[i].coefficient;
    if (terms[i].factors.empty()) {
      constant_ = checked_add(constant_, std::exchange(coefficient, 0));
    } else if (i > 0 && std::is_eq(compare_factors(terms[i - 1], terms[i]))) {
      coefficient = checked_add(std::exchange(terms[i - 1].coefficient, 0), coefficient);
    }
  }
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
  if (!terms.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(terms));
}

const std::vector<Term>& Dim::terms() const {
  static const std::vector<Term> none;
  return terms_ ? *terms_ : none;
}

const Atom* Dim::as_atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

std::optional<Symbol> Dim::as_symbol() const {
  const Atom* atom = as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Symbol) return std::nullopt;
  return symbol_of(terms()[0].factors[0]);
}

Interval Dim::range() const {
  Interval sum{constant_, constant_};
  for (const Term& term : terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomPtr& atom : term.factors) product = product * atom->range;
    sum = sum + product;
  }
  return sum;
}

uint64_t Dim::hash() const {
  uint64_t seed = constant_;
  for (const Term& term : terms()) {
    seed = hash_combine(seed, term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      seed = hash_combine(seed, atom->serial);
      for (const Dim& operand : atom->operands) seed = hash_combine(seed, operand.hash());
    }
  }
  return seed;
}

std::strong_ordering Dim::compare(const Dim& other) const {
  if (terms_ != other.terms_) {
    const auto order = compare_lists(terms(), other.terms(), [](const Term& a, const Term& b) {
      const auto by_factors = compare_factors(a, b);
      return std::is_neq(by_factors) ? by_factors : a.coefficient <=> b.coefficient;
    });
    if (std::is_neq(order)) return order;
  }
  return constant_ <=> other.constant_;
}

Dim& Dim::operator+=(const Dim& other) {
  constant_ = checked_add(constant_, other.constant_);
  if (!terms_) {
    terms_ = other.terms_;
  } else if (other.terms_) {
    *this = Dim(constant_, joined(terms(), other.terms()));
  }
  return *this;
}

Dim& Dim::operator*=(const Dim& other) { return *this = *this * other; }

Dim operator+(const Dim& a, const Dim& b) { return Dim(a) += b; }
Dim operator-(const Dim& a, const Dim& b) { return -b += a; }
Dim operator-(const Dim& a) { return a * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.as_constant() == 1) return b;
  if (b.as_constant() == 1) return a;
  if (!a.as_constant() && !b.as_constant()) {
    expect_length_in_limit((length_of(a) * b.terms().size()) + (length_of(b) * a.terms().size()));
  }
  std::vector<Term> terms;
  terms.reserve(((a.terms().size() + 1) * (b.terms().size() + 1)) - 1);
  for (const Term& x : a.terms()) {
    for (const Term& y : b.terms()) terms.push_back(multiply(x, y));
    if (b.constant_term() != 0) terms.push_back(multiply(x, {b.constant_term()}));
  }
  for (const Term& y : b.terms()) {
    if (a.constant_term() != 0) terms.push_back(multiply({a.constant_term()}, y));
  }
  return {checked_mul(a.constant_term(), b.constant_term()), std::move(terms)};
}

Dim substitute(const Dim& dim, const Substitution& values) {
  const auto is_replaced = [&](const AtomPtr& atom) { return values.contains(symbol_of(atom)); };
  if (values.empty() || !any_symbol(dim, is_replaced)) return dim;
  int64_t constant = dim.constant_term();
  std::vector<Term> terms;
  for (const Term& term : dim.terms()) {
    Dim product = term.coefficient;
    for (const AtomPtr& atom : term.factors) product *= substitute_atom(atom, values);
    constant = checked_add(constant, product.constant_term());
    append(terms, product.terms());
  }
  return {constant, std::move(terms)};
}

Dims substitute(const Dims& dims, const Substitution& values) {
  return map_each(dims, [&](const Dim& dim) { return substitute(dim, values); });
}

void collect_symbols(const Dim& dim, SymbolSet& symbols) {
  any_symbol(dim, [&](const AtomPtr& atom) {
    symbols.insert(symbol_of(atom));
    return false;
  });
}

SymbolSet symbols_of(const Dim& dim) {
  SymbolSet symbols;
  collect_symbols(dim, symbols);
  return symbols;
}

bool mentions(const Dim& dim, const Symbol& symbol) {
  return any_symbol(dim, [&](const AtomPtr& atom) { return symbol_of(atom) == symbol; });
}

std::optional<Dim> stride_of(const Dim& dim, const Symbol& symbol) {
  std::vector<Term> stride;
  for (Term term : dim.terms()) {
    const auto found = std::ranges::find_if(term.factors, [&](const AtomPtr& atom) {
      return atom->kind == Atom::Kind::Symbol && symbol_of(atom) == symbol;
    });
    const bool is_factor = found != term.factors.end();
    if (is_factor) term.factors.erase(found);
    if (mentions(Dim(term), symbol)) return std::nullopt;
    if (is_factor) stride.push_back(std::move(term));
  }
  return Dim(0, std::move(stride));
}

}  // namespace minitvm
