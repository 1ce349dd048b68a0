#include <minitvm/graph_builder.h>

#include "graph/builder/builder_state.h"
#include "graph/builder/closures.h"
#include "graph/ir/verify.h"
#include "graph/model/graph.h"
#include "support/base/error.h"
#include "support/base/tensor.h"

namespace minitvm {
namespace {

constexpr std::string_view kEntryName = "main";

/// Runs an action at the end of a block, however that ends.
class AtExit {
 public:
  explicit AtExit(std::function<void()> action) : action_(std::move(action)) {}
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;
  ~AtExit() { action_(); }

 private:
  std::function<void()> action_;
};

}  // namespace

GraphBuilder::State::State() : frame(std::make_shared<builder::Frame>(*this)) {}
GraphBuilder::State::~State() { frame->is_active = false; }

void GraphBuilder::State::expect_outside_bodies(std::string_view action) const {
  if (open_bodies > 0) fail("{} cannot be called inside a branch, loop or function", action);
}

Value GraphBuilder::State::add_input(ir::Input input, const ValueType& type) {
  if (input_names.contains(input.name)) fail("two inputs are named '{}'", input.name);
  for (const Extent& extent : type.shape) {
    if (!frame->sizes.knows(extent)) continue;
    if (std::ranges::includes(input_sizes, symbols_of(frame->sizes.find(extent)))) continue;
    fail("the input '{}' cannot have a size that the graph computes", input.name);
  }
  const ir::Type declared = frame->sizes.declare(type);
  for (const Dim& extent : declared.shape) collect_symbols(extent, input_sizes);
  const ir::Value param = frame->builder.parameter(declared);
  input_names.insert(input.name);
  inputs.push_back(std::move(input));
  return frame->wrap(param);
}

ir::Builder::Body GraphBuilder::State::adapted(const Body& body) {
  return [this, body](const ir::Values& params) {
    const builder::SizeNames outer = frame->sizes;
    const ir::Value outer_start = std::exchange(frame->body_start, frame->builder.next_value());
    ++open_bodies;
    const AtExit leave([&] {
      frame->body_start = outer_start;
      --open_bodies;
      frame->sizes.restore(outer);
    });
    return frame->unwrap(body(frame->wrap(params)));
  };
}

builder::Declaration& GraphBuilder::State::function(const std::string& name) {
  const auto found = functions.find(name);
  if (found == functions.end()) fail("no function named '{}' has been declared", name);
  return found->second;
}

builder::Declaration& GraphBuilder::State::add_function(const std::string& name,
                                                        builder::Declaration function) {
  if (name == kEntryName || functions.contains(name)) {
    fail("there already is a function named '{}'", name);
  }
  function.serial = ++functions_added;
  return functions.emplace(name, std::move(function)).first->second;
}

std::string GraphBuilder::State::unused_name(const std::string& stem) const {
  std::string name = fmt::format("{}.{}", stem, functions_added);
  while (functions.contains(name)) name += "_";
  return name;
}

Values GraphBuilder::State::emit(ir::Op op, const Values& operands) const {
  return frame->wrap(frame->builder.emit(std::move(op), frame->unwrap(operands)));
}

ir::Module GraphBuilder::State::module(const std::vector<std::string>& names,
                                       const ir::Values& results) const {
  ir::Builder entry = frame->builder;  // finishing empties a builder
  ir::Module module{moved(entry.finish(std::string(kEntryName), results)), inputs, names};
  for (const auto& [name, function] : functions) {
    if (function.is_dispatcher) {
      module.functions.push_back(builder::dispatcher(*this, name, function.signature));
    } else if (function.definition) {
      module.functions.push_back(*function.definition);
    } else {
      fail("the function '{}' is declared but not defined", name);
    }
  }
  if (extension) extension->complete(module);
  ir::verify(module);
  return module;
}

GraphBuilder::GraphBuilder() : state_(std::make_unique<State>()) {}
GraphBuilder::GraphBuilder(GraphBuilder&&) noexcept = default;
GraphBuilder& GraphBuilder::operator=(GraphBuilder&&) noexcept = default;
GraphBuilder::~GraphBuilder() = default;

Value GraphBuilder::input(const std::string& name, DataType dtype,
                          const std::vector<Extent>& shape) {
  state_of(*this).expect_outside_bodies("input");
  return state_of(*this).add_input({name}, ValueType::tensor(dtype, shape));
}

Value GraphBuilder::weight(const std::string& name, const Tensor& value) {
  state_of(*this).expect_outside_bodies("weight");
  const std::vector<Extent> shape(value.shape().begin(), value.shape().end());
  return state_of(*this).add_input({name, copy_of(value)}, ValueType::tensor(value.dtype(), shape));
}

void GraphBuilder::output(const std::string& name, const Value& value) {
  State& self = state_of(*this);
  self.expect_outside_bodies("output");
  if (contains(self.output_names, name)) fail("two outputs are named '{}'", name);
  if (value.type().kind != ValueType::Kind::Tensor) fail("the output '{}' is not a tensor", name);
  self.outputs.push_back(self.frame->unwrap(value));
  self.output_names.push_back(name);
}

Graph GraphBuilder::build() const {
  const State& self = state_of(*this);
  self.expect_outside_bodies("build");
  if (self.outputs.empty()) fail("the graph has no output");
  return graph_of(self.module(self.output_names, self.outputs));
}

Value GraphBuilder::constant(const Tensor& value) {
  return state_of(*this).emit(ir::Constant{copy_of(value)}, {})[0];
}

Value GraphBuilder::iota(const Extent& length) {
  return state_of(*this).emit(ir::Iota{state_of(*this).frame->sizes.find(length)}, {})[0];
}

Values GraphBuilder::cond(const Value& condition, const Branch& if_true, const Branch& if_false) {
  builder::Frame& frame = *state_of(*this).frame;
  const auto arm = [&](const Branch& branch) {
    return state_of(*this).adapted([&branch](const Values& /*none*/) { return branch(); });
  };
  return frame.wrap(frame.builder.branch(frame.unwrap(condition), arm(if_true), arm(if_false)));
}

Values GraphBuilder::while_loop(const Values& carries, const Test& test, const Body& body) {
  builder::Frame& frame = *state_of(*this).frame;
  const auto check =
      state_of(*this).adapted([&](const Values& params) { return Values{test(params)}; });
  return frame.wrap(
      frame.builder.loop(frame.unwrap(carries), check, state_of(*this).adapted(body)));
}

Values GraphBuilder::scan(const Values& carries, const Values& sequences, const Body& body,
                          bool reverse) {
  builder::Frame& frame = *state_of(*this).frame;
  if (sequences.empty() || sequences[0].shape().empty())
    fail("scan needs a sequence to step along");
  const ir::Scan op{std::ssize(carries), frame.builder.shape(frame.unwrap(sequences[0]))[0],
                    reverse};
  const ir::Values operands = frame.unwrap(joined(carries, sequences));
  return frame.wrap(frame.builder.scan(op, operands, state_of(*this).adapted(body)));
}

void GraphBuilder::declare(const std::string& name, const std::vector<ValueType>& parameters,
                           const std::vector<ValueType>& results) {
  builder::Declaration function;
  function.signature.params = function.sizes.declare(parameters);
  function.signature.results = builder::SizeNames(function.sizes).declare(results);
  state_of(*this).add_function(name, std::move(function));
}

void GraphBuilder::define(const std::string& name, const Body& body) {
  State& self = state_of(*this);
  builder::Declaration& function = self.function(name);
  if (function.definition) fail("the function '{}' is already defined", name);

  const auto outer = std::exchange(self.frame, std::make_shared<builder::Frame>(self));
  outer->is_active = false;
  const AtExit return_to_outer([&] {
    std::exchange(self.frame, outer)->is_active = false;
    outer->is_active = true;
  });
  self.frame->sizes = function.sizes;
  ir::Builder& builder = self.frame->builder;
  const ir::Values params = builder.parameters(function.signature.params);
  const ir::Values results = self.adapted(body)(params);
  function.definition = builder.finish(name, results, function.signature.results);
}

Values GraphBuilder::call(const std::string& name, const Values& arguments) {
  builder::Frame& frame = *state_of(*this).frame;
  const ir::Signature& signature = state_of(*this).function(name).signature;
  return frame.wrap(frame.builder.call(name, signature, frame.unwrap(arguments)));
}

Value GraphBuilder::tuple(const Values& elements) {
  return state_of(*this).emit(ir::Tuple{}, elements)[0];
}

Value GraphBuilder::element(const Value& tuple, size_t index) {
  return state_of(*this).emit(ir::Element{static_cast<int64_t>(index)}, {tuple})[0];
}

Value GraphBuilder::pack(const Values& fields) {
  return state_of(*this).emit(ir::Pack{}, fields)[0];
}

Values GraphBuilder::unpack(const Value& pack, const std::vector<ValueType>& types) {
  return state_of(*this).emit(ir::Unpack{state_of(*this).frame->sizes.declare(types)}, {pack});
}

Value GraphBuilder::is_null(const Value& pack) {
  return state_of(*this).emit(ir::IsNull{}, {pack})[0];
}

}  // namespace minitvm
