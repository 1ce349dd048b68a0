#include "backend/ir/expr.h"

#include <unordered_map>
#include <unordered_set>

#include "backend/ir/instructions.h"
#include "support/base/error.h"

namespace minitvm::kernel {
namespace {

Expr make(ExprNode node) { return std::make_shared<const ExprNode>(std::move(node)); }

}  // namespace

Buffer make_buffer(std::string name, Role role, DataType dtype, Dims shape) {
  return std::make_shared<const BufferInfo>(
      BufferInfo{std::move(name), role, dtype, std::move(shape)});
}

Dim bytes_of(const Buffer& buffer) { return product(buffer->shape) * size_of(buffer->dtype); }

Expr literal(Scalar value) { return make({Literal{value}, value.dtype()}); }
Expr zero(DataType dtype) { return literal(Scalar::from_int(dtype, 0)); }
Expr index_value(Dim dim) { return make({Index{std::move(dim)}, DataType::Int64}); }

Expr load(Buffer buffer, Dims index) {
  ensure(index.size() == buffer->shape.size(), "a load of the wrong rank");
  const DataType dtype = buffer->dtype;
  return make({Access{std::move(buffer), std::move(index)}, dtype});
}

Expr apply(ScalarOp op, Exprs operands) {
  const DataType dtype = result_type(op, map_each(operands, std::mem_fn(&ExprNode::dtype)));
  if (op == ScalarOp::CheckFloat16) return check_overflow({}, operands[0]);
  return make({Apply{op}, dtype, std::move(operands)});
}

Expr convert(Expr value, DataType dtype) {
  return value->dtype == dtype ? value : make({Convert{}, dtype, {std::move(value)}});
}

Expr reinterpret(Expr value, DataType dtype) {
  ensure(size_of(value->dtype) == size_of(dtype), "reinterpreting changes the size");
  return make({Reinterpret{}, dtype, {std::move(value)}});
}

Expr word_of(Exprs elements) {
  const bool is_long = size_of(elements.at(0)->dtype) * std::ssize(elements) == 8;
  return make({Reinterpret{}, is_long ? DataType::UInt64 : DataType::UInt32, std::move(elements)});
}

Expr dot(Dot kind, Exprs words) { return make({kind, kind.instruction->sum, std::move(words)}); }

Expr guard(const Condition& condition, Expr if_true, Expr if_false) {
  ensure(if_true->dtype == if_false->dtype, "the sides of a guard differ in type");
  const Truth truth = decide(condition);
  if (truth != Truth::Unknown) return truth == Truth::Yes ? if_true : if_false;
  const DataType dtype = if_true->dtype;
  return make({Guard{condition}, dtype, {std::move(if_true), std::move(if_false)}});
}

Expr lookup(Symbol symbol, Expr position, Expr body, Expr otherwise) {
  const DataType dtype = body->dtype;
  Exprs operands{std::move(position), std::move(body)};
  if (otherwise) operands.push_back(std::move(otherwise));
  return make({Lookup{std::move(symbol)}, dtype, std::move(operands)});
}

Expr otherwise_of(const Expr& lookup) {
  return lookup->operands.size() > 2 ? lookup->operands[2] : zero(lookup->dtype);
}

Expr check_overflow(OverflowCheck check, Expr value) {
  const DataType dtype = value->dtype;
  return make({std::move(check), dtype, {std::move(value)}});
}

void for_each_node(const Expr& expr, const std::function<void(const ExprNode&)>& visit) {
  for_each_node(Exprs{expr}, visit);
}

void for_each_node(const Exprs& exprs, const std::function<void(const ExprNode&)>& visit) {
  std::unordered_set<Expr> seen;
  const std::function<void(const Expr&)> walk = [&](const Expr& node) {
    if (!seen.insert(node).second) return;
    for (const Expr& operand : node->operands) walk(operand);
    visit(*node);
  };
  for (const Expr& expr : exprs) walk(expr);
}

Expr transform(const Expr& expr, const std::function<Expr(const Expr&)>& rule) {
  return transform(Exprs{expr}, rule)[0];
}

Exprs transform(const Exprs& exprs, const std::function<Expr(const Expr&)>& rule) {
  std::unordered_map<Expr, Expr> done;
  const std::function<Expr(const Expr&)> walk = [&](const Expr& node) {
    if (const auto found = done.find(node); found != done.end()) return found->second;
    Exprs operands = map_each(node->operands, walk);
    if (operands == node->operands) return done[node] = rule(node);
    ExprNode rebuilt{node->kind, node->dtype};
    rebuilt.operands = std::move(operands);
    return done[node] = rule(make(std::move(rebuilt)));
  };
  return map_each(exprs, walk);
}

std::function<Expr(const Expr&)> replacing_loads(std::function<Expr(const Access&)> rule) {
  return [rule = std::move(rule)](const Expr& node) {
    const auto* access = node->as<Access>();
    return access != nullptr ? rule(*access) : node;
  };
}

std::function<Expr(const Expr&)> substituting(const Substitution& values) {
  return [&](const Expr& node) {
    return std::visit(
        Overloaded{
            [&](const Index& index) { return index_value(substitute(index.dim, values)); },
            [&](const Access& at) { return load(at.buffer, substitute(at.index, values)); },
            [&](const Guard& test) {
              return guard(substitute(test.condition, values), node->operands[0],
                           node->operands[1]);
            },
            [&](const auto&) { return node; },
        },
        node->kind);
  };
}

Expr replace_loads(const Expr& expr, const std::function<Expr(const Access&)>& rule) {
  return transform(expr, replacing_loads(rule));
}

Expr substitute(const Expr& expr, const Substitution& values) {
  return transform(expr, substituting(values));
}

std::vector<Access> loads_of(const Expr& expr) { return loads_of(Exprs{expr}); }

std::vector<Access> loads_of(const Exprs& exprs) {
  std::vector<Access> loads;
  for_each_node(exprs, [&](const ExprNode& node) {
    if (const auto* access = node.as<Access>()) loads.push_back(*access);
  });
  return loads;
}

Dims dims_of(const Expr& expr) {
  Dims dims;
  for_each_node(expr, [&](const ExprNode& node) {
    if (const auto* access = node.as<Access>()) dims.push_back(access->position());
    if (const auto* index = node.as<Index>()) dims.push_back(index->dim);
    if (const auto* test = node.as<Guard>()) dims.push_back(test->condition.slack);
    if (const auto* bound = node.as<Lookup>()) dims.push_back(bound->symbol.extent());
  });
  return dims;
}

bool is_conditional(const Expr& expr) {
  bool found = false;
  for_each_node(expr, [&](const ExprNode& node) {
    found = found || node.as<Guard>() != nullptr || node.as<Lookup>() != nullptr;
  });
  return found;
}

}  // namespace minitvm::kernel
