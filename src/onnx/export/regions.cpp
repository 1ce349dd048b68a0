// Walks a function's nodes. Calls are inlined, and both kinds of loop become Loop: unlike ONNX's
// Scan it may run no times, and its carries may change shape.

#include "graph/ir/binding.h"
#include "onnx/export/marked.h"
#include "onnx/export/operations.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using ir::Value;
using ir::Values;

Names names_of(const Wires& wires) { return map_each(wires, std::mem_fn(&Wire::name)); }

[[noreturn]] void refuse(const std::string& reason) {
  fail("{}, which ONNX cannot express; save the text form (.mtvm) or a compiled library instead",
       reason);
}

/// The operations that have one result, and need only their operands.
struct Primitive {
  Writer& w;
  Wires x;
  const ir::Type& result;

  Name operator()(const ir::Constant& op) const {
    return to_carrier(w, w.constant(op.value), result.dtype);
  }
  Name operator()(const ir::Iota& op) const { return iota(w, op.extent).name; }
  Name operator()(const ir::DimValue& op) const { return w.size(op.dim); }
  Name operator()(const ir::Reshape& op) const { return reshape(w, x[0], op.shape).name; }
  Name operator()(const ir::Transpose& op) const { return transpose(w, x[0], op.order).name; }
  Name operator()(const ir::Slice& op) const { return slice(w, x[0], op).name; }
  Name operator()(const ir::Pad& op) const { return pad(w, x[0], x[1].name, op).name; }
  Name operator()(const ir::Concat& op) const { return concat(w, x, op.axis).name; }
  Name operator()(const ir::UpdateSlice& op) const {
    return update_slice(w, x[0], x[1], op.starts).name;
  }
  Name operator()(const ir::Window& op) const {
    return window(w, x[0], op.axes, to_dims(op.sizes), op.strides, op.dilations).name;
  }
  Name operator()(const ir::Unwindow& op) const { return unwindow(w, x[0], op).name; }
  Name operator()(const ir::Gather& /*op*/) const { return gather(w, x[0], part(x, 1)).name; }
  Name operator()(const ir::Scatter& op) const {
    return scatter(w, x[0], x[1], part(x, 2), op.combiner).name;
  }
  Name operator()(const ir::Reduce& op) const { return reduce(w, x[0], op).name; }
  Name operator()(const ir::CumSum& op) const {
    return narrowed(w, w.add("CumSum", {x[0].name, w.size(op.axis)}), result.dtype);
  }
  Name operator()(const ir::Contract& op) const { return contract(w, x[0], x[1], op).name; }
  Name operator()(const ir::Conv& op) const { return conv(w, x[0], x[1], op, result.shape).name; }
  Name operator()(const ir::IsNull& /*op*/) const {
    return w.add("Equal", {w.size(x[0].shape[0]), w.size(0)});
  }
  Name operator()(const ir::AddPacks& /*op*/) const {
    if (x[0].shape[0] == 0) return x[1].name;
    if (x[1].shape[0] == 0) return x[0].name;
    refuse("the graph adds up lists or trees whose form is known only at run time");
  }
  Name operator()(const ir::Tuple& /*op*/) const { internal_error("tuples must be gone"); }
  Name operator()(const ir::Element& /*op*/) const { internal_error("tuples must be gone"); }
};

class Translator {
 public:
  Translator(Writer& w, const ir::Module& module, const ir::Function& function,
             const Translator* caller)
      : w_(w),
        module_(module),
        function_(function),
        caller_(caller),
        wires_(function.types.size()) {}

  Wires region(const ir::Region& body, const Names& arguments) {
    define(body.params, body.binds, arguments);
    if (caller_ == nullptr && &body == &function_.body) check_inputs(arguments);
    for (const ir::Node& node : body.nodes) {
      w_.source = node.source;
      std::visit([&](const auto& op) { add(op, node); }, node.op);
    }
    return whole(body.results);
  }

 private:
  /// Takes the symbols from the first extents that they are.
  void define(const Values& values, const Symbols& binds, const Names& names) {
    for (size_t i = values.size(); i-- > 0;) {
      const Wire& wire = wires_[id(values[i])] =
          typed_wire(w_, names[i], function_.type(values[i]));
      for (const Symbol& symbol : binds) {
        const auto axis = static_cast<int64_t>(index_of(wire.shape, Dim(symbol)));
        if (axis < std::ssize(wire.shape)) w_.symbols[symbol] = {wire.name, axis};
      }
    }
  }

  /// Runtimes check fixed extents, but not that sizes of one name are equal, or lie in a range.
  void check_inputs(const Names& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      w_.source = fmt::format("input '{}'", module_.inputs[i].name);
      const Dims& declared = function_.signature.params[i].shape;
      for (const int64_t axis : sequence(0, declared.size())) {
        if (declared[axis].as_constant()) continue;
        const Symbol given("given");
        w_.symbols[given] = {arguments[i], axis};
        const auto symbol = declared[axis].as_symbol();
        const bool defines_it = symbol && w_.symbols.at(*symbol) == w_.symbols.at(given);
        w_.check(defines_it ? ir::within_range(given, *symbol)
                            : ir::Require{equal(given, declared[axis]),
                                          "its axis {} does not have the extent {}",
                                          {axis, declared[axis]}});
      }
    }
  }

  /// A broadcast is put off until here, since elementwise operators do their own.
  Wire whole(Value value) {
    const ir::Type& type = function_.type(value);
    return type.is_tensor() ? expand(w_, wires_[id(value)], type.shape) : wires_[id(value)];
  }
  Wires whole(const Values& values) {
    return map_each(values, [&](Value value) { return whole(value); });
  }

  Names fresh_names(size_t count) {
    return map_each(sequence(0, count), [&](int64_t) { return w_.fresh_name(); });
  }

  void add(const auto& op, const ir::Node& node) {
    const Primitive primitive{w_, whole(node.operands), function_.type(node.results.at(0))};
    define(node.results, {}, {primitive(op)});
  }

  void add(const ir::Broadcast& /*op*/, const ir::Node& node) {
    wires_[id(node.results[0])] = wires_[id(node.operands[0])];
  }

  void add(const ir::Cast& op, const ir::Node& node) {
    wires_[id(node.results[0])] = convert(w_, wires_[id(node.operands[0])], op.to);
  }

  void add(const ir::Map& op, const ir::Node& node) {
    Wires operands = map_each(node.operands, [&](Value value) { return wires_[id(value)]; });
    if (!contains(map_each(operands, std::mem_fn(&Wire::shape)),
                  function_.type(node.results[0]).shape)) {
      operands[0] = whole(node.operands[0]);
    }
    define(node.results, {}, {apply(w_, op.op, operands)});
  }

  void add(const ir::Read& /*op*/, const ir::Node& node) {
    const Interval range = node.binds[0].range();
    const Name number = reshape(w_, whole(node.operands[0]), {1}).name;
    const Name raised = w_.add("Max", {number, w_.integers({range.low})});
    w_.symbols[node.binds[0]] = {w_.add("Min", {raised, w_.integers({range.high})})};
  }

  void add(const ir::Require& op, const ir::Node& /*node*/) { w_.check(op); }

  void add(const ir::Pack& /*op*/, const ir::Node& node) {
    wires_[id(node.results[0])] = pack(w_, whole(node.operands));
  }

  void add(const ir::Unpack& /*op*/, const ir::Node& node) {
    const ir::Types types = function_.types_of(node.results);
    define(node.results, {}, unpack(w_, whole(node.operands[0]), types, node.binds));
  }

  void add(const ir::Composite& /*op*/, const ir::Node& node) {
    const Wires operands = whole(node.operands);
    if (!is_exported_whole(function_, node)) {
      define(node.results, {}, names_of(region(node.regions[0], names_of(operands))));
      return;
    }
    const Names inputs =
        map_each(operands, [&](const Wire& x) { return from_carrier(w_, x.name, x.dtype); });
    const Name result = w_.add(op_type_of(node), inputs, attributes_of(node));
    define(node.results, node.binds,
           {to_carrier(w_, result, function_.type(node.results[0]).dtype)});
  }

  void add(const ir::Call& op, const ir::Node& node) {
    constexpr int kMaxDepth = 200;
    int depth = 0;
    for (const Translator* active = this; active != nullptr; active = active->caller_) {
      if (active->function_.name == op.callee) {
        refuse(fmt::format("the function '{}' is recursive", op.callee));
      }
      if (++depth > kMaxDepth) fail("calls nest over {} deep, and export inlines them", kMaxDepth);
    }
    const ir::Function& callee = module_.function(op.callee);
    const Names arguments = names_of(whole(node.operands));
    const auto own_symbols = w_.symbols;  // which the callee may have in common with us
    const Wires results = Translator(w_, module_, callee, this).region(callee.body, arguments);
    w_.symbols = own_symbols;
    define(node.results, node.binds, names_of(results));
  }

  // ---- Control

  void add(const ir::If& /*op*/, const ir::Node& node) {
    const auto branch = [&](size_t i) {
      return w_.subgraph({}, [&] {
        // ONNX wants an output even from a branch that only makes checks.
        const Wires given = region(node.regions[i], {});
        return given.empty() ? Wires{{w_.number(DataType::Bool, 1), DataType::Bool}} : given;
      });
    };
    const Names results = fresh_names(std::max<size_t>(node.results.size(), 1));
    w_.add_named("If", names_of(whole(node.operands)), results,
                 {{"then_branch", branch(0)}, {"else_branch", branch(1)}});
    define(node.results, node.binds, part(results, 0, node.results.size()));
  }

  /// `turn` gets the count of turns so far, the condition and the carries. It gives the next
  /// condition and carries, and any slices.
  Names loop(const ir::Node& node, const Name& limit, const Name& condition, const Names& first,
             const std::function<Wires(const Wires&)>& turn) {
    Wires params{{w_.fresh_name(), DataType::Int64}, {w_.fresh_name(), DataType::Bool}};
    for (const Value carry : part(node.regions.back().params, 0, first.size())) {
      params.push_back(typed_wire(w_, w_.fresh_name(), function_.type(carry)));
    }
    Names results = fresh_names(node.results.size());
    w_.add_named("Loop", joined({limit, condition}, first), results,
                 {{"body", w_.subgraph(params, [&] { return turn(params); })}});
    return results;
  }

  void add(const ir::While& /*op*/, const ir::Node& node) {
    const auto test = [&](const Names& carries) { return region(node.regions[0], carries)[0]; };
    const auto turn = [&](const Wires& params) {
      const Wires next = region(node.regions[1], names_of(part(params, 2)));
      return joined({test(names_of(next))}, next);
    };
    const Names first = names_of(whole(node.operands));
    define(node.results, node.binds, loop(node, "", test(first).name, first, turn));
  }

  void add(const ir::Scan& op, const ir::Node& node) {
    const Names operands = names_of(whole(node.operands));
    const auto turn = [&](const Wires& params) {
      const Name& count = params[0].name;
      const Name place = op.reverse ? w_.add("Sub", {w_.size(op.length - 1), count}) : count;
      Names arguments = names_of(part(params, 2));
      for (const Name& stack : part(operands, op.carries)) {
        arguments.push_back(w_.add("Gather", {stack, place}));
      }
      return joined({params[1]}, region(node.regions[0], arguments));
    };
    define(node.results, node.binds,
           loop(node, w_.size(op.length), w_.number(DataType::Bool, 1),
                part(operands, 0, op.carries), turn));
    for (const Value result : part(node.results, op.carries)) {
      Wire& stack = wires_[id(result)];
      // After no turns a runtime cannot know the shape of a slice.
      if (!always(at_most(1, op.length)))
        stack = reshape(w_, {stack.name, stack.dtype}, stack.shape);
      if (op.reverse) stack = flip(w_, stack, {0});
    }
  }

  Writer& w_;
  const ir::Module& module_;
  const ir::Function& function_;
  const Translator* caller_;
  /// By value. One that is still to be broadcast has the shape from before.
  Wires wires_;
};

}  // namespace

Wires translate(Writer& w, const ir::Module& module, const Names& arguments) {
  return Translator(w, module, module.entry(), nullptr).region(module.entry().body, arguments);
}

}  // namespace minitvm::onnx
