#include "graph/text/types.h"

#include "support/base/error.h"

namespace minitvm::ir::text {
namespace {

constexpr Interval kDefaultRange{0, kMaxExtent};

bool same_range(Interval a, Interval b) { return a.low == b.low && a.high == b.high; }

/// A short product of sums multiplies out to very many terms.
void expect_small(size_t terms) {
  constexpr size_t kMaxTerms = 4096;
  if (terms > kMaxTerms) fail("a size has more terms than the limit of {}", kMaxTerms);
}

}  // namespace

void TypeWriter::declare(const Symbols& symbols) {
  for (const Symbol& symbol : symbols) {
    const int64_t earlier = namesakes_[symbol.name()]++;
    spellings_[symbol] = spell_name(symbol.name());
    if (earlier > 0) spellings_[symbol] += "'" + std::to_string(earlier);
    if (!same_range(symbol.range(), kDefaultRange)) range_unwritten_.insert(symbol);
  }
}

std::string TypeWriter::dim(const Dim& dim) {
  std::string text = to_string(dim, [&](const Symbol& symbol) {
    if (!spellings_.contains(symbol)) declare({symbol});
    if (!range_unwritten_.contains(symbol)) return spellings_[symbol];
    return spellings_[symbol] + " in " + to_string(Ints{symbol.range().low, symbol.range().high});
  });
  for (const Symbol& symbol : symbols_of(dim)) range_unwritten_.erase(symbol);
  return text;
}

std::string TypeWriter::dims(const Dims& dims) {
  return "[" + join(map_each(dims, [&](const Dim& each) { return dim(each); })) + "]";
}

std::string TypeWriter::type(const Type& type) {
  if (type.is_tensor()) return std::string(name_of(type.dtype)) + dims(type.shape);
  return type.kind == Type::Kind::Pack ? "pack" : "(" + types(type.elements) + ")";
}

std::string TypeWriter::types(const Types& types) {
  return join(map_each(types, [&](const Type& each) { return type(each); }));
}

Dim TypeReader::dim() {
  Dim sum = term();
  while (in_.at("-") || in_.accept("+")) {
    sum += term();
    expect_small(sum.terms().size());
  }
  return sum;
}

Dims TypeReader::dims() {
  Dims list;
  in_.list("[", "]", [&] { list.push_back(dim()); });
  return list;
}

DataType TypeReader::dtype() {
  const auto found = parse_data_type(in_.peek());
  if (!found) in_.expected("a data type");
  in_.take();
  return *found;
}

Type TypeReader::type() {
  if (in_.accept("pack")) return Type::pack();
  if (in_.at("(")) {
    Types elements;
    in_.list("(", ")", [&] { elements.push_back(type()); });
    return Type::tuple(std::move(elements));
  }
  const DataType element = dtype();
  return Type::tensor(element, dims());
}

Symbols TypeReader::made_since(size_t mark) const {
  return map_each(part(made_, mark), [](const auto& made) { return made.second; });
}

void TypeReader::forget_since(size_t mark) {
  for (; made_.size() > mark; made_.pop_back()) known_.erase(made_.back().first);
}

void TypeReader::resolve_since(size_t mark, const Substitution& values) {
  for (const auto& [spelling, made] : part(made_, mark)) known_[spelling] = values.at(made);
}

Dim TypeReader::term() {
  Dim result = factor();
  while (in_.accept("*")) {
    const Dim next = factor();
    expect_small(result.terms().size() * next.terms().size());
    result *= next;
  }
  return result;
}

Dim TypeReader::factor() {
  const size_t start = in_.offset();
  const bool negative = in_.accept("-");
  if (in_.at(Lexer::Kind::Number)) {
    in_.seek(start);  // the least integer has no positive counterpart
    return in_.integer();
  }
  const int64_t sign = negative ? -1 : 1;
  const bool is_named = in_.at(Lexer::Kind::Word) || in_.at(Lexer::Kind::String);
  if (!is_named && !in_.at("(")) in_.expected("a size");
  std::string name = is_named ? in_.name() : "";
  if (!in_.at("(")) return symbol(std::move(name)) * sign;

  Dims operands;
  in_.list("(", ")", [&] { operands.push_back(dim()); });
  if (!is_named && operands.size() == 1) return operands[0] * sign;
  if (name == "min" && !operands.empty()) return rebuild(Atom::Kind::Min, operands) * sign;
  if (name == "max" && !operands.empty()) return rebuild(Atom::Kind::Max, operands) * sign;
  if (name == "floordiv" && operands.size() == 2) return floordiv(operands[0], operands[1]) * sign;
  in_.blame(start);
  fail("expected (a), min(a, ...), max(a, ...) or floordiv(a, b)");
}

Dim TypeReader::symbol(std::string name) {
  const Spelling spelling{std::move(name), in_.accept("'") ? in_.integer() : 0};
  std::optional<Interval> range;
  if (in_.accept("in")) {
    Ints ends;
    in_.list("[", "]", [&] { ends.push_back(in_.integer()); });
    if (ends.size() != 2 || ends[0] > ends[1]) fail("a range is [least, greatest]");
    range = {ends[0], ends[1]};
  }
  if (const auto found = known_.find(spelling); found != known_.end()) {
    if (range && !same_range(*range, found->second.range())) {
      fail("the size '{}' already has another range", spelling.first);
    }
    return found->second;
  }
  made_.emplace_back(spelling, Symbol(spelling.first, range.value_or(kDefaultRange)));
  return known_[spelling] = made_.back().second;
}

}  // namespace minitvm::ir::text
