#include "onnx/export/writer.h"

#include <algorithm>

#include "graph/ir/infer.h"
#include "support/base/error.h"
#include "support/symbolic/bounds.h"

namespace minitvm::onnx {

DataType carrier(DataType dtype) {
  if (!is_integer(dtype)) return widened(dtype);
  return size_of(dtype) < 4 || dtype == DataType::Int32 ? DataType::Int32 : DataType::Int64;
}

Writer::Writer(const Names& taken, encode::DataFile* data) : data_(data) {
  const auto might_collide = [&](const Name& name) {
    return name.starts_with(prefix_) &&
           name.find_first_not_of("0123456789", prefix_.size()) == Name::npos;
  };
  while (std::ranges::any_of(taken, might_collide)) prefix_ += '_';
}

Name Writer::fresh_name() { return prefix_ + std::to_string(names_made_++); }

Name Writer::add(const std::string& op, const Names& inputs, const encode::Attributes& attributes) {
  encode::Bytes key = encode::node("", op, inputs, {}, attributes);
  for (const Scope& scope : scopes_) {
    if (const auto found = scope.made.find(key); found != scope.made.end()) return found->second;
  }
  Name output = fresh_name();
  add_named(op, inputs, {output}, attributes);
  scopes_.back().made.emplace(std::move(key), output);
  return output;
}

void Writer::add_named(const std::string& op, const Names& inputs, const Names& outputs,
                       const encode::Attributes& attributes) {
  const Name name = fmt::format("{}/{}", source.empty() ? op : source, outputs.at(0));
  scopes_.back().nodes.push_back(encode::node(name, op, inputs, outputs, attributes));
}

Name Writer::cast(const Name& x, DataType to) {
  return add("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

Name Writer::constant(const Tensor& value) {
  return add("Constant", {}, {{"value", encode::TensorBytes{encode::tensor("", value, data_)}}});
}

Name Writer::integers(const Ints& values) {
  return constant(Tensor::of({std::ssize(values)}, values));
}

Name Writer::scalar(Scalar value) {
  return constant(filled({}, value.cast(carrier(value.dtype()))));
}

Name Writer::sizes(const Dims& dims) {
  if (const auto numbers = as_constants(dims)) return integers(*numbers);
  const Names each = map_each(dims, [&](const Dim& dim) { return polynomial(dim); });
  return each.size() == 1 ? each[0] : add("Concat", each, {{"axis", 0}});
}

Name Writer::size(const Dim& dim) {
  if (dim.as_constant()) return scalar(Scalar::from_int(DataType::Int64, dim.constant_term()));
  return add("Squeeze", {polynomial(dim), integers({0})});
}

void Writer::check(const Name& fault, const std::string& message) {
  const Name only = integers({0});
  const std::string outer_source = source;
  source += (source.empty() ? "" : ": ") + message;
  add("Gather", {only, fault});
  source = outer_source;
}

void Writer::check(const ir::Require& requirement) {
  const Dim fault = max(-requirement.condition.slack, 0);
  if (fault != 0) check(sizes({fault}), describe(requirement));
}

encode::GraphBytes Writer::subgraph(const Wires& inputs, const std::function<Wires()>& body) {
  // Protobuf's readers stop at 100 nested messages, and each subgraph takes three.
  constexpr size_t kMaxNesting = 30;
  if (scopes_.size() > kMaxNesting)
    fail("ONNX cannot nest over {} loops and branches", kMaxNesting);
  const auto describe = [](const Wire& x) {
    return encode::value_info(x.name, carrier(x.dtype), x.shape);
  };
  const std::string outer_source = source;
  scopes_.emplace_back();
  encode::Graph parts{.inputs = map_each(inputs, describe)};
  // An output must be computed in the subgraph, and differ from the others.
  for (Wire& result : body()) {
    const Name computed = std::exchange(result.name, fresh_name());
    add_named("Identity", {computed}, {result.name});
    parts.outputs.push_back(describe(result));
  }
  parts.nodes = take_nodes();
  scopes_.pop_back();
  source = outer_source;
  return {encode::graph(fresh_name(), parts)};
}

Name Writer::polynomial(const Dim& dim) {
  const auto extend = [&](Name& whole, const std::string& op, const Name& next) {
    whole = whole.empty() ? next : add(op, {whole, next});
  };
  Name sum;
  for (const Term& term : dim.terms()) {
    Name product;
    for (const AtomPtr& factor : term.factors) extend(product, "Mul", atom(factor));
    if (term.coefficient != 1) extend(product, "Mul", integers({term.coefficient}));
    extend(sum, "Add", product);
  }
  if (sum.empty() || dim.constant_term() != 0) extend(sum, "Add", integers({dim.constant_term()}));
  return sum;
}

Name Writer::atom(const AtomPtr& factor) {
  const Dims& x = factor->operands;
  const auto each = [&] { return map_each(x, [&](const Dim& dim) { return polynomial(dim); }); };
  switch (factor->kind) {
    case Atom::Kind::Symbol: {
      const auto& [name, axis] = symbols.at(symbol_of(factor));
      return axis ? add("Shape", {name}, {{"start", *axis}, {"end", *axis + 1}}) : name;
    }
    case Atom::Kind::Min: return add("Min", each());
    case Atom::Kind::Max: return add("Max", each());
    case Atom::Kind::FloorDiv: {
      // Div truncates, and fails on 0.
      const Dim divisor = max(x[1], 1);
      const Dim lowered =
          is_nonnegative(x[0]) ? x[0] : x[0] + max(min(x[0], 0), -1) * (divisor - 1);
      return add("Div", {polynomial(lowered), polynomial(divisor)});
    }
  }
  internal_error("unknown kind of atom");
}

}  // namespace minitvm::onnx
