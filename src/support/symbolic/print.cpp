#include <algorithm>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/symbolic/dim.h"

namespace minitvm {
namespace {

std::string atom_text(const AtomPtr& atom, const SymbolNamer& name) {
  if (atom->kind == Atom::Kind::Symbol) return name(symbol_of(atom));
  auto operands = map_each(atom->operands, [&](const Dim& dim) { return to_string(dim, name); });
  if (atom->kind == Atom::Kind::FloorDiv) return "floordiv(" + join(operands) + ")";
  std::ranges::sort(operands);
  return (atom->kind == Atom::Kind::Min ? "min(" : "max(") + join(operands) + ")";
}

}  // namespace

std::string to_string(const Dim& dim, const SymbolNamer& name) {
  std::vector<std::tuple<bool, std::string, uint64_t>> terms;  // negative, factors, magnitude
  const auto add = [&](int64_t coefficient, std::string factors) {
    const auto bits = static_cast<uint64_t>(coefficient);
    terms.emplace_back(coefficient < 0, std::move(factors), coefficient < 0 ? -bits : bits);
  };
  for (const Term& term : dim.terms()) {
    auto factors = map_each(term.factors, [&](const AtomPtr& a) { return atom_text(a, name); });
    std::ranges::sort(factors);
    add(term.coefficient, join(factors, "*"));
  }
  std::ranges::sort(terms);
  if (dim.constant_term() != 0 || terms.empty()) add(dim.constant_term(), "");

  std::string text;
  for (const auto& [negative, factors, magnitude] : terms) {
    if (!text.empty()) {
      text += negative ? " - " : " + ";
    } else if (negative) {
      text += "-";
    }
    if (magnitude != 1 || factors.empty()) text += std::to_string(magnitude);
    if (magnitude != 1 && !factors.empty()) text += "*";
    text += factors;
  }
  return text;
}

std::string to_string(const Dims& dims, const SymbolNamer& name) {
  return "[" + join(map_each(dims, [&](const Dim& dim) { return to_string(dim, name); })) + "]";
}

}  // namespace minitvm
