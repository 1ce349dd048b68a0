#include "backend/scalar/tensors.h"

#include <algorithm>

namespace minitvm::scalar {

using kernel::Buffer;
using kernel::Expr;
using kernel::Exprs;

namespace {

constexpr int64_t kMostElements = 1024;

template <class T>
std::vector<T> without(std::vector<T> items, std::optional<size_t> place) {
  if (place) items.erase(items.begin() + static_cast<ptrdiff_t>(*place));
  return items;
}

}  // namespace

Definitions definitions_in(const ir::Function& function) {
  Definitions definitions(function.types.size());
  for_each_node(function.body, [&](const ir::Node& node) {
    for (const ir::Value result : node.results) definitions[id(result)] = &node;
  });
  return definitions;
}

bool is_indexing(const ir::Node& node) {
  using namespace ir;
  return node.is<Constant, Iota, DimValue, Reshape, Transpose, Broadcast, Slice>();
}

std::optional<size_t> Tensors::lane_axis(const Dims& shape) const {
  const size_t axis = code_.lanes ? index_of(shape, code_.lanes->index.extent()) : shape.size();
  return axis < shape.size() ? std::optional(axis) : std::nullopt;
}

std::vector<Dims> Tensors::indices(const Dims& shape, bool with_lanes) const {
  const auto lanes = with_lanes ? lane_axis(shape) : std::nullopt;
  std::vector<Dims> all{{}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto extent = axis == lanes ? 1 : shape[axis].as_constant();
    if (!extent || *extent * std::ssize(all) > kMostElements) throw Unfit();
    std::vector<Dims> longer;
    for (const Dims& index : all) {
      for (int64_t i = 0; i < *extent; ++i)
        longer.push_back(joined(index, {axis == lanes ? Dim(code_.lanes.value().index) : Dim(i)}));
    }
    all = std::move(longer);
  }
  return all;
}

Expr Tensors::element(ir::Value value, const Dims& index) {
  if (const auto found = formulas_.find(value); found != formulas_.end())
    return found->second(index);
  if (!type(value).is_tensor()) throw Unfit();
  for (const Dim& extent : shape(value)) collect_symbols(extent, sizes);
  const ir::Node* node = definitions_[id(value)];
  // A constant is read from memory if the position is not known yet.
  if (node != nullptr && is_indexing(*node) && (!node->is<ir::Constant>() || as_constants(index))) {
    collect_symbols(node->op, sizes);
    return through(*node, index);
  }
  if (!contains(inputs, value)) {
    input_buffers.push_back(make_buffer("in" + std::to_string(inputs.size()), kernel::Role::Input,
                                        type(value).dtype, shape(value)));
    inputs.push_back(value);
  }
  return load(input_buffers[index_of(inputs, value)], index);
}

Exprs Tensors::elements(ir::Value value) {
  return map_each(indices(shape(value)), [&](const Dims& index) { return element(value, index); });
}

Expr Tensors::element_at(ir::Value value, const Exprs& positions) {
  Dims index;
  std::vector<std::pair<Symbol, Expr>> unknown;
  for (const Expr& position : positions) {
    const Dim& extent = shape(value)[index.size()];
    const std::optional<Dim> known = as_dim(position);
    const Truth is_inside = known ? decide(in_range(*known, extent)) : Truth::Unknown;
    if (is_inside == Truth::No || extent == 0) return kernel::zero(type(value).dtype);
    if (known && is_inside == Truth::Yes) {
      index.push_back(*known);
    } else {
      index.emplace_back(unknown.emplace_back(code_.new_index(extent), position).first);
    }
  }
  Expr found = element(value, index);
  for (const auto& [symbol, position] : unknown) found = lookup(symbol, position, found);
  return found;
}

Expr Tensors::through(const ir::Node& node, const Dims& index) {
  if (const auto* op = node.as<ir::Constant>()) {
    const Dim place = flatten(index, shape(node.results[0]));
    return kernel::literal(minitvm::element(op->value, place.constant_term()));
  }
  if (const auto* op = node.as<ir::DimValue>()) return number(op->dim);
  if (node.is<ir::Iota>()) return number(index[0]);
  const ir::Value x = node.operands[0];
  if (const auto* op = node.as<ir::Reshape>())
    return element(x, reshaped(index, op->shape, shape(x)));
  if (const auto* op = node.as<ir::Transpose>())
    return element(x, pick(index, inverse_permutation(op->order)));
  Dims source = part(index, index.size() - shape(x).size());
  for (size_t i = 0; i < source.size(); ++i) {
    if (const auto* op = node.as<ir::Slice>()) {
      source[i] = op->starts[i] + source[i] * op->steps[i];
    } else if (shape(x)[i] != shape(node.results[0]).rbegin()[std::ssize(source) - 1 - i]) {
      source[i] *= max(min(shape(x)[i], 2) - 1, 0);  // the extent is 1, or may turn out to be
    }
  }
  return element(x, source);
}

/// Where the lanes stay an axis of their own, the other coordinates stay constants.
Dims Tensors::reshaped(const Dims& index, const Dims& from, const Dims& to) const {
  const auto old_axis = lane_axis(from);
  const auto new_axis = lane_axis(to);
  if (!old_axis || !new_axis ||
      product(part(from, 0, *old_axis)) != product(part(to, 0, *new_axis)))
    return unflatten(flatten(index, from), to);
  Dims moved =
      unflatten(flatten(without(index, old_axis), without(from, old_axis)), without(to, new_axis));
  moved.insert(moved.begin() + static_cast<ptrdiff_t>(*new_axis), index[*old_axis]);
  return moved;
}

void Tensors::define(ir::Value value, const Formula& formula) {
  set_elements(value, map_each(indices(shape(value)), [&](const Dims& index) {
                 return code_.hold(formula(index), has_lanes(value));
               }));
}

void Tensors::set_elements(ir::Value value, Exprs elements) {
  set_formula(value, [this, value, table = std::move(elements)](const Dims& index) {
    return from_table(value, table, index);
  });
}

void Tensors::set_formula(ir::Value value, Formula formula) {
  if (!type(value).is_tensor()) throw Unfit();
  for (const Dim& extent : shape(value)) collect_symbols(extent, sizes);
  formulas_.insert_or_assign(value, std::move(formula));
}

void Tensors::set_memory(ir::Value value, const Buffer& buffer, bool is_mutable) {
  set_formula(value, [this, buffer](const Dims& index) { return load(buffer, index); });
  mutable_.insert_or_assign(value, is_mutable ? buffer : nullptr);
}

Buffer Tensors::mutable_memory(ir::Value value) const {
  const auto found = mutable_.find(value);
  return found != mutable_.end() ? found->second : nullptr;
}

Expr Tensors::from_table(ir::Value value, const Exprs& table, const Dims& index) const {
  Expr chosen;
  for_each_candidate(shape(value), map_each(index, number), [&](size_t i, const Expr& is_it) {
    chosen = chosen ? folded(ScalarOp::Select, {is_it, table[i], chosen}) : table[i];
  });
  return chosen ? chosen : kernel::zero(type(value).dtype);
}

void Tensors::for_each_candidate(const Dims& shape, const Exprs& positions,
                                 const std::function<void(size_t, const Expr&)>& visit) const {
  const auto lanes = lane_axis(shape);
  if (lanes && as_dim(positions[*lanes]) != Dim(code_.lanes.value().index)) throw Unfit();
  const std::function<void(size_t, size_t, const Expr&)> descend = [&](size_t axis, size_t place,
                                                                       const Expr& is_it) {
    if (axis == shape.size()) return visit(place, is_it);
    if (axis == lanes) return descend(axis + 1, place, is_it);
    const int64_t extent = shape[axis].constant_term();
    if (const auto* known = positions[axis]->as<kernel::Literal>()) {
      const int64_t i = known->value.to_int();
      if (i >= 0 && i < extent) descend(axis + 1, (place * extent) + i, is_it);
      return;
    }
    for (int64_t i = 0; i < extent; ++i) {
      const Expr matches = folded(ScalarOp::Equal, {positions[axis], number(i)});
      descend(axis + 1, (place * extent) + i, folded(ScalarOp::And, {is_it, matches}));
    }
  };
  descend(0, 0, kernel::literal(Scalar::from_int(DataType::Bool, 1)));
}

bool Tensors::mentions_lanes(const Dims& index) const {
  return code_.lanes && std::ranges::any_of(index, [&](const Dim& coordinate) {
           return mentions(coordinate, code_.lanes->index);
         });
}

Expr Tensors::load(const Buffer& buffer, const Dims& index) const {
  const Expr value = kernel::load(buffer, index);
  return mentions_lanes(index)
             ? guard(code_.lanes.value().is_inside, value, kernel::zero(buffer->dtype))
             : value;
}

void Tensors::write(const Buffer& buffer, const Dims& index, const Expr& value) {
  const auto store = [&] { code_.store({buffer, index}, value); };
  if (!code_.lanes) return store();
  code_.nest({kernel::When{mentions_lanes(index) ? code_.lanes->is_inside : code_.lanes->is_first}},
             store);
}

}  // namespace minitvm::scalar
