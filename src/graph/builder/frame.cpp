#include "graph/builder/frame.h"

#include "support/base/error.h"

namespace minitvm {
namespace {

const ValueType& tensor_type(const Value& value) {
  const ValueType& type = value.type();
  if (type.kind == ValueType::Kind::Tensor) return type;
  fail("the value is a {}, not a tensor", type.kind == ValueType::Kind::Pack ? "pack" : "tuple");
}

}  // namespace

Value::Value(std::shared_ptr<const State> state) : state_(std::move(state)) {}

const ValueType& Value::type() const { return state_of(*this).type; }
DataType Value::dtype() const { return tensor_type(*this).dtype; }
const std::vector<Extent>& Value::shape() const { return tensor_type(*this).shape; }

namespace builder {

bool SizeNames::knows(const Extent& extent) const {
  const auto* name = std::get_if<std::string>(&extent);
  return name == nullptr || dims_.contains(*name);
}

Dim SizeNames::find(const Extent& extent) const {
  const auto* name = std::get_if<std::string>(&extent);
  if (name == nullptr) return std::get<int64_t>(extent);
  const auto found = dims_.find(*name);
  if (found == dims_.end()) fail("there is no size named '{}' here", *name);
  return found->second;
}

ir::Type SizeNames::declare(const ValueType& type) {
  if (type.kind == ValueType::Kind::Pack) return ir::Type::pack();
  if (type.kind == ValueType::Kind::Tuple) return ir::Type::tuple(declare(type.elements));
  const auto dim = [&](const Extent& extent) {
    if (!knows(extent)) {
      const auto& name = std::get<std::string>(extent);
      if (name.empty()) fail("the name of a size is empty");
      const Symbol symbol(name);
      dims_.emplace(name, symbol);
      names_.emplace(symbol, name);
    }
    return find(extent);
  };
  return ir::Type::tensor(type.dtype, map_each(type.shape, dim));
}

ir::Types SizeNames::declare(const std::vector<ValueType>& types) {
  return map_each(types, [&](const ValueType& type) { return declare(type); });
}

ValueType SizeNames::publish(const ir::Type& type) {
  if (type.kind == ir::Type::Kind::Pack) return ValueType::pack();
  if (type.kind == ir::Type::Kind::Tuple) {
    return ValueType::tuple(map_each(type.elements, [&](const auto& t) { return publish(t); }));
  }
  const auto extent = [&](const Dim& dim) -> Extent {
    if (dim.as_constant()) return dim.constant_term();
    // A size may have been named "2*n" before that formula arose.
    std::string text = to_string(dim, [&](const Symbol& symbol) { return name_of(symbol); });
    while (dims_.try_emplace(text, dim).first->second != dim) text = "(" + text + ")";
    return text;
  };
  return ValueType::tensor(type.dtype, map_each(type.shape, extent));
}

/// Symbols that no user named often have the same name, so a number is added to tell them apart.
std::string SizeNames::name_of(const Symbol& symbol) {
  return names_.try_emplace(symbol, fmt::format("{}'{}", symbol.name(), names_.size()))
      .first->second;
}

Value Frame::wrap(ir::Value value) {
  if (filter) value = filter(builder, value);
  using State = StateOf<Value>;
  return handle_to<Value>(std::make_shared<const State>(
      State{shared_from_this(), value, sizes.publish(builder.type(value))}));
}

Values Frame::wrap(const ir::Values& values) {
  return map_each(values, [&](ir::Value value) { return wrap(value); });
}

ir::Value Frame::unwrap(const Value& value) const {
  if (state_of(value).frame.get() != this) fail("a value belongs to another builder or function");
  if (!is_active) fail("a value is used outside the builder or function that made it");
  builder.definition(state_of(value).value);  // throws if its region has ended
  return state_of(value).value;
}

ir::Values Frame::unwrap(const Values& values) const {
  return map_each(values, [&](const Value& value) { return unwrap(value); });
}

}  // namespace builder
}  // namespace minitvm
