// Attention and the norms reach the compiler in many spellings: as operators of ONNX, as the
// primitives that an exporter has broken those into, or traced. Once simplified they all look
// alike, so this pass finds them there, and gives each the composite that lowering knows.

#include <memory>

#include <cfloat>
#include "graph/ir/markers.h"
#include "graph/nn/activation.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/quantize.h"
#include "graph/nn/reduction.h"
#include "transform/optimize/grouped_queries.h"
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
  /// The type in which the product takes its weights.
  DataType weights = DataType::Float32;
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
    if (op == nullptr) return std::nullopt;
    const bool is_rounded = function_.type(node.operands[0]).dtype == DataType::BFloat16;
    const Value exact = is_rounded ? before<Cast>(node.operands[0]) : node.operands[0];
    const Type& weights = function_.type(exact);
    if (weights.dtype != op->accumulator || use_def_.uses(node.operands[0]) != 1 ||
        use_def_.uses(exact) != 1) {
      return std::nullopt;
    }
    return softmax_for(node, exact, function_.type(node.operands[0]).dtype);
  }

  /// Matches what the quantizer makes of such a product, and gives the product too:
  ///
  ///   bytes = dequantize(quantize(p / max(rowmax(p) * (1 / 255), tiny)))
  ///   contract(bytes, values) / max(rowsum(bytes), 1)
  std::optional<std::pair<const Node*, Softmax>> softmax_product_in_bytes(const Node& node) const {
    const Values ratio = node.op == Op(Map{Div}) ? node.operands : Values();
    const Node* product = ratio.empty() ? nullptr : use_def_.producer(ratio[0]);
    if (product == nullptr || !product->is<Contract>()) return std::nullopt;
    const Value bytes = product->operands[0];
    const Values total = operands_of(unspread(ratio[1]), Max);
    const Values scaled = operands_of(before_rounding_to_bytes(bytes), Div);
    const Values bounded = scaled.empty() ? Values() : operands_of(unspread(scaled[1]), Max);
    const Values step = bounded.empty() ? Values() : operands_of(bounded[0], Mul);
    if (total.empty() || step.empty() || !is_number(total[1], 1) ||
        !reduces_rows(total[0], Add, bytes) || !is_number(bounded[1], FLT_MIN) ||
        !is_number(step[1], 1.0F / UINT8_MAX) || !reduces_rows(step[0], Max, scaled[0])) {
      return std::nullopt;
    }
    std::optional<Softmax> found = softmax_for(*product, scaled[0], DataType::UInt8);
    if (!found) return std::nullopt;
    found->zeros = ZeroRows::AllUndefined;  // quantizing makes 0 of NaN
    return std::pair(product, *found);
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

  /// Matches the softmax that a product takes as its left operand, once it is rounded to `type`.
  std::optional<Softmax> softmax_for(const Node& product, Value weights, DataType type) const {
    const auto& op = *product.as<Contract>();
    if (op.depth != 1 || !is_wide_float(op.accumulator) ||
        std::ssize(shape(weights)) < op.batch + 2 ||
        std::ssize(shape(product.operands[1])) != op.batch + 2 ||
        use_def_.tensor(product.operands[1]) != nullptr) {
      return std::nullopt;
    }
    const Values x = operands_of(weights, Select);
    std::optional<Softmax> found = x.empty() ? softmax(weights) : zeroed_softmax(x);
    if (found) found->weights = type;
    return found;
  }

  /// Gives x if the value is x rounded to a whole number from 0 to 255, and otherwise the value.
  Value before_rounding_to_bytes(Value value) const {
    Value x = value;
    for (const std::string_view tag : {nn::kDequantize, nn::kQuantize}) {
      const Node* node = use_def_.producer(x);
      if (node == nullptr || !is_tagged(*node, tag) || !is_number(node->operands[1], 1) ||
          !is_number(node->operands[2], 0) ||
          function_.type(node->operands[2]).dtype != DataType::UInt8) {
        return value;
      }
      x = node->operands[0];
    }
    return x;
  }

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
                       {"weights", static_cast<int64_t>(kind.weights)}}};
  return nn::composite(tag, {scores, values}, [&](const nn::Arrays& x) {
    Array weights = nn::softmax(x[0], {-1});
    if (zeros == ZeroRows::AllUndefined) weights = where(is_nan(weights), 0, weights);
    if (zeros == ZeroRows::AllHidden) {
      weights = where(equal(reduce(Max, x[0], {-1}, nn::Keep::Axes), -kInfinity), 0, weights);
    }
    return nn::emit(op, {is_float(kind.weights) ? cast(weights, kind.weights) : weights, x[1]});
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
      const auto& product = std::get<Contract>(op);
      const nn::Arrays plain{now(found->scores), {b, operands[1]}};
      const auto grouped = product.batch == 2 ? in_query_groups(plain[0], plain[1]) : std::nullopt;
      const nn::Arrays& x = grouped ? *grouped : plain;
      return {reshape(softmax_product(product, x[0], x[1], *found),
                      rewriter.translate(node.results)[0].shape)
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

Module round_softmax_to_bytes(const Module& module) {
  const Module simple = remove_dead_code(simplify(module));
  return rewrite_each(simple, [&](const Function& function) {
    return [matcher = std::make_shared<Matcher>(simple, function)](
               Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
      const auto found = matcher->softmax_product_in_bytes(node);
      if (!found) return rewriter.copy(node, op, operands);
      const auto& [product, softmax] = *found;
      rewriter.builder().source = product->source;
      const nn::Arrays x = nn::arrays_of(rewriter.builder(),
                                         rewriter.lookup({softmax.scores, product->operands[1]}));
      return Values{softmax_product(*product->as<Contract>(), x[0], x[1], softmax).value()};
    };
  });
}

Module use_online_reductions(const Module& module) {
  return rewrite_each(module, [&](const Function& function) {
    return std::bind_front(&OnlineRewriter::rewrite,
                           std::make_shared<OnlineRewriter>(module, function));
  });
}

}  // namespace minitvm::optimize
