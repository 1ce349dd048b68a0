#include "onnx/import/known.h"

#include <algorithm>
#include <map>

#include "graph/nn/movement.h"
#include "support/base/error.h"
#include "support/symbolic/bounds.h"
#include "support/symbolic/length.h"

namespace minitvm::onnx {
namespace {

using Elements = std::vector<Known>;

constexpr int64_t kMaxElements = 256;
/// A symbolic element takes nodes of its own to materialize.
constexpr size_t kMaxSymbolic = 2 * ir::kMaxRank;

template <class Kind>
size_t count_of(const Elements& elements) {
  return std::ranges::count_if(elements,
                               [](const Known& x) { return std::holds_alternative<Kind>(x); });
}

Known from_dim(const Dim& dim) {
  if (const auto number = dim.as_constant()) return Scalar::from_int(DataType::Int64, *number);
  return is_long(dim) ? Known() : dim;
}

Known from_condition(const Condition& condition) {
  const Truth truth = decide(condition);
  if (truth == Truth::Unknown) return {};
  return Scalar::from_int(DataType::Bool, truth == Truth::Yes ? 1 : 0);
}

Dim truncated_quotient(const Dim& a, const Dim& b) {
  return floordiv(max(a, 0), b) - floordiv(max(-a, 0), b);
}

Known apply_to_dims(ScalarOp op, const Dim& a, const Dim& b) {
  // Dividing by a size that turns out to be 0 is undefined in ONNX too.
  const bool divides = b != 0 && is_nonnegative(b);
  switch (op) {
    case ScalarOp::Neg: return from_dim(-a);
    case ScalarOp::Abs: return from_dim(max(a, -a));
    case ScalarOp::Add: return from_dim(a + b);
    case ScalarOp::Sub: return from_dim(a - b);
    case ScalarOp::Mul: return from_dim(a * b);
    case ScalarOp::Div: return divides ? from_dim(truncated_quotient(a, b)) : Known();
    case ScalarOp::Rem: return divides ? from_dim(a - b * truncated_quotient(a, b)) : Known();
    case ScalarOp::Min: return from_dim(min(a, b));
    case ScalarOp::Max: return from_dim(max(a, b));
    case ScalarOp::Equal: return from_condition(equal(a, b));
    case ScalarOp::Less: return from_condition(at_most(a, b - 1));
    case ScalarOp::LessEqual: return from_condition(at_most(a, b));
    default: return {};
  }
}

Known apply_op(ScalarOp op, const Elements& operands) {
  if (count_of<Scalar>(operands) == operands.size()) {
    return evaluate(op, map_each(operands, [](const Known& x) { return std::get<Scalar>(x); }));
  }
  const auto a = to_dim(operands.front());
  const auto b = to_dim(operands.back());
  if (op == ScalarOp::Select) return a ? operands[*a == 0 ? 2 : 1] : Known();
  if (op == ScalarOp::And && (a == 0 || b == 0)) return operands[a == 0 ? 0 : 1];
  try {
    return a && b ? apply_to_dims(op, *a, *b) : Known();
  } catch (const Error&) {
    return {};  // a Dim overflowed, where the tensor's element wraps
  }
}

Known convert(const Known& x, DataType dtype) {
  if (const auto* number = std::get_if<Scalar>(&x)) return number->cast(dtype);
  return dtype == DataType::Int64 ? x : Known();
}

struct KnownTensor {
  Dims shape;
  Elements elements;

  const Known& at(const Dims& place) const {
    return elements.at(flatten(place, shape).constant_term());
  }
};

std::optional<int64_t> followed_size(const ir::Type& type) {
  const auto shape = as_constants(type.shape);
  if (!type.is_tensor() || !shape) return std::nullopt;
  int64_t size = 1;
  for (const int64_t extent : *shape) {
    if (extent > kMaxElements || (size *= extent) > kMaxElements) return std::nullopt;
  }
  return size;
}

/// Computes one element of an operation's result, from operands that are all small.
class ElementRule {
 public:
  ElementRule(const std::vector<KnownTensor>& operands, const Dims& shape, int64_t position)
      : operands_(operands), position_(position), place_(unflatten(position, shape)) {}

  Known operator()(const auto& /*other*/) const { return {}; }
  Known operator()(const ir::Constant& op) const { return element(op.value, position_); }
  Known operator()(const ir::Iota& /*op*/) const { return from_dim(position_); }
  Known operator()(const ir::DimValue& op) const { return from_dim(op.dim); }
  Known operator()(const ir::Cast& op) const { return convert(x().elements[position_], op.to); }
  Known operator()(const ir::Reshape& /*op*/) const { return x().elements[position_]; }

  Known operator()(const ir::Map& op) const {
    const auto here = [&](const KnownTensor& operand) { return operand.elements[position_]; };
    return apply_op(op.op, map_each(operands_, here));
  }

  Known operator()(const ir::Transpose& op) const {
    return x().at(pick(place_, inverse_permutation(op.order)));
  }

  Known operator()(const ir::Broadcast& /*op*/) const {
    Dims from = part(place_, place_.size() - x().shape.size());
    for (size_t i = 0; i < from.size(); ++i) from[i] = min(from[i], x().shape[i] - 1);
    return x().at(from);
  }

  Known operator()(const ir::Slice& op) const {
    if (!as_constants(op.starts)) return {};
    Dims from = op.starts;
    for (size_t i = 0; i < from.size(); ++i) from[i] += place_[i] * op.steps[i];
    return x().at(from);
  }

  Known operator()(const ir::Concat& op) const {
    Dims from = place_;
    for (const KnownTensor& operand : operands_) {
      if (always(in_range(from[op.axis], operand.shape[op.axis]))) return operand.at(from);
      from[op.axis] += -operand.shape[op.axis];
    }
    internal_error("an element is in no part of a concatenation");
  }

  Known operator()(const ir::Gather& /*op*/) const {
    const size_t index_rank = operands_[1].shape.size();
    Dims from;
    for (size_t i = 1; i < operands_.size(); ++i) {
      const auto index = to_dim(operands_[i].at(part(place_, 0, index_rank)));
      if (!index || !index->as_constant() || !is_nonnegative(*index) ||
          is_at_most(x().shape[i - 1], *index)) {
        return {};
      }
      from.push_back(*index);
    }
    return x().at(joined(from, part(place_, index_rank)));
  }

  Known operator()(const ir::Reduce& op) const {
    const Ints kept = complement(op.axes, x().shape.size());
    Known total = identity_of(op.combiner, op.accumulator).value();
    for (int64_t i = 0; i < std::ssize(x().elements); ++i) {
      if (pick(unflatten(i, x().shape), kept) != place_) continue;
      total = apply_op(op.combiner, {total, convert(x().elements[i], op.accumulator)});
    }
    return total;
  }

 private:
  const KnownTensor& x() const { return operands_[0]; }

  const std::vector<KnownTensor>& operands_;
  int64_t position_;
  Dims place_;
};

Contents contents_after(const ir::Builder& builder, const ir::Node& node,
                        std::map<ir::Value, Contents>& contents) {
  const ir::Type& type = builder.type(node.results[0]);
  const auto size = followed_size(type);
  if (!size) return std::nullopt;
  std::vector<KnownTensor> operands;
  bool is_all_unknown = !node.operands.empty();
  for (const ir::Value operand : node.operands) {
    const auto operand_size = followed_size(builder.type(operand));
    if (!operand_size) return std::nullopt;
    operands.push_back(
        {builder.shape(operand), contents[operand].value_or(Elements(*operand_size))});
    is_all_unknown = is_all_unknown && !contents[operand];
  }
  if (is_all_unknown) return std::nullopt;
  Elements elements = map_each(sequence(0, *size), [&](int64_t position) {
    return std::visit(ElementRule(operands, type.shape, position), node.op);
  });
  if (*size > 0 && count_of<std::monostate>(elements) == elements.size()) return std::nullopt;
  return elements;
}

}  // namespace

Contents contents_of(const Tensor& tensor) {
  if (tensor.size() > kMaxElements) return std::nullopt;
  return map_each(sequence(0, tensor.size()), [&](int64_t i) { return Known(element(tensor, i)); });
}

std::optional<Dim> to_dim(const Known& element) {
  if (const auto* dim = std::get_if<Dim>(&element)) return *dim;
  const auto* number = std::get_if<Scalar>(&element);
  if (number == nullptr || is_float(number->dtype())) return std::nullopt;
  return number->to_int();
}

bool is_complete(const Contents& contents) {
  return contents && count_of<std::monostate>(*contents) == 0 &&
         (count_of<Dim>(*contents) == 0 || contents->size() <= kMaxSymbolic);
}

nn::Array materialize(ir::Builder& builder, const ir::Type& type, const Contents& contents) {
  ensure(is_complete(contents), "materializing a tensor that is not known");
  if (count_of<Dim>(*contents) > 0) {
    const Dims dims = map_each(*contents, [](const Known& x) { return to_dim(x).value(); });
    return type.rank() == 0 ? nn::scalar(builder, dims[0])
                            : nn::reshape(nn::vector_of(builder, dims), type.shape);
  }
  Tensor tensor(type.dtype, as_constants(type.shape).value());
  for (int64_t i = 0; i < tensor.size(); ++i)
    set_element(tensor, i, std::get<Scalar>((*contents)[i]));
  return nn::constant(builder, tensor);
}

std::vector<Contents> propagate(const ir::Builder& builder, const ir::Region& region,
                                const std::vector<Contents>& params) {
  std::map<ir::Value, Contents> contents;
  for (size_t i = 0; i < params.size(); ++i) contents[region.params[i]] = params[i];
  for (const ir::Node& node : region.nodes) {
    if (node.results.size() != 1) continue;
    contents[node.results[0]] = contents_after(builder, node, contents);
  }
  return map_each(region.results, [&](ir::Value result) { return contents[result]; });
}

}  // namespace minitvm::onnx
