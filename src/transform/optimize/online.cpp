// Attention and the norms reach the compiler in many spellings: as operators of ONNX, as the
// primitives that an exporter has broken those into, or traced. Once simplified they all look
// alike, so this pass finds them there, and gives each the composite that lowering knows.

#include <memory>

#include "graph/ir/markers.h"
#include "graph/nn/activation.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/optimize/use_def.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using enum ScalarOp;
using nn::Array;

/// A row that is no longer than this stays in the first-level cache between two passes.
constexpr int64_t kShortRow = 4096;

struct Softmax {
  Value scores;
  ZeroRows zeros = ZeroRows::None;
  /// Whether the product takes its weights in bfloat16.
  bool is_rounded = false;
};

struct Variance {
  Value x;
  Ints axes;
  Value mean;
};

class Matcher {
 public:
  Matcher(const Module& module, const Function& function)
      : function_(function), use_def_(module, function) {}

  /// Matches a product whose left operand is a softmax along the depth, and is not otherwise used.
  std::optional<Softmax> softmax_product(const Node& node) const {
    const auto* op = node.as<Contract>();
    if (op == nullptr || op->depth != 1) return std::nullopt;
    const bool is_rounded = function_.type(node.operands[0]).dtype == DataType::BFloat16;
    const Value exact = is_rounded ? before<Cast>(node.operands[0]) : node.operands[0];
    const Type& weights = function_.type(exact);
    if (weights.dtype != op->accumulator || !is_wide_float(weights.dtype) ||
        std::ssize(weights.shape) < op->batch + 2 ||
        std::ssize(shape(node.operands[1])) != op->batch + 2 ||
        use_def_.tensor(node.operands[1]) != nullptr || use_def_.uses(node.operands[0]) != 1 ||
        use_def_.uses(exact) != 1) {
      return std::nullopt;
    }
    const Values x = operands_of(exact, Select);
    std::optional<Softmax> found = x.empty() ? softmax(exact) : zeroed_softmax(x);
    if (found) found->is_rounded = is_rounded;
    return found;
  }

  /// Matches the sum of (x - mean(x))^2 over rows that may be long.
  std::optional<Variance> variance(const Node& node) const {
    const auto* op = node.as<Reduce>();
    if (op == nullptr || op->combiner != Add) return std::nullopt;
    const Values square = operands_of(node.operands[0], Mul);
    const Values distance =
        square.empty() || square[0] != square[1] ? Values() : operands_of(square[0], Sub);
    if (distance.empty()) return std::nullopt;
    const Value x = distance[0];
    const Value mean = unspread(distance[1]);
    const Values ratio = operands_of(mean, Div);
    const Dim count = product(pick(shape(x), op->axes));
    if (ratio.empty() || reduced(ratio[0], Add, op->axes) != x || !is_count(ratio[1], count) ||
        function_.type(x).dtype != op->accumulator || !is_wide_float(op->accumulator) ||
        count.range().high <= kShortRow) {
      return std::nullopt;
    }
    return Variance{x, op->axes, mean};
  }

 private:
  static bool is_wide_float(DataType dtype) { return is_float(dtype) && !is_narrow_float(dtype); }
  const Dims& shape(Value value) const { return function_.type(value).shape; }

  /// Gives nothing unless the value is made by this operation.
  Values operands_of(Value value, ScalarOp op) const {
    const Node* node = use_def_.producer(value);
    return node != nullptr && node->op == Op(Map{op}) ? node->operands : Values();
  }

  template <class Kind>
  Value before(Value value) const {
    const Node* node = use_def_.producer(value);
    return node != nullptr && node->is<Kind>() ? node->operands[0] : value;
  }
  Value unspread(Value value) const { return before<Broadcast>(value); }

  bool is_number(Value value, double number) const {
    const Tensor* constant = use_def_.tensor(unspread(value));
    return constant != nullptr && constant->size() == 1 &&
           element(*constant, 0).to_double() == number;
  }

  bool is_count(Value value, const Dim& count) const {
    if (const auto known = count.as_constant()) {
      return is_number(value, Scalar::from_int(function_.type(value).dtype, *known).to_double());
    }
    const Node* size = use_def_.producer(before<Cast>(before<Reshape>(unspread(value))));
    return size != nullptr && size->op == Op(DimValue{count});
  }

  /// If the value is a reduction that keeps its axes, gives what it reduces.
  std::optional<Value> reduced(Value value, ScalarOp combiner, const Ints& axes) const {
    const Node* node = use_def_.producer(before<Reshape>(value));
    const auto* op = node != nullptr ? node->as<Reduce>() : nullptr;
    if (op == nullptr || op->combiner != combiner || op->axes != axes) return std::nullopt;
    Dims kept = shape(node->operands[0]);
    for (const int64_t axis : axes) kept[axis] = 1;
    return kept == shape(value) ? std::optional(node->operands[0]) : std::nullopt;
  }

  bool reduces_rows(Value value, ScalarOp combiner, Value x) const {
    return reduced(value, combiner, {std::ssize(shape(x)) - 1}) == x;
  }

  /// Matches e / sum(e) and e * (1 / sum(e)), where e is exp(x - max(x)).
  std::optional<Softmax> softmax(Value value) const {
    Values ratio = operands_of(value, Div);
    if (const Values scaled = operands_of(value, Mul); !scaled.empty()) {
      const Values inverse = operands_of(unspread(scaled[1]), Div);
      if (!inverse.empty() && is_number(inverse[0], 1)) ratio = {scaled[0], inverse[1]};
    }
    if (ratio.empty() || !reduces_rows(unspread(ratio[1]), Add, ratio[0]) ||
        use_def_.uses(ratio[0]) != 2) {
      return std::nullopt;
    }
    const Values exponent = operands_of(ratio[0], Exp);
    const Values shifted = exponent.empty() ? Values() : operands_of(exponent[0], Sub);
    if (shifted.empty() || !reduces_rows(unspread(shifted[1]), Max, shifted[0]))
      return std::nullopt;
    return Softmax{shifted[0]};
  }

  /// Matches the operands of a select that puts zeros in the place of a softmax's undefined rows.
  std::optional<Softmax> zeroed_softmax(const Values& select) const {
    const Value weights = select[2];
    const std::optional<Softmax> plain = softmax(weights);
    if (!plain || !is_number(select[1], 0)) return std::nullopt;

    // PyTorch writes where(isnan(weights), 0, weights).
    const Values negated = operands_of(select[0], Not);
    if (!negated.empty() && operands_of(negated[0], Equal) == Values{weights, weights} &&
        use_def_.uses(weights) == 3) {
      return Softmax{plain->scores, ZeroRows::AllUndefined};
    }
    // nn::attention finds the rows whose greatest score is minus infinity.
    const Values guarded = operands_of(plain->scores, Select);
    const Values test = operands_of(unspread(select[0]), Equal);
    if (!guarded.empty() && guarded[0] == select[0] && !test.empty() &&
        reduces_rows(test[0], Max, guarded[2]) && is_number(test[1], -kInfinity) &&
        use_def_.uses(weights) == 1) {
      return Softmax{guarded[2], ZeroRows::AllHidden};
    }
    return std::nullopt;
  }

  const Function& function_;
  UseDef use_def_;
};

Array softmax_product(const Contract& op, const Array& scores, const Array& values,
                      const Softmax& kind) {
  const ZeroRows zeros = kind.zeros;
  const Composite tag{std::string(kSoftmaxProduct),
                      {{"batch", op.batch},
                       {"zeros", static_cast<int64_t>(zeros)},
                       {"rounded", static_cast<int64_t>(kind.is_rounded)}}};
  return nn::composite(tag, {scores, values}, [&](const nn::Arrays& x) {
    Array weights = nn::softmax(x[0], {-1});
    if (zeros == ZeroRows::AllUndefined) weights = where(is_nan(weights), 0, weights);
    if (zeros == ZeroRows::AllHidden) {
      weights = where(equal(reduce(Max, x[0], {-1}, nn::Keep::Axes), -kInfinity), 0, weights);
    }
    return nn::emit(op, {kind.is_rounded ? cast(weights, DataType::BFloat16) : weights, x[1]});
  });
}

Array stacked_moments(const Array& x, const Ints& axes) {
  return nn::composite({std::string(kMoments), {{"axes", axes}}}, {x}, [&](const nn::Arrays& own) {
    const Array centre = mean(own[0], axes, nn::Keep::Axes);
    const Array distance = own[0] - centre;
    return nn::stack({squeeze(centre, axes), sum(distance * distance, axes)}, 0);
  });
}

class OnlineRewriter {
 public:
  OnlineRewriter(const Module& module, const Function& function) : matcher_(module, function) {
    for_each_node(function.body, [&](const Node& node) {
      if (const auto found = matcher_.variance(node)) {
        by_mean_.emplace(found->mean, *found);
        mean_of_.emplace(node.results[0], found->mean);
      }
    });
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    Builder& b = rewriter.builder();
    const auto now = [&](Value old) { return Array(b, rewriter.lookup({old})[0]); };
    if (const auto found = matcher_.softmax_product(node)) {
      return {softmax_product(std::get<Contract>(op), now(found->scores), {b, operands[1]}, *found)
                  .value()};
    }
    if (node.results.size() != 1) return rewriter.copy(node, op, operands);
    const Value result = node.results[0];
    if (const auto found = by_mean_.find(result); found != by_mean_.end()) {
      const Array both = stacked_moments(now(found->second.x), found->second.axes);
      made_.insert_or_assign(result, both);
      // The mean of no elements is NaN, and so is 0 / 0.
      const Array count(b, operands[1]);
      return {(reshape(select(both, 0, 0), count.shape()) * (count / count)).value()};
    }
    if (mean_of_.contains(result)) return {select(made_.at(mean_of_.at(result)), 0, 1).value()};
    return rewriter.copy(node, op, operands);
  }

 private:
  Matcher matcher_;
  std::map<Value, Variance> by_mean_;
  /// The mean that goes with each sum of squares, and the new moments that go with each mean.
  std::map<Value, Value> mean_of_;
  std::map<Value, Array> made_;
};

}  // namespace

Module use_online_reductions(const Module& module) {
  return rewrite_each(module, [&](const Function& function) {
    return std::bind_front(&OnlineRewriter::rewrite,
                           std::make_shared<OnlineRewriter>(module, function));
  });
}

}  // namespace minitvm::optimize
