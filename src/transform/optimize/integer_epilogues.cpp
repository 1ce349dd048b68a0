// After an integer product comes a string of steps with constants: its scale, its bias, a ReLU, the
// next layer's scale and zero point. With a short depth they take longer than the product. This
// pass multiplies the constants out, so that one factor is left for each variable. The first line
// here becomes the second:
//
//   uint8(round(max(sums * a + b, 0) / c) + z)
//   uint8(round(sums * (a / c) + (b / c + z)))
//
// That changes the last bits of floats, so it is done only to values that come from an integer
// product, which round differently from the model as it is written anyway.

#include <cmath>
#include <map>
#include <memory>
#include <set>

#include "graph/nn/array.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/optimize/use_def.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using enum ScalarOp;
using nn::Array;

/// Describes clip(sum of the terms + offset, low, high), perhaps rounded to a whole number.
struct Affine {
  struct Term {
    Array variable;
    std::optional<Array> factor = {};
  };

  std::vector<Term> terms;
  std::optional<Array> offset = {};
  double low = -kInfinity;
  double high = kInfinity;
  bool is_rounded = false;

  bool is_clipped() const { return low > -kInfinity || high < kInfinity; }

  void multiply(const Array& by) {
    for (Term& term : terms) term.factor = term.factor ? *term.factor * by : by;
    if (offset) offset = *offset * by;
  }
  void add(const Array& more) { offset = offset ? *offset + more : more; }

  Array emit() const {
    std::optional<Array> sum = offset;
    for (const auto& [x, factor] : terms) {
      // A fused multiply-add would give other bits on a processor that has none.
      const Array term = factor ? x * *factor : x;
      sum = sum ? term + *sum : term;
    }
    Array result = sum.value();
    if (low > -kInfinity) result = maximum(result, low);
    if (high < kInfinity) result = minimum(result, high);
    return is_rounded ? round(result) : result;
  }
};

class EpilogueFolder {
 public:
  EpilogueFolder(const Module& module, const Function& function) : use_def_(module, function) {}

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    if (node.results.size() != 1 || !node.regions.empty()) return rewriter.copy(node, op, operands);
    b_ = &rewriter.builder();
    const Value result = node.results[0];
    const DataType dtype = rewriter.from().type(result).dtype;
    const auto is_narrow = [&](Value x) { return size_of(rewriter.from().type(x).dtype) <= 2; };
    const bool is_derived =
        (is_integer_product(node) && is_narrow(node.operands[1])) ||
        (node.is<Map, Cast>() &&
         std::ranges::any_of(node.operands, [&](Value x) { return derived_.contains(x); }));
    if (is_derived) derived_.insert(result);

    if (node.is<Map>() && dtype == DataType::Float32) {
      if (const auto form = after(node, operands)) {
        forms_.emplace(result, *form);
        if (is_derived) return {form->emit().value()};
      }
    } else if (is_derived && node.op == Op(Cast{DataType::UInt8})) {
      // The cast saturates, which may do the work of a ReLU or a clip.
      Affine form = form_of(node, operands, 0);
      if (form.is_rounded && form.low < 0.5) form.low = -kInfinity;
      if (form.is_rounded && form.high > UINT8_MAX - 0.5) form.high = kInfinity;
      return b_->emit(op, {form.emit().value()});
    }
    return rewriter.copy(node, op, operands);
  }

 private:
  /// A value that has other readers is computed anyway, and so counts as a variable.
  Affine form_of(const Node& node, const Values& operands, size_t i) const {
    const auto found = forms_.find(node.operands[i]);
    const bool is_own = found != forms_.end() && use_def_.uses(node.operands[i]) == 1;
    return is_own ? found->second : Affine{{{Array(*b_, operands[i])}}};
  }

  std::optional<Array> constant(Value value) const {
    if (const Node* spread = defined_by<Broadcast>(*b_, value)) value = spread->operands[0];
    return constant_of(*b_, value) != nullptr ? std::optional(Array(*b_, value)) : std::nullopt;
  }

  std::optional<Affine> after(const Node& node, const Values& operands) const {
    const ScalarOp op = node.as<Map>()->op;
    if (constant(operands[0])) return std::nullopt;
    Affine x = form_of(node, operands, 0);
    if (op == Round) {
      x.is_rounded = true;
      return x;
    }
    if (operands.size() != 2) return std::nullopt;
    const std::optional<Array> by = constant(operands[1]);
    if (!by) return op == Add ? sum_of(x, form_of(node, operands, 1), operands) : std::nullopt;

    const double number = splat_of(*b_, operands[1]).value_or(NAN);
    const bool is_shift = op == Add || op == Sub;
    // A tie rounds to even, so only an even number may be added before the rounding.
    const bool commutes =
        is_shift ? std::isfinite(number) && (!x.is_rounded || std::fmod(number, 2) == 0)
                 : !x.is_rounded && (op == Min || op == Max || is_moderate(number));
    if ((x.is_rounded || x.is_clipped()) && !commutes) x = {{{Array(*b_, operands[0])}}};
    if (is_shift) {
      x.add(op == Add ? *by : -*by);
      for (double* end : {&x.low, &x.high}) {
        if (std::isfinite(*end)) *end += op == Add ? number : -number;
      }
    } else if (op == Mul || (op == Div && is_moderate(number))) {
      x.multiply(op == Mul ? *by : 1 / *by);
      for (double* end : {&x.low, &x.high}) {
        if (std::isfinite(*end)) *end *= op == Mul ? number : 1 / number;
      }
    } else if ((op == Max || op == Min) && number >= x.low && number <= x.high) {
      (op == Max ? x.low : x.high) = number;
    } else {
      return std::nullopt;
    }
    return x;
  }

  /// Whether the number is positive, and its reciprocal is far from overflowing.
  static bool is_moderate(double number) { return number > 1e-15 && number < 1e15; }

  std::optional<Affine> sum_of(Affine x, Affine y, const Values& operands) const {
    constexpr size_t kMostTerms = 3;
    if (x.is_rounded || x.is_clipped()) x = {{{Array(*b_, operands[0])}}};
    if (y.is_rounded || y.is_clipped()) y = {{{Array(*b_, operands[1])}}};
    append(x.terms, y.terms);
    if (y.offset) x.add(*y.offset);
    return x.terms.size() <= kMostTerms ? std::optional(x) : std::nullopt;
  }

  UseDef use_def_;
  Builder* b_ = nullptr;
  /// The old values that come from an integer product by elementwise operations.
  std::set<Value> derived_;
  /// The forms of old values, in terms of new ones.
  std::map<Value, Affine> forms_;
};

}  // namespace

bool is_integer_product(const Node& node) {
  const auto* contract = node.as<Contract>();
  const auto* conv = node.as<Conv>();
  return (contract != nullptr && contract->accumulator == DataType::Int32) ||
         (conv != nullptr && conv->accumulator == DataType::Int32);
}

Module fold_integer_epilogues(const Module& module) {
  return rewrite_each(module, [&](const Function& function) {
    return std::bind_front(&EpilogueFolder::rewrite,
                           std::make_shared<EpilogueFolder>(module, function));
  });
}

}  // namespace minitvm::optimize
