#include "backend/notation/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "support/base/error.h"
#include "support/symbolic/bounds.h"

namespace minitvm::kernel::notation {
namespace {

using Kind = Syntax::Kind;
using Facts = std::vector<Condition>;
using enum ScalarOp;

/// A claim about indices, with what each outcome lets a proof assume.
struct Test {
  Condition condition;
  Facts if_true;
  Facts if_false;
};

/// Only an Expr has a type. An index or a number takes that of what it meets.
using Value = std::variant<Dim, double, Test, Expr>;
using Values = std::vector<Value>;

const std::map<std::string, ScalarOp> kOperators{
    {"+", Add},  {"-", Sub},        {"*", Mul},  {"/", Div},        {"and", And},  {"or", Or},
    {"<", Less}, {"<=", LessEqual}, {">", Less}, {">=", LessEqual}, {"==", Equal}, {"!=", Equal}};

template <class T>
bool all_are(const Values& values) {
  return std::ranges::all_of(values, [](const Value& v) { return std::holds_alternative<T>(v); });
}

Test make_test(const Condition& condition, Facts if_true = {}, Facts if_false = {}) {
  return {condition, joined(std::move(if_true), open_parts(condition)),
          joined(std::move(if_false), {!condition})};
}

Expr truth(bool value) { return literal(Scalar::from_int(DataType::Bool, value ? 1 : 0)); }

/// Counts a Dim's terms, including those inside divisions, minima and maxima.
int64_t term_count(const Dim& dim) {
  int64_t count = 0;
  for (const Term& term : dim.terms()) {
    for (const AtomPtr& atom : term.factors) {
      ++count;
      if (atom->kind == Atom::Kind::Symbol) continue;
      for (const Dim& operand : atom->operands) count += term_count(operand);
    }
  }
  return count;
}

// ---- Types

bool applies_to(ScalarOp op, DataType dtype) {
  try {
    result_type(op, std::vector(arity(op), dtype));
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// The type of the first value that has one, or else the default for such indices or numbers.
DataType common_type(const Values& values, bool needs_float = false) {
  for (const Value& value : values) {
    if (const auto* expr = std::get_if<Expr>(&value)) return (*expr)->dtype;
    if (std::holds_alternative<Test>(value)) return DataType::Bool;
  }
  return all_are<Dim>(values) && !needs_float ? DataType::Int64 : DataType::Float32;
}

Expr cast(const Value& value, DataType dtype) {
  return std::visit(
      Overloaded{
          [&](const Dim& dim) {
            return dim.as_constant() ? literal(Scalar::from_int(dtype, dim.constant_term()))
                                     : convert(index_value(dim), dtype);
          },
          [&](double number) { return literal(Scalar::from_double(dtype, number)); },
          [&](const Test& test) {
            return guard(test.condition, literal(Scalar::from_int(dtype, 1)), zero(dtype));
          },
          [&](const Expr& expr) { return convert(expr, dtype); },
      },
      value);
}

/// Gives a value the type, if that needs no cast.
Expr typed(const Value& value, DataType dtype) {
  if (const auto* dim = std::get_if<Dim>(&value)) {
    const auto fits = [&](int64_t n) {
      return is_float(dtype) ||
             (Scalar::from_int(dtype, n).to_int() == n && (n >= 0 || is_signed_integer(dtype)));
    };
    if (!fits(dim->range().low) || !fits(dim->range().high)) {
      fail("{} may not fit in {}; cast one side", to_string(*dim), name_of(dtype));
    }
  } else if (const DataType own = common_type({value});
             std::holds_alternative<double>(value) ? !is_float(dtype) : own != dtype) {
    fail("{0} meets {1}; cast one side, as in {0}(x)", name_of(dtype), name_of(own));
  }
  return cast(value, dtype);
}

std::optional<Scalar> as_number(const Value& value) {
  const auto* dim = std::get_if<Dim>(&value);
  if (dim != nullptr && dim->as_constant()) {
    return Scalar::from_int(DataType::Float64, dim->constant_term());
  }
  const auto* number = std::get_if<double>(&value);
  return number != nullptr ? std::optional(Scalar::from_double(DataType::Float64, *number))
                           : std::nullopt;
}

// ---- Operations

std::optional<Value> on_indices(ScalarOp op, const Dim& a, const Dim& b) {
  switch (op) {
    case Neg: return -a;
    case Abs: return max(a, -a);
    case Add: return a + b;
    case Sub: return a - b;
    case Mul: return a * b;
    case Min: return min(a, b);
    case Max: return max(a, b);
    case Less: return make_test(at_most(a + 1, b));
    case LessEqual: return make_test(at_most(a, b));
    case Equal: return make_test(equal(a, b));
    default: return std::nullopt;
  }
}

std::optional<Value> on_tests(ScalarOp op, const Test& a, const Test& b) {
  switch (op) {
    case Not: return Test{!a.condition, a.if_false, a.if_true};
    case And: return make_test(a.condition & b.condition, joined(a.if_true, b.if_true));
    case Or: return make_test(a.condition | b.condition, {}, joined(a.if_false, b.if_false));
    default: return std::nullopt;
  }
}

Value operate(ScalarOp op, const Values& operands, bool needs_float = false) {
  std::optional<Value> exact;
  if (all_are<Dim>(operands)) {
    exact = on_indices(op, std::get<Dim>(operands.front()), std::get<Dim>(operands.back()));
  } else if (all_are<Test>(operands)) {
    exact = on_tests(op, std::get<Test>(operands.front()), std::get<Test>(operands.back()));
  }
  if (exact) return *exact;

  const DataType dtype = common_type(operands, needs_float || !applies_to(op, DataType::Int64));
  if (needs_float && !is_float(dtype)) {
    fail("'/' takes floats; cast {}, or use div, which truncates", name_of(dtype));
  }
  Expr expr =
      kernel::apply(op, map_each(operands, [&](const Value& v) { return typed(v, dtype); }));
  // Numbers stay numbers, so that 1 / 3 is as exact as the type that it meets.
  const auto is_number = [](const Value& value) { return as_number(value).has_value(); };
  if (!is_float(expr->dtype) || !std::ranges::all_of(operands, is_number)) return expr;
  return evaluate(op, map_each(operands, [](const Value& v) { return *as_number(v); })).to_double();
}

Value divide_indices(const std::string& spelling, const Values& operands) {
  if (!all_are<Dim>(operands)) fail("'{}' takes indices; for data, use div or rem", spelling);
  const Dim& a = std::get<Dim>(operands[0]);
  const Dim& b = std::get<Dim>(operands[1]);
  if (!is_at_most(1, b)) fail("the divisor {} may not be positive", to_string(b));
  return spelling == "%" ? mod(a, b) : floordiv(a, b);
}

Value apply_operator(const std::string& spelling, Values operands) {
  if (operands.size() == 1) return operate(spelling == "-" ? Neg : Not, operands);
  if (spelling == "//" || spelling == "%") return divide_indices(spelling, operands);
  if (spelling.starts_with('>')) std::ranges::reverse(operands);
  const Value result = operate(kOperators.at(spelling), operands, spelling == "/");
  return spelling == "!=" ? operate(Not, {result}) : result;
}

Value parse_number(const std::string& text) {
  const auto read = [&](auto number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (end != text.data() + text.size()) fail("'{}' is not a number", text);
    if (error != std::errc()) fail("{} is out of range", text);
    return number;
  };
  if (text.find_first_of(".eE") == std::string::npos) return Dim(read(int64_t{}));
  return read(double{});
}

class Evaluator {
 public:
  explicit Evaluator(Scope& scope) : scope_(scope) {}

  Value evaluate(const Syntax& node) {
    scope_.place = node.place;
    Value value = meaning(node);
    if (const auto* dim = std::get_if<Dim>(&value)) expect_tame(*dim);
    if (const auto* test = std::get_if<Test>(&value)) expect_tame(test->condition.slack);
    return value;
  }

 private:
  Value meaning(const Syntax& node) {
    switch (node.kind) {
      case Kind::Number: return parse_number(node.text);
      case Kind::Name: return named(node);
      case Kind::Load: return proved_load(node);
      case Kind::Call: return call(node);
      case Kind::Operator: return apply_operator(node.text, operands(node));
    }
    internal_error("unknown syntax");
  }

  Values operands(const Syntax& node) {
    Values values = map_each(node.operands, [&](const Syntax& one) { return evaluate(one); });
    scope_.place = node.place;
    return values;
  }

  /// Proofs are about true integers, so nothing may wrap at run time.
  void expect_tame(const Dim& dim) {
    constexpr int64_t kMostTerms = 128;
    constexpr int64_t kLimit = int64_t{1} << 61;
    if (term_count(dim) > kMostTerms) fail("the index is too involved");
    if (!dim.as_constant() && (dim.range().low < -kLimit || dim.range().high > kLimit)) {
      scope_.overflowed = true;
      fail("the index may overflow");
    }
  }

  Value named(const Syntax& node) {
    if (scope_.integers.contains(node.text)) return scope_.integers.at(node.text);
    if (scope_.arrays.contains(node.text)) return proved_load(node);
    if (node.text == "inf") return double{INFINITY};
    if (!is_builtin_value(node.text)) fail("'{}' is not defined", node.text);
    return truth(node.text == "true");
  }

  Value call(const Syntax& node) {
    const auto expect_arguments = [&](size_t count) {
      if (node.operands.size() == count) return;
      fail("{} takes {} argument{}, not {}", node.text, count, count == 1 ? "" : "s",
           node.operands.size());
    };
    if (const auto dtype = parse_data_type(node.text)) {
      expect_arguments(1);
      return cast(operands(node)[0], *dtype);
    }
    if (node.text == "padded") {
      expect_arguments(2);
      return padded(node);
    }
    const auto op = parse_scalar_op(node.text);
    if (!op) fail("there is no function '{}'", node.text);
    expect_arguments(arity(*op));
    return op == Select ? select(node) : operate(*op, operands(node));
  }

  Value select(const Syntax& node) {
    const Value condition = evaluate(node.operands[0]);
    if (common_type({condition}) != DataType::Bool) fail("select needs a condition first");
    const auto* test = std::get_if<Test>(&condition);
    const Values sides{assuming(test != nullptr ? test->if_true : Facts(), node.operands[1]),
                       assuming(test != nullptr ? test->if_false : Facts(), node.operands[2])};
    scope_.place = node.place;
    const Expr if_true = typed(sides[0], common_type(sides));
    const Expr if_false = typed(sides[1], common_type(sides));
    if (test != nullptr) return guard(test->condition, if_true, if_false);
    return kernel::apply(Select, {std::get<Expr>(condition), if_true, if_false});
  }

  Value assuming(const Facts& facts, const Syntax& node) {
    const Facts outer = std::exchange(facts_, joined(facts_, facts));
    Value value = evaluate(node);
    facts_ = outer;
    return value;
  }

  // ---- Loads

  Buffer array(const Syntax& node) {
    scope_.place = node.place;
    const auto found = scope_.arrays.find(node.text);
    if (found == scope_.arrays.end()) fail("there is no array '{}' before this point", node.text);
    const size_t rank = found->second->shape.size();
    if (node.operands.size() != rank) {
      fail("{} has rank {}, not {}", node.text, rank, node.operands.size());
    }
    return found->second;
  }

  /// Whether `dim` is not negative, by itself or by one of the facts.
  bool is_proved(const Dim& dim) const {
    // A multiple of either side sees through a stride or a division.
    constexpr int64_t kLargestMultiple = 4;
    return is_nonnegative(dim) || std::ranges::any_of(facts_, [&](const Condition& fact) {
             for (int64_t n = 1; n <= kLargestMultiple; ++n) {
               if (is_at_most(fact.slack * n, dim) || is_at_most(fact.slack, dim * n + n - 1)) {
                 return true;
               }
             }
             return false;
           });
  }

  Expr proved_load(const Syntax& node) {
    const Buffer buffer = array(node);
    Dims index;
    for (const Value& value : operands(node)) {
      const Dim& extent = buffer->shape[index.size()];
      const auto* dim = std::get_if<Dim>(&value);
      if (dim == nullptr) {
        expect_integer(value);
        fail("an index from data may be out of bounds; use padded({}[...], 0)", node.text);
      }
      if (!is_proved(*dim) || !is_proved(extent - 1 - *dim)) {
        fail(
            "{} may be out of bounds on axis {} of {}, whose extent is {}; shorten the loop, or "
            "use padded({}[...], 0)",
            to_string(*dim), index.size(), node.text, to_string(extent), node.text);
      }
      index.push_back(*dim);
    }
    return load(buffer, index);
  }

  static void expect_integer(const Value& index) {
    const DataType dtype = common_type({index});
    if (!is_integer(dtype)) fail("an index must be an integer, not {}", name_of(dtype));
  }

  /// Evaluates padded(A[...], fill).
  Expr padded(const Syntax& node) {
    const Syntax& element = node.operands[0];
    if (element.kind != Kind::Load) fail("padded needs an element of an array first");
    const Buffer buffer = array(element);
    Dims index;
    Condition inside;
    std::vector<std::pair<Symbol, Expr>> from_data;
    for (const Value& value : operands(element)) {
      const Dim& extent = buffer->shape[index.size()];
      expect_integer(value);
      if (const auto* dim = std::get_if<Dim>(&value)) {
        inside = inside & in_range(*dim, extent);
        index.push_back(*dim);
      } else {
        const Symbol symbol = Symbol::index(fmt::format("@{}", data_indices_++), extent);
        from_data.emplace_back(symbol, cast(value, DataType::Int64));
        index.emplace_back(symbol);
      }
    }
    expect_tame(inside.slack);
    const Expr fill = typed(evaluate(node.operands[1]), buffer->dtype);

    // A lookup that misses gives zero, so any other fill needs a second one, to tell a hit.
    Expr found = load(buffer, index);
    Expr hit = truth(true);
    for (const auto& [symbol, position] : from_data) {
      found = lookup(symbol, position, found);
      hit = lookup(symbol, position, hit);
    }
    const bool fills_zero =
        fill->as<Literal>() != nullptr && fill->as<Literal>()->value.bits() == 0;
    if (!from_data.empty() && !fills_zero) found = kernel::apply(Select, {hit, found, fill});
    return guard(inside, found, fill);
  }

  Scope& scope_;
  Facts facts_;
  int data_indices_ = 0;
};

}  // namespace

bool is_builtin_value(const std::string& name) {
  return name == "inf" || name == "true" || name == "false";
}

Expr value_of(const Syntax& syntax, Scope& scope) {
  const Value value = Evaluator(scope).evaluate(syntax);
  return cast(value, common_type({value}));
}

Dim extent_of(const Syntax& syntax, Scope& scope) {
  const Value value = Evaluator(scope).evaluate(syntax);
  if (!std::holds_alternative<Dim>(value)) fail("an extent is made of integers and sizes");
  return std::get<Dim>(value);
}

}  // namespace minitvm::kernel::notation
