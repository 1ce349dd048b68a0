#include "backend/scalar/operations.h"

#include <algorithm>

namespace minitvm::scalar {

using kernel::Expr;
using kernel::Exprs;

namespace {

int64_t constant(const Dim& dim) {
  if (!dim.as_constant()) throw Unfit();
  return dim.constant_term();
}

std::optional<ScalarOp> combiner_of(const ir::Node& update) {
  return update.is<ir::Scatter>() ? update.as<ir::Scatter>()->combiner : std::nullopt;
}

}  // namespace

void Operations::compute(const ir::Node& node) {
  if (node.results.size() != 1 || !node.regions.empty()) throw Unfit();
  const bool is_dynamic = mentions_read_size(node.op);
  if (is_dynamic && !node.is<ir::DimValue, ir::Slice, ir::UpdateSlice>()) throw Unfit();
  collect_symbols(node.op, t_.sizes);
  // A view is read only when it is needed, unless its source may have changed by then.
  const auto may_change = [&](ir::Value x) { return t_.mutable_memory(x) != nullptr; };
  if (is_indexing(node) && !is_dynamic && std::ranges::none_of(node.operands, may_change)) return;
  if (node.is<ir::Scatter, ir::UpdateSlice>()) return update_copy(node);
  const ir::Value result = node.results[0];
  t_.set_elements(result, map_each(t_.indices(t_.shape(result)), [&](const Dims& index) {
                    const Expr value = element(node, index);
                    const bool is_held = value->as<kernel::Access>() != nullptr &&
                                         std::ranges::none_of(node.operands, may_change);
                    return is_held ? value : code_.hold(value, t_.has_lanes(result));
                  }));
}

Expr Operations::element(const ir::Node& node, const Dims& index) {
  const ir::Values& x = node.operands;
  const auto here = [&](ir::Value value) { return t_.element(value, index); };
  const Overloaded rules{
      [&](const ir::DimValue& op) { return evaluate(op.dim); },
      [&](const ir::Map& op) { return apply(op.op, map_each(x, here)); },
      [&](const ir::Cast& op) { return folded_convert(here(x[0]), op.to); },
      [&](const ir::Slice& op) {
        return t_.element_at(x[0], map_each(sequence(0, index.size()), [&](int64_t i) {
                               return evaluate(op.starts[i] + index[i] * op.steps[i]);
                             }));
      },
      [&](const ir::Pad& op) { return padded(op, node, index); },
      [&](const ir::Concat& op) { return concatenated(op.axis, x, index); },
      [&](const ir::Gather&) {
        const size_t rank = t_.shape(x[1]).size();
        const Exprs positions = map_each(
            part(x, 1), [&](ir::Value each) { return t_.element(each, part(index, 0, rank)); });
        return t_.element_at(x[0], joined(positions, map_each(part(index, rank), number)));
      },
      [&](const ir::Reduce& op) { return reduced(op, x[0], index); },
      [&](const ir::CumSum& op) {
        Dims at = index;
        Expr sum;
        for (int64_t i = 0; i <= constant(index[op.axis]); ++i) {
          at[op.axis] = i;
          sum = sum ? apply(ScalarOp::Add, {sum, t_.element(x[0], at)}) : t_.element(x[0], at);
        }
        return sum;
      },
      [&](const ir::Contract& op) { return contracted(op, x, index); },
      [&](const auto&) { return is_indexing(node) ? t_.through(node, index) : throw Unfit(); },
  };
  return std::visit(rules, node.op);
}

Expr Operations::apply(ScalarOp op, const Exprs& operands) const {
  if (op == ScalarOp::CheckFloat16) throw Unfit();
  if (const auto zero = padding_.find(operands[0]->dtype);
      op == ScalarOp::Add && zero != padding_.end() && contains(operands, zero->second)) {
    return operands[operands[0] == zero->second ? 1 : 0];
  }
  return folded(op, operands);
}

Expr Operations::padded(const ir::Pad& op, const ir::Node& node, Dims index) {
  const Dims& shape = t_.shape(node.operands[0]);
  for (size_t i = 0; i < index.size(); ++i) {
    if (op.low[i] == 0 && op.high[i] == 0 && op.dilations[i] == 1) continue;
    const int64_t place = constant(index[i] - op.low[i]);
    index[i] = place / op.dilations[i];
    if (place >= 0 && place % op.dilations[i] == 0 && constant(index[i] - shape[i]) < 0) continue;
    const Expr fill = t_.element(node.operands[1], {});
    const auto* known = fill->as<kernel::Literal>();
    return known != nullptr && known->value.bits() == 0
               ? padding_.try_emplace(fill->dtype, fill).first->second
               : fill;
  }
  return t_.element(node.operands[0], index);
}

Expr Operations::concatenated(int64_t axis, const ir::Values& parts, Dims index) {
  auto next = parts.begin();
  for (; constant(index[axis]) >= constant(t_.shape(*next)[axis]); ++next)
    index[axis] += -t_.shape(*next)[axis];
  return t_.element(*next, index);
}

Expr Operations::reduced(const ir::Reduce& op, ir::Value x, const Dims& index) {
  const Ints order = inverse_permutation(joined(complement(op.axes, t_.shape(x).size()), op.axes));
  const Exprs terms = map_each(t_.indices(pick(t_.shape(x), op.axes), false), [&](const Dims& k) {
    return folded_convert(t_.element(x, pick(joined(index, k), order)), op.accumulator);
  });
  return combined(op.combiner, op.accumulator, terms);
}

/// Combines the terms in pairs, which rounds less and waits less than one long chain.
Expr Operations::combined(ScalarOp op, DataType dtype, const Exprs& terms) const {
  if (terms.size() < 2)
    return terms.empty() ? kernel::literal(identity_of(op, dtype).value()) : terms[0];
  const size_t half = terms.size() / 2;
  const Expr front = combined(op, dtype, part(terms, 0, half));
  return apply(op, {front, combined(op, dtype, part(terms, half))});
}

Expr Operations::contracted(const ir::Contract& op, const ir::Values& factors, const Dims& index) {
  const size_t rows_end = t_.shape(factors[0]).size() - op.depth;
  Expr sum;
  for (const Dims& k : t_.indices(part(t_.shape(factors[0]), rows_end), false)) {
    const Dims left = joined(part(index, 0, rows_end), k);
    const Dims right = joined(joined(part(index, 0, op.batch), k), part(index, rows_end));
    const Exprs pair{folded_convert(t_.element(factors[0], left), op.accumulator),
                     folded_convert(t_.element(factors[1], right), op.accumulator)};
    if (sum && is_float(op.accumulator)) {
      sum = folded(ScalarOp::MulAdd, joined(pair, {sum}));
    } else {
      const Expr product = folded(ScalarOp::Mul, pair);
      sum = sum ? folded(ScalarOp::Add, {sum, product}) : product;
    }
  }
  return sum ? sum : kernel::zero(op.accumulator);
}

void Operations::for_each_update(const ir::Node& node, const Update& update) {
  const ir::Value updates = node.operands[1];
  if (t_.has_lanes(updates) != t_.has_lanes(node.operands[0])) throw Unfit();
  for (const Dims& index : t_.indices(t_.shape(updates))) {
    Exprs positions;
    if (const auto* op = node.as<ir::UpdateSlice>()) {
      for (size_t i = 0; i < index.size(); ++i)
        positions.push_back(evaluate(op->starts[i] + index[i]));
    } else {
      const size_t rank = t_.shape(node.operands[2]).size();
      for (const ir::Value each : part(node.operands, 2))
        positions.push_back(t_.element(each, part(index, 0, rank)));
      append(positions, map_each(part(index, rank), number));
    }
    update(positions, t_.element(updates, index));
  }
}

void Operations::update_copy(const ir::Node& node) {
  const ir::Value result = node.results[0];
  const bool has_lanes = t_.has_lanes(result);
  Exprs table = t_.elements(node.operands[0]);
  if (t_.mutable_memory(node.operands[0]) != nullptr) {
    for (Expr& old : table) old = code_.hold(old, has_lanes);
  }
  const std::optional<ScalarOp> combiner = combiner_of(node);
  for_each_update(node, [&](const Exprs& positions, const Expr& value) {
    t_.for_each_candidate(t_.shape(result), positions, [&](size_t i, const Expr& is_it) {
      const Expr changed = combiner ? apply(*combiner, {table[i], value}) : value;
      table[i] = code_.hold(folded(ScalarOp::Select, {is_it, changed, table[i]}), has_lanes);
    });
  });
  t_.set_elements(result, std::move(table));
}

void Operations::update_in_place(const ir::Node& node) {
  collect_symbols(node.op, t_.sizes);
  const kernel::Buffer buffer = t_.mutable_memory(node.operands[0]);
  for_each_update(node, [&](const Exprs& positions, const Expr& value) {
    const std::function<void(const Dims&)> store_inside = [&](const Dims& index) {
      if (index.size() == positions.size())
        return code_.add({kernel::Store{{buffer, index}, value, combiner_of(node)}});
      const Symbol next = code_.new_index(buffer->shape[index.size()]);
      code_.nest({kernel::DataIndex{next, positions[index.size()]}},
                 [&] { store_inside(joined(index, {Dim(next)})); });
    };
    store_inside({});
  });
  t_.set_memory(node.results[0], buffer, true);
}

bool Operations::mentions_read_size(const ir::Op& op) const {
  SymbolSet symbols;
  if (!read_sizes.empty()) collect_symbols(op, symbols);
  return std::ranges::any_of(symbols, [&](const Symbol& s) { return read_sizes.contains(s); });
}

Expr Operations::evaluate(const Dim& dim) const {
  using enum ScalarOp;
  if (!mentions_read_size(ir::DimValue{dim})) return number(dim);
  const auto of_atom = [&](const AtomPtr& atom) {
    if (!mentions_read_size(ir::DimValue{dim_of(atom)})) return number(dim_of(atom));
    if (atom->kind == Atom::Kind::Symbol) return read_sizes.at(symbol_of(atom));
    const Exprs x = map_each(atom->operands, [&](const Dim& each) { return evaluate(each); });
    if (atom->kind != Atom::Kind::FloorDiv)
      return combined(atom->kind == Atom::Kind::Min ? Min : Max, DataType::Int64, x);
    const Expr rounded_up = convert(folded(Less, {folded(Rem, x), number(0)}), DataType::Int64);
    return folded(Sub, {folded(Div, x), rounded_up});
  };
  Exprs terms{number(dim.constant_term())};
  for (const Term& term : dim.terms()) {
    terms.push_back(combined(Mul, DataType::Int64,
                             joined({number(term.coefficient)}, map_each(term.factors, of_atom))));
  }
  return combined(Add, DataType::Int64, terms);
}

}  // namespace minitvm::scalar
