#include "backend/codegen/device/writer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "support/base/containers.h"
#include "support/symbolic/bounds.h"

namespace minitvm::codegen {
namespace {

using fmt::format;

/// Whether no part of the sum can leave 32 bits.
bool is_small(const Dim& dim) {
  const auto size = [](int64_t number) { return std::abs(static_cast<double>(number)); };
  double bound = size(dim.constant_term());
  for (const Term& term : dim.terms()) {
    double product = size(term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      product *= std::max({size(atom->range.low), size(atom->range.high), 1.0});
    }
    bound += product;
  }
  return bound < INT32_MAX;
}

std::string number(int64_t value) {
  if (value == INT64_MIN) return "(-0x7fffffffffffffffL - 1)";
  return value < 0 ? format("({})", value) : std::to_string(value);
}

}  // namespace

std::string identifier(std::string name) {
  const auto is_plain = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  std::ranges::replace_if(name, std::not_fn(is_plain), '_');
  return name;
}

void Writer::line(const std::string& words) {
  text_.append(2 * (scopes_.size() - 1), ' ').append(words).append("\n");
}

void Writer::scope(const std::string& header, const std::function<void()>& body) {
  line(header + " {");
  scopes_.emplace_back();
  body();
  scopes_.pop_back();
  line("}");
}

std::string Writer::fresh(const std::string& hint) {
  return format("v{}{}{}", names_++, hint.empty() ? "" : "_", identifier(hint));
}

std::string Writer::define(const std::string& type, const std::string& value, int64_t version) {
  const std::string key = format("{} {} {}", type, value, version);
  for (const auto& known : scopes_) {
    if (const auto found = known.find(key); found != known.end()) return found->second;
  }
  const std::string& name = scopes_.back()[key] = fresh("");
  line(format("const {} {} = {};", type, name, value));
  return name;
}

std::string Writer::declare(const Symbol& symbol) {
  // A loop's variable ends one past its range.
  const bool fits = is_small(symbol) && symbol.is_index();
  return format("{} {}", fits ? "i32" : "i64", symbols_[symbol] = fresh(symbol.name()));
}

std::string Writer::value_of(const Dim& dim) {
  const bool is_wide = !is_small(dim);
  std::vector<std::string> terms;
  for (const Term& term : dim.terms()) {
    auto factors = map_each(term.factors, [&](const AtomPtr& atom) { return value_of(atom); });
    if (term.coefficient != 1) factors.push_back(number(term.coefficient));
    terms.push_back((is_wide ? "(i64)" : "") + join(factors, " * "));
  }
  if (terms.empty()) return number(dim.constant_term());
  // The constant stays apart, where it becomes the displacement of an instruction.
  const bool is_plain = terms.size() == 1 && terms[0].find_first_of(" (") == std::string::npos;
  const std::string sum = is_plain ? terms[0] : define(is_wide ? "i64" : "i32", join(terms, " + "));
  return dim.constant_term() == 0 ? sum : format("({} + {})", sum, number(dim.constant_term()));
}

std::string Writer::value_of(const AtomPtr& pointer) {
  const Atom& atom = *pointer;
  if (atom.kind == Atom::Kind::Symbol) return name_of(symbol_of(pointer));
  const int bits = std::ranges::all_of(atom.operands, is_small) ? 32 : 64;
  const std::string type = format("i{}", bits);
  auto x = map_each(atom.operands, [&](const Dim& operand) { return value_of(operand); });
  const auto extreme = [&](const std::string& a, char sign, const std::string& b) {
    return define(type, format("{0} {1} {2} ? {0} : {2}", a, sign, b));
  };
  if (atom.kind != Atom::Kind::FloorDiv) {
    for (const std::string& next : part(x, 1)) {
      x[0] = extreme(x[0], atom.kind == Atom::Kind::Min ? '<' : '>', next);
    }
    return x[0];
  }
  if (!atom.operands[1].as_constant()) x[1] = extreme(x[1], '>', "1");
  const auto quotient = [&](const std::string& dividend) {
    return format("({0})((u{1}){2} / (u{1}){3})", type, bits, dividend, x[1]);
  };
  if (is_nonnegative(atom.operands[0])) return define(type, quotient(x[0]));
  return define(type, format("{} < 0 ? ~{} : {}", x[0], quotient("~" + x[0]), quotient(x[0])));
}

}  // namespace minitvm::codegen
