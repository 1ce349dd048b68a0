// Peephole rules, one `rule` for each kind of operation, and common-subexpression elimination. A
// rule builds its replacement with `make`, which applies the rules again. Requirements are nodes of
// their own, so a rule can drop a node without losing its checks.

#include <algorithm>
#include <memory>

#include "graph/ir/debugging.h"
#include "graph/ir/infer.h"
#include "support/base/float16.h"
#include "support/base/hash.h"
#include "support/symbolic/length.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using Simpler = std::optional<Value>;

bool all_are(const auto& items, int64_t value) {
  return std::ranges::all_of(items, [&](const auto& item) { return item == value; });
}

class Simplifier {
 public:
  explicit Simplifier(const Printing& prints) : prints_(prints) {}

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    b_ = &rewriter.builder();
    if (node.is<If>()) {
      if (const auto flag = scalar_of(operands[0])) {
        return rewriter.splice(node.regions[flag->bits() != 0 ? 0 : 1], {});
      }
    } else if (node.is<Read>()) {
      if (const auto dim = dim_of(operands[0]); dim && !is_long(*dim)) {
        const Interval range = node.binds[0].range();
        rewriter.define(node.binds[0], min(max(*dim, range.low), range.high));
        return {};
      }
    } else if (node.is<Unpack>()) {
      if (const Node* pack = defined_by<Pack>(*b_, operands[0])) {
        const Types declared = rewriter.from().types_of(node.results);
        const Types given = b_->types(pack->operands);
        if (same_structure(declared, given)) {
          for (const auto& [symbol, dim] : match(node.binds, declared, given)) {
            rewriter.define(symbol, dim);
          }
          b_->require(equal_extents(extents_of(given), extents_of(rewriter.translate(node.results)),
                                    "the pack's fields have the extents {}, not {}"));
          return pack->operands;
        }
      }
    }
    const bool is_plain = node.results.size() == 1 && node.regions.empty() && node.binds.empty();
    return is_plain && !prints_(node) ? Values{make(op, operands)}
                                      : rewriter.copy(node, op, operands);
  }

 private:
  Value make(const Op& op, const Values& operands = {}) {
    if (const Simpler simpler =
            std::visit([&](const auto& kind) { return rule(kind, operands); }, op)) {
      return *simpler;
    }
    if (const Simpler size = as_size(op, operands)) return *size;
    uint64_t key = hash(op);
    for (const Value operand : operands) key = hash_combine(key, id(operand));
    for (auto [entry, end] = made_.equal_range(key); entry != end; ++entry) {
      if (!b_->in_scope(entry->second)) continue;
      const Node& earlier = *b_->definition(entry->second);
      if (earlier.operands == operands && earlier.op == op) return entry->second;
    }
    return made_.emplace(key, b_->apply(op, operands))->second;
  }

  /// Arithmetic on sizes gives a size, as when a model counts the ones of a mask that is all ones.
  Simpler as_size(const Op& op, const Values& x) {
    const std::optional<Dim> size = size_after(op, x);
    if (!size || size->as_constant() || is_long(*size)) return {};
    const Value value = make(DimValue{*size});
    const auto* reduce = std::get_if<Reduce>(&op);
    const Dims& shape = b_->shape(x[0]);
    return make(
        Broadcast{reduce != nullptr ? pick(shape, complement(reduce->axes, shape.size())) : shape},
        {value});
  }

  /// The size that each element of an int64 result equals.
  std::optional<Dim> size_after(const Op& op, const Values& x) const {
    const bool may_be = std::holds_alternative<Map>(op) || std::holds_alternative<Reduce>(op) ||
                        op == Op(Cast{DataType::Int64});
    const auto sizes = may_be ? map_each(x, [&](Value each) { return size_in(each); })
                              : std::vector<std::optional<Dim>>(1);
    if (contains(sizes, std::nullopt)) return {};
    const Dim& first = sizes[0].value();
    if (std::holds_alternative<Cast>(op)) return first;
    if (b_->dtype(x[0]) != DataType::Int64) return {};
    if (const auto* reduce = std::get_if<Reduce>(&op)) {
      Dim count = product(pick(b_->shape(x[0]), reduce->axes));
      if (reduce->accumulator != DataType::Int64) return {};
      if (reduce->combiner == ScalarOp::Add && first == 1) return count;
      const bool picks = reduce->combiner == ScalarOp::Min || reduce->combiner == ScalarOp::Max;
      return picks && count.range().low >= 1 ? std::optional(first) : std::nullopt;
    }
    switch (std::get<Map>(op).op) {
      case ScalarOp::Add: return first + sizes[1].value();
      case ScalarOp::Sub: return first - sizes[1].value();
      case ScalarOp::Min: return min(first, sizes[1].value());
      case ScalarOp::Max: return max(first, sizes[1].value());
      default: return {};
    }
  }

  /// The size that each element equals, if it is small enough for int32.
  std::optional<Dim> size_in(Value value) const {
    const auto is_index = [&](Value each) {
      return b_->dtype(each) == DataType::Int64 || b_->dtype(each) == DataType::Int32;
    };
    for (const Node* node = b_->definition(value);
         node != nullptr && node->is<Broadcast, Reshape, Cast>() && is_index(value);
         node = b_->definition(value)) {
      value = node->operands[0];
    }
    const std::optional<Dim> size = is_index(value) ? dim_of(value) : std::nullopt;
    return size && size->range().low >= INT32_MIN && size->range().high <= INT32_MAX ? size
                                                                                     : std::nullopt;
  }

  static Simpler rule(const auto& /*op*/, const Values& /*operands*/) { return {}; }

  Simpler rule(const DimValue& op, const Values& /*operands*/) {
    if (!op.dim.as_constant()) return {};
    return make(Constant{filled({}, Scalar::from_int(DataType::Int64, op.dim.constant_term()))});
  }

  Simpler rule(const Map& op, const Values& x) {
    const auto scalars = map_each(x, [&](Value operand) { return scalar_of(operand); });
    // A check that fails has to stay, so that it can report.
    if (op.op == ScalarOp::CheckFloat16 && scalars[0] &&
        overflows_float16(scalars[0]->to_double())) {
      return {};
    }
    if (std::ranges::all_of(scalars, [](const auto& scalar) { return scalar.has_value(); })) {
      return full(evaluate(op.op, map_each(scalars, [](const auto& s) { return s.value(); })),
                  x[0]);
    }
    const auto is_one = [&](size_t i) { return scalars[i] && scalars[i]->to_double() == 1; };
    if ((op.op == ScalarOp::Mul || op.op == ScalarOp::Div) && is_one(1)) return x[0];
    if (op.op == ScalarOp::Mul && is_one(0)) return x[1];
    if (op.op == ScalarOp::Select && scalars[0]) return x[is_one(0) ? 1 : 2];
    // A constant on the right is the form that later passes and instruction selection look for.
    const bool commutes = op.op == ScalarOp::Add || op.op == ScalarOp::Mul;
    if (commutes && is_constant(x[0]) && !is_constant(x[1])) return make(op, {x[1], x[0]});
    return {};
  }

  Simpler rule(const Cast& op, const Values& x) {
    if (b_->dtype(x[0]) == op.to) return x[0];
    if (const auto scalar = scalar_of(x[0])) return full(scalar->cast(op.to), x[0]);
    return {};
  }

  Simpler rule(const Reshape& op, const Values& x) {
    if (b_->shape(x[0]) == op.shape) return x[0];
    if (const Node* inner = defined_by<Reshape>(*b_, x[0])) return make(op, inner->operands);
    const Tensor* constant = constant_of(*b_, x[0]);
    const auto shape = as_constants(op.shape);
    if (constant != nullptr && shape && product(op.shape) == constant->size()) {
      return make(Constant{constant->reshaped(*shape)});
    }
    if (const auto scalar = scalar_of(x[0])) return full(*scalar, op.shape);
    return {};
  }

  Simpler rule(const Transpose& op, const Values& x) {
    const Dims shape = pick(b_->shape(x[0]), op.order);
    Ints moving = op.order;
    std::erase_if(moving, [&](int64_t axis) { return b_->shape(x[0])[axis] == 1; });
    if (const Node* inner = defined_by<Transpose>(*b_, x[0])) {
      return make(Transpose{pick(inner->as<Transpose>()->order, op.order)}, inner->operands);
    }
    if (std::ranges::is_sorted(op.order)) return x[0];
    if (const Node* inner = defined_by<Broadcast>(*b_, x[0])) {
      const Dims& small = b_->shape(inner->operands[0]);
      const Value ranked =
          make(Reshape{joined(Dims(shape.size() - small.size(), 1), small)}, inner->operands);
      return make(Broadcast{shape}, {make(op, {ranked})});
    }
    if (std::ranges::is_sorted(moving)) return make(Reshape{shape}, x);
    return {};
  }

  Simpler rule(const Broadcast& op, const Values& x) {
    if (b_->shape(x[0]) == op.shape) return x[0];
    if (const Node* inner = defined_by<Broadcast>(*b_, x[0])) return make(op, inner->operands);
    return {};
  }

  Simpler rule(const Slice& op, const Values& x) {
    if (op.sizes == b_->shape(x[0]) && all_are(op.starts, 0) && all_are(op.steps, 1)) return x[0];
    if (const auto scalar = scalar_of(x[0])) return full(*scalar, op.sizes);
    if (const Node* update = defined_by<UpdateSlice>(*b_, x[0])) {
      const Value block = update->operands[1];
      if (op.starts == update->as<UpdateSlice>()->starts && op.sizes == b_->shape(block) &&
          all_are(op.steps, 1))
        return block;
    }
    const Node* inner = defined_by<Slice>(*b_, x[0]);
    // With sizes that are unknown, the joined slice would need a check of its own.
    if (inner == nullptr ||
        !as_constants(joined(joined(op.starts, op.sizes), b_->shape(inner->operands[0]))))
      return {};
    Slice joint = *inner->as<Slice>();
    for (size_t i = 0; i < op.sizes.size(); ++i) {
      joint.starts[i] += op.starts[i] * joint.steps[i];
      joint.steps[i] *= op.steps[i];
    }
    joint.sizes = op.sizes;
    return make(joint, inner->operands);
  }

  Simpler rule(const UpdateSlice& op, const Values& x) {
    const Node* earlier = defined_by<UpdateSlice>(*b_, x[0]);
    const bool overwrites = earlier != nullptr && earlier->op == Op(op) &&
                            b_->shape(earlier->operands[1]) == b_->shape(x[1]);
    return overwrites ? Simpler(make(op, {earlier->operands[0], x[1]})) : std::nullopt;
  }

  /// A product with nothing to sum over is elementwise, and so can be fused.
  Simpler rule(const Contract& op, const Values& x) {
    if (op.depth != 0 || b_->dtype(x[0]) != op.accumulator || b_->dtype(x[1]) != op.accumulator)
      return {};
    const Dims left = b_->shape(x[0]);
    const Dims columns = part(b_->shape(x[1]), op.batch);
    const auto spread = [&](Value factor, const Dims& shape) {
      return make(Broadcast{joined(left, columns)}, {make(Reshape{shape}, {factor})});
    };
    const Value rows = spread(x[0], joined(left, Dims(columns.size(), 1)));
    const Dims lead = joined(part(left, 0, op.batch), Dims(left.size() - op.batch, 1));
    return make(Map{ScalarOp::Mul}, {rows, spread(x[1], joined(lead, columns))});
  }

  static Simpler rule(const Pad& op, const Values& x) {
    if (all_are(op.low, 0) && all_are(op.high, 0) && all_are(op.dilations, 1)) return x[0];
    return {};
  }

  static Simpler rule(const Concat& /*op*/, const Values& x) {
    return x.size() == 1 ? Simpler(x[0]) : std::nullopt;
  }

  Simpler rule(const Element& op, const Values& x) {
    const Node* tuple = defined_by<Tuple>(*b_, x[0]);
    return tuple != nullptr ? Simpler(tuple->operands[op.index]) : std::nullopt;
  }

  Simpler rule(const IsNull& /*op*/, const Values& x) {
    const Node* pack = defined_by<Pack>(*b_, x[0]);
    if (pack == nullptr) return {};
    return full(Scalar::from_int(DataType::Bool, pack->operands.empty() ? 1 : 0), Dims{});
  }

  Value full(Scalar value, const Dims& shape) {
    return make(Broadcast{shape}, {make(Constant{filled({}, value)})});
  }
  Value full(Scalar value, Value like) { return full(value, b_->shape(like)); }

  Value unbroadcast(Value value) const {
    const Node* node = defined_by<Broadcast>(*b_, value);
    return node != nullptr ? node->operands[0] : value;
  }

  bool is_constant(Value value) const { return constant_of(*b_, unbroadcast(value)) != nullptr; }

  /// Returns the constant that every element equals, if there is one.
  std::optional<Scalar> scalar_of(Value value) const {
    const Tensor* constant = constant_of(*b_, unbroadcast(value));
    if (constant == nullptr || constant->size() != 1) return std::nullopt;
    return element(*constant, 0);
  }

  std::optional<Dim> dim_of(Value scalar) const {
    if (const Node* node = defined_by<DimValue>(*b_, scalar)) return node->as<DimValue>()->dim;
    if (const auto constant = scalar_of(scalar)) return constant->to_int();
    return std::nullopt;
  }

  const Printing& prints_;
  Builder* b_ = nullptr;
  std::unordered_multimap<uint64_t, Value> made_;
};

}  // namespace

Module simplify(const Module& module) {
  const Printing prints(module);
  return rewrite_each(module, [&](const Function&) {
    return std::bind_front(&Simplifier::rewrite, std::make_shared<Simplifier>(prints));
  });
}

}  // namespace minitvm::optimize
