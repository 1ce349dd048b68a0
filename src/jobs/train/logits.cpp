#include "jobs/train/logits.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "graph/ir/markers.h"

namespace minitvm::training {
namespace {

using enum ScalarOp;

class HeadMatcher : public Dataflow {
 public:
  using Dataflow::Dataflow;

  std::optional<Logits> softmax_or_its_log(ir::Value y) const {
    if (const auto found = softmax(y)) return found;
    return log_softmax(y);
  }

  std::optional<Logits> sigmoid(ir::Value y) const {
    const Affine whole = affine(unguarded(y));
    if (const ir::Values x = operands(whole.x, Tanh); !x.empty() && whole.is(0.5, 0.5))
      return Logits{x[0], 2};
    if (const ir::Node* node = tagged(whole.x, "sigmoid")) {
      if (whole.is(1, 0)) return Logits{node->operands[0]};
      if (whole.is(-1, 1)) return Logits{node->operands[0], -1};
    }
    const auto ratio = whole.is(1, 0) ? quotient(whole.x) : std::nullopt;
    if (!ratio) return std::nullopt;
    const Affine below = affine(ratio->denominator);
    const ir::Values x = operands(below.x, Exp);
    if (x.empty() || !below.is(1, 1)) return std::nullopt;
    if (!ratio->numerator) return Logits{x[0], -1};
    return are_same(*ratio->numerator, below.x) ? std::optional(Logits{x[0]}) : std::nullopt;
  }

 private:
  /// The most that an epsilon moves a probability.
  static constexpr double kSlack = 1.001e-4;

  /// The value x * factor + offset.
  struct Affine {
    ir::Value x;
    double factor = 1;
    double offset = 0;

    bool is(double its_factor, double its_offset) const {
      return std::abs(factor - its_factor) < 2 * kSlack && std::abs(offset - its_offset) < kSlack;
    }
  };

  /// A quotient, whose numerator is absent if it is 1.
  struct Quotient {
    std::optional<ir::Value> numerator;
    ir::Value denominator;
  };

  const ir::Node* tagged(ir::Value y, std::string_view tag) const {
    const ir::Node* node = definition(y);
    return node != nullptr && is_tagged(*node, tag) ? node : nullptr;
  }

  /// If y is this commutative operation on a value and a constant, in either order, returns the
  /// two.
  std::optional<std::pair<ir::Value, double>> with_number(ir::Value y, ScalarOp op) const {
    const ir::Values x = operands(y, op);
    for (size_t i = 0; i < x.size(); ++i) {
      if (const auto constant = number(x[i])) return std::pair(x[1 - i], *constant);
    }
    return std::nullopt;
  }

  Affine affine(ir::Value y) const {
    const auto of = [&](ir::Value x, double factor, double offset) {
      const Affine inner = affine(x);
      return Affine{inner.x, inner.factor * factor, (inner.offset * factor) + offset};
    };
    if (const auto sum = with_number(y, Add)) return of(sum->first, 1, sum->second);
    if (const auto product = with_number(y, Mul)) return of(product->first, product->second, 0);
    if (const ir::Values x = operands(y, Sub); !x.empty()) {
      if (const auto minuend = number(x[0])) return of(x[1], -1, *minuend);
    }
    if (const ir::Values x = operands(y, Div); !x.empty()) {
      if (const auto divisor = number(x[1])) return of(x[0], 1 / *divisor, 0);
    }
    return {y};
  }

  /// Leaves out the epsilons and clips that keep a probability or a sum away from 0 and 1.
  ir::Value unguarded(ir::Value y) const {
    if (const auto low = with_number(y, Max); low && std::abs(low->second) < kSlack)
      return unguarded(low->first);
    if (const auto high = with_number(y, Min); high && std::abs(high->second - 1) < kSlack)
      return unguarded(high->first);
    const Affine near = affine(y);
    return near.x != y && near.is(1, 0) ? unguarded(near.x) : y;
  }

  std::optional<ir::Value> inverted(ir::Value y) const {
    if (const ir::Values x = operands(y, Div); !x.empty() && number(x[0]) == 1) return x[1];
    if (const ir::Values x = operands(y, Pow); !x.empty() && number(x[1]) == -1) return x[0];
    return std::nullopt;
  }

  std::optional<Quotient> quotient(ir::Value y) const {
    if (const auto below = inverted(y)) return Quotient{std::nullopt, *below};
    if (const ir::Values x = operands(y, Div); !x.empty()) return Quotient{x[0], x[1]};
    const ir::Values factors = operands(y, Mul);
    for (size_t i = 0; i < factors.size(); ++i) {
      if (const auto below = inverted(factors[i])) return Quotient{factors[1 - i], *below};
    }
    return std::nullopt;
  }

  /// A formula that names exp(x - max(x)) twice is often exported with it computed twice.
  bool are_same(ir::Value a, ir::Value b, int depth = 4) const {
    if (origin(a) == origin(b) || (number(a) && number(a) == number(b))) return true;
    const ir::Node* left = definition(a);
    const ir::Node* right = definition(b);
    return depth > 0 && left != nullptr && right != nullptr && left->is<ir::Map, ir::Reduce>() &&
           left->op == right->op &&
           std::ranges::equal(left->operands, right->operands,
                              [&](ir::Value x, ir::Value y) { return are_same(x, y, depth - 1); });
  }

  const ir::Node* sum_giving(ir::Value y) const {
    const ir::Node* node = definition(unguarded(y));
    return node != nullptr && node->is<ir::Reduce>() && node->as<ir::Reduce>()->combiner == Add
               ? node
               : nullptr;
  }

  /// Describes x as logits whose classes lie along the axes that `node` reduces or normalizes.
  Logits along_axes_of(const ir::Node& node, ir::Value x) const {
    const Ints& axes = node.is<ir::Reduce>()
                           ? node.as<ir::Reduce>()->axes
                           : std::get<Ints>(node.as<ir::Composite>()->settings.at("axes"));
    const bool tells = axes.size() == 1 && type(node.operands[0]).shape == type(x).shape;
    return {.value = x, .axis = tells ? std::optional(axes[0]) : std::nullopt};
  }

  std::optional<Logits> softmax(ir::Value guarded) const {
    const ir::Value y = unguarded(guarded);
    if (const ir::Node* node = tagged(y, "softmax")) return along_axes_of(*node, node->operands[0]);
    if (const ir::Values x = operands(y, Exp); !x.empty()) return log_softmax(x[0]);
    const auto ratio = quotient(y);
    const ir::Node* sum = ratio && ratio->numerator ? sum_giving(ratio->denominator) : nullptr;
    if (sum == nullptr || !are_same(ratio->numerator.value(), sum->operands[0]))
      return std::nullopt;
    if (const ir::Values x = operands(sum->operands[0], Exp); !x.empty())
      return along_axes_of(*sum, x[0]);
    // Whatever is divided by its own sum is a softmax of its logarithm, such as a masked exp.
    Logits logits = along_axes_of(*sum, sum->operands[0]);
    logits.is_exponential = true;
    return logits;
  }

  /// The node that sums, if y is log(sum(exp(x))), perhaps with the maximum added back.
  const ir::Node* log_sum_exp(ir::Value y) const {
    for (const ir::Value term : joined({y}, operands(y, Add))) {
      if (const ir::Node* node = tagged(term, "log_sum_exp")) return node;
      const ir::Values x = operands(term, Log);
      const ir::Node* sum = x.empty() ? nullptr : sum_giving(x[0]);
      if (sum != nullptr && !operands(sum->operands[0], Exp).empty()) return sum;
    }
    return nullptr;
  }

  std::optional<Logits> log_softmax(ir::Value y) const {
    if (const ir::Node* node = tagged(y, "log_softmax"))
      return along_axes_of(*node, node->operands[0]);
    if (const ir::Values x = operands(y, Log); !x.empty()) return softmax(x[0]);
    // Subtracting the same number from every class does not change a softmax.
    const ir::Values x = operands(y, Sub);
    const ir::Node* sum = x.empty() ? nullptr : log_sum_exp(x[1]);
    if (sum == nullptr || type(sum->operands[0]).shape != type(x[0]).shape) return std::nullopt;
    return along_axes_of(*sum, x[0]);
  }
};

bool only_rearranges(const ir::Node& node) {
  if (!node.is<ir::Composite>())
    return node.is<ir::Reshape, ir::Transpose, ir::Cast, ir::Require>();
  return node.operands.size() == 1 && std::ranges::all_of(node.regions[0].nodes, only_rearranges);
}

/// The position in a reshape's or a transpose's result of an axis of its operand, if that is known.
std::optional<int64_t> axis_after(const ir::Function& entry, const ir::Node& node,
                                  std::optional<int64_t> axis) {
  if (node.is<ir::Composite>()) {
    for (const ir::Node& inner : node.regions[0].nodes) axis = axis_after(entry, inner, axis);
  } else if (const auto* transpose = node.as<ir::Transpose>(); transpose != nullptr && axis) {
    axis = index_of(transpose->order, *axis);
  } else if (node.is<ir::Reshape>() &&
             entry.type(node.operands[0]).shape != entry.type(node.results[0]).shape) {
    axis.reset();
  }
  return axis;
}

FinalActivation find_head(const ir::Module& module, const Ints& variables,
                          std::optional<Logits> (HeadMatcher::*match)(ir::Value) const) {
  const ir::Function& entry = module.entry();
  ir::Value value = entry.body.results[0];
  const ir::Node* last = nullptr;
  std::vector<const ir::Node*> moves;
  for (auto node = entry.body.nodes.rbegin(); last == nullptr; ++node) {
    if (node == entry.body.nodes.rend()) return {};
    if (!contains(node->results, value)) continue;
    if (only_rearranges(*node)) {
      moves.insert(moves.begin(), &*node);
      value = node->operands[0];
    } else {
      last = &*node;
    }
  }
  const HeadMatcher matcher(module, variables);
  std::optional<Logits> logits = (matcher.*match)(value);
  const auto outer = logits ? matcher.outermost(logits->value) : std::nullopt;
  const Dims& shape = entry.type(value).shape;
  if (!logits || !outer || last->results.size() != 1 ||
      product(entry.type(*outer).shape) != product(shape))
    return {};
  if (entry.type(std::exchange(logits->value, *outer)).shape != shape) logits->axis.reset();
  for (const ir::Node* move : moves) logits->axis = axis_after(entry, *move, logits->axis);
  return {last, *logits};
}

}  // namespace

nn::Array Logits::from(const nn::Array& x) const {
  if (is_exponential) return log(maximum(widen(x), FLT_MIN));
  return factor == 1 ? x : x * factor;
}

FinalActivation final_softmax(const ir::Module& module, const Ints& variables) {
  return find_head(module, variables, &HeadMatcher::softmax_or_its_log);
}

FinalActivation final_sigmoid(const ir::Module& module, const Ints& variables) {
  return find_head(module, variables, &HeadMatcher::sigmoid);
}

}  // namespace minitvm::training
