#include "backend/scalar/code.h"

#include <algorithm>

namespace minitvm::scalar {

using namespace kernel;

namespace {

/// LLVM takes about a second for this much, and more than twice as long for twice as much.
constexpr int64_t kMostWork = 12'000;

int64_t work_of(const ExprNode& node) {
  using enum ScalarOp;
  if (const auto* apply = node.as<Apply>()) {
    constexpr std::array kLong{Exp, Expm1, Log, Log1p, Tanh, Erf, Sin, Cos, Pow, Atan2};
    return contains(kLong, apply->op) ? 24 : 1;
  }
  const auto* access = node.as<Access>();
  const bool is_free = node.as<Literal>() != nullptr || node.as<Index>() != nullptr ||
                       (access != nullptr && access->buffer->role == Role::Local);
  return is_free ? 0 : 1;
}

bool is_literal(const Expr& expr) { return expr->as<Literal>() != nullptr; }

}  // namespace

Buffer Code::local(DataType dtype, const Dims& shape) {
  return locals.emplace_back(
      make_buffer("v" + std::to_string(locals.size()), Role::Local, dtype, shape));
}

Access Code::variable(DataType dtype, bool has_lanes) {
  if (!has_lanes) return {local(dtype, {})};
  const Symbol& lane = lanes.value().lane;
  return {local(dtype, {lane.extent()}), {lane}};
}

Expr Code::hold(const Expr& value, bool has_lanes) {
  if (is_literal(value) || value->as<Index>() != nullptr) return value;
  const Access held = variable(value->dtype, has_lanes);
  store(held, value);
  return read(held);
}

void Code::add(Stmt stmt) {
  for_each_node(exprs_of(stmt), [&](const ExprNode& node) { work += work_of(node); });
  if (work > kMostWork || std::ssize(locals) > 4 * kMostWork) throw Unfit();
  block_->push_back(std::move(stmt));
}

void Code::nest(Stmt stmt, const std::function<void()>& inside) {
  Block* const outer = std::exchange(block_, &stmt.body);
  inside();
  block_ = outer;
  add(std::move(stmt));
}

void Code::only_if(const Expr& condition, const std::function<void()>& inside) {
  // The body runs if the position lies in an axis of one element.
  const Expr position = folded_convert(folded(ScalarOp::Not, {condition}), DataType::Int64);
  nest({DataIndex{new_index(1), position}}, inside);
}

Symbol Code::new_index(const Dim& extent) {
  return Symbol::index("d" + std::to_string(indices_++), extent);
}

Expr folded(ScalarOp op, const Exprs& operands) {
  const auto value = [](const Expr& x) { return x->as<Literal>()->value; };
  if (std::ranges::all_of(operands, is_literal))
    return literal(evaluate(op, map_each(operands, value)));
  const auto is_one = [&](size_t i) {
    return is_literal(operands[i]) && value(operands[i]).to_double() == 1;
  };
  if (op == ScalarOp::Select && is_literal(operands[0])) return operands[is_one(0) ? 1 : 2];
  const bool has_unit =
      op == ScalarOp::Mul || (op == ScalarOp::And && operands[0]->dtype == DataType::Bool);
  if (has_unit && (is_one(0) || is_one(1))) return operands[is_one(0) ? 1 : 0];
  return kernel::apply(op, operands);
}

Expr folded_convert(const Expr& value, DataType dtype) {
  return is_literal(value) ? literal(value->as<Literal>()->value.cast(dtype))
                           : convert(value, dtype);
}

Expr number(const Dim& dim) {
  return dim.as_constant() ? literal(Scalar::from_int(DataType::Int64, dim.constant_term()))
                           : index_value(dim);
}

std::optional<Dim> as_dim(const Expr& expr) {
  if (is_literal(expr)) return expr->as<Literal>()->value.to_int();
  return expr->as<Index>() != nullptr ? std::optional(expr->as<Index>()->dim) : std::nullopt;
}

}  // namespace minitvm::scalar
