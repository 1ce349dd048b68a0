// Each ONNX node is built by its operator's row into a region of primitives, and then one of three
// things happens:
//
// - The region is empty, as for Identity. The outputs are then bound to the inputs.
// - Its results are fully known, as in the Shape, Gather and Concat that compute the target of a
//   Reshape. They are then bound as contents (see known.h), and no node is added.
// - Otherwise the region becomes a composite, with a tag such as "onnx.Conv" and the node's
//   attributes as its settings. Inputs that the region does not compute with are dropped. If that
//   moves the others, the setting "operands" lists their positions in the ONNX node.

#include "onnx/import/scope.h"

#include <algorithm>

#include "graph/ir/infer.h"
#include "onnx/import/branches.h"
#include "onnx/import/node.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/order.h"
#include "onnx/import/sizes.h"
#include "onnx/import/strings.h"
#include "onnx/import/survey.h"
#include "onnx/tensor.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

ir::Composite composite_for(const proto::Node& node) {
  ir::Composite op{"onnx." + full_name(node)};
  for (const auto& [name, attribute] : node.attributes) {
    const auto setting = [&, name = name]() -> ir::Setting& {
      return op.settings[std::string(name)];
    };
    std::visit(Overloaded{[&](int64_t value) { setting() = value; },
                          [&](double value) { setting() = value; },
                          [&](std::string_view value) { setting() = std::string(value); },
                          [&](const Ints& values) { setting() = values; },
                          [&](const std::vector<double>& values) { setting() = values; },
                          [](const auto& /*tensor or graph*/) {}},
               attribute);
  }
  return op;
}

bool has_effects(const ir::Region& region) {
  return ir::any_node(
      region, [](const ir::Node& node) { return node.is<ir::Require>() || !node.binds.empty(); });
}

/// Inside a region the builder leaves even a requirement that cannot hold to run time, since the
/// run may not get there. This reports such a requirement at import instead.
void refuse_failed_requirements(const ir::Region& region) {
  for (const ir::Node& node : region.nodes) {
    const auto* requirement = node.as<ir::Require>();
    if (requirement != nullptr && never(requirement->condition))
      throw Error(describe(*requirement));
    if (node.is<ir::Composite>()) refuse_failed_requirements(node.regions[0]);
  }
}

/// Gives the positions of the parameters that the region computes with.
Ints used_params(const ir::Region& region) {
  const std::set<ir::Value> used = ir::used_in(region);
  Ints positions = sequence(0, region.params.size());
  std::erase_if(positions, [&](int64_t i) { return !used.contains(region.params[i]); });
  return positions;
}

/// An axis that is computed from data has few possible values, so the node is built for each.
nn::Arrays apply_for_any_axis(const Operator& op, const Node& node) {
  const std::optional<std::string_view> input = node.axis_from_data();
  if (!input) return op.apply(node);
  const nn::Array axis = cast(node.scalar_input(*input), DataType::Int64);
  const auto rank = static_cast<int64_t>(node.any(node.input_name(0)).rank());
  // The range is one wider than the input's axes, since Unsqueeze has one axis more.
  return for_each_value(node.scope().context(), axis, -rank - 1, rank, "axis", [&](int64_t value) {
    Node assuming = node;
    assuming.assume_axis(value);
    return op.apply(assuming);
  });
}

/// A node is built as a region before anything is emitted, since most shape arithmetic turns out
/// to need no node at all.
ir::Region build_region(const Scope& scope, const proto::Node& node, const ir::Types& params,
                        std::vector<const SmallType*>& small) {
  ir::Builder& builder = scope.context().builder;
  const Operator& op = *find_operator(node);
  const auto build = [&](const nn::Arrays& inputs) {
    const Node view(scope, node, op.inputs_in(scope.context().opset), inputs, small);
    const nn::Arrays results = apply_for_any_axis(op, view);
    for (size_t i = results.size(); i < node.outputs.size(); ++i) {
      if (view.wants_output(i)) refuse("output {} is not supported", i);
    }
    return map_each(part(results, 0, node.outputs.size()), with_short_extents);
  };
  return builder.region(params, [&](const ir::Values& values) {
    return nn::values_of(for_each_variant(scope.context(), nn::arrays_of(builder, values), build));
  });
}

/// Whether a node's result depends on data. What a branch or a loop reads is not followed.
bool depends_on_data(const Context& context, const proto::Node& node,
                     const std::vector<Binding>& operands, const Contents& contents) {
  if (is_complete(contents)) {
    return std::ranges::any_of(*contents, [&](const Known& element) {
      const auto* size = std::get_if<Dim>(&element);
      return size != nullptr && !context.follows_from_inputs(*size);
    });
  }
  const auto is_graph = [](const auto& each) {
    return std::holds_alternative<proto::Graph>(each.second);
  };
  return std::ranges::any_of(operands, &Binding::is_data) ||
         std::ranges::any_of(node.attributes, is_graph);
}

std::set<std::string> origins_of(const std::vector<Binding>& operands) {
  std::set<std::string> origins;
  for (const Binding& operand : operands) {
    if (operand.origins.empty() && !is_complete(operand.contents)) return {};
    origins.insert(operand.origins.begin(), operand.origins.end());
  }
  return origins;
}

}  // namespace

bool Context::follows_from_inputs(const Dim& size) const {
  return std::ranges::all_of(symbols_of(size),
                             [&](const Symbol& s) { return input_sizes.contains(s); });
}

std::string full_name(const proto::Node& node) {
  return fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
}

std::string source_of(const proto::Node& node, size_t position) {
  return node.name.empty() ? fmt::format("{}_{}", node.op_type, position) : std::string(node.name);
}

void Scope::define(std::string_view name, Binding binding) {
  if (!name.empty() && !bindings_.emplace(name, std::move(binding)).second) {
    fail("'{}' is defined twice", name);
  }
}

void Scope::define_constant(const proto::Tensor& initializer) {
  if (initializer.data_type == ElementType::String) {
    const nn::Array strings = constant_strings(context_.builder, initializer).value();
    define(initializer.name, {strings.type(), strings.value()});
    return;
  }
  const Tensor tensor = to_tensor(initializer, context_.model_path);
  Binding binding{.type = ir::Type::tensor(tensor.dtype(), to_dims(tensor.shape())),
                  .contents = contents_of(tensor),
                  .small = small_type(initializer.data_type)};
  if (!binding.contents) binding.value = nn::constant(context_.builder, tensor).value();
  define(initializer.name, std::move(binding));
}

const Binding& Scope::find(std::string_view name) const {
  if (const auto found = bindings_.find(name); found != bindings_.end()) return found->second;
  if (outer_ == nullptr) fail("'{}' is not defined, or is computed from itself", name);
  return outer_->find(name);
}

Scope Scope::inner_scope() const {
  if (depth_ >= proto::kMaxNesting) {
    refuse("the model's graphs and functions nest more than {} deep", proto::kMaxNesting);
  }
  Scope inner(context_);
  inner.is_certain_ = is_certain_;
  inner.depth_ = depth_ + 1;
  inner.prefix_ = prefix_;
  return inner;
}

void Scope::import_nodes(const proto::Graph& graph) {
  graph_ = &graph;
  ir::Builder& builder = context_.builder;
  const std::string outer_source = builder.source;
  for (const int64_t i : topological_order(graph)) {
    const std::string source = builder.source = prefix_ + source_of(graph.nodes[i], i);
    if (--context_.builds_left < 0) refuse("the model's loops nest too deeply to be built");
    try {
      import_node(graph.nodes[i]);
    } catch (const Error& error) {
      std::string_view message = error.what();
      if (message.starts_with(source + ": ")) message.remove_prefix(source.size() + 2);
      const std::string named =
          fmt::format("node '{}' ({}): {}", source, graph.nodes[i].op_type, message);
      if (dynamic_cast<const Unsupported*>(&error) != nullptr) throw Unsupported(named);
      throw Error(named);
    }
  }
  builder.source = outer_source;
}

nn::Arrays Scope::import_subgraph(const proto::Graph& graph, const nn::Arrays& arguments) const {
  if (graph.inputs.size() != arguments.size()) {
    fail("its graph has {} inputs, not {}", graph.inputs.size(), arguments.size());
  }
  Scope inner = inner_scope();
  inner.outer_ = this;
  inner.is_certain_ = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    inner.define(graph.inputs[i].name,
                 {.type = arguments[i].type(), .value = arguments[i].value(), .is_data = true});
  }
  for (const proto::Tensor& initializer : graph.initializers) inner.define_constant(initializer);
  inner.import_nodes(graph);
  return map_each(graph.outputs, [&](const proto::ValueInfo& output) {
    const Binding& binding = inner.find(output.name);
    if (binding.small != nullptr) refuse("its graph cannot give {}", binding.small->name);
    return inner.array_of(binding);
  });
}

void Scope::import_call(const proto::Node& node, const proto::Function& function) {
  const proto::Graph graph = instantiate(function, node);
  Scope inner = inner_scope();
  inner.prefix_ = context_.builder.source + "/";
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.inputs[i].empty()) inner.define(graph.inputs[i].name, find(node.inputs[i]));
  }
  const int64_t opset = std::exchange(context_.opset, function.opset.value_or(context_.opset));
  inner.import_nodes(graph);
  context_.opset = opset;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (!node.outputs[i].empty()) define(node.outputs[i], inner.find(graph.outputs[i].name));
  }
}

void Scope::import_node(const proto::Node& node) {
  if (const proto::Function* function = find_function(context_.model, node)) {
    import_call(node, *function);
    return;
  }
  ir::Builder& builder = context_.builder;
  Ints given = sequence(0, node.inputs.size());
  std::erase_if(given, [&](int64_t i) { return node.inputs[i].empty(); });
  const std::vector<Binding> inputs =
      map_each(given, [&](int64_t i) { return find(node.inputs[i]); });
  std::vector<const SmallType*> small(node.outputs.size());
  ir::Region region =
      build_region(*this, node, map_each(inputs, std::mem_fn(&Binding::type)), small);
  if (is_certain_) refuse_failed_requirements(region);

  if (region.nodes.empty()) {
    for (size_t i = 0; i < region.results.size(); ++i) {
      const ir::Value result = region.results[i];
      const size_t input = index_of(region.params, result);
      Binding same = input < inputs.size() ? inputs[input] : Binding{builder.type(result), result};
      same.small = small[i];
      define(node.outputs[i], std::move(same));
    }
    return;
  }

  const Ints used = used_params(region);
  const std::vector<Binding> operands = pick(inputs, used);
  region.params = pick(region.params, used);
  const ir::Types types = builder.types(region.results);
  std::set<size_t> weights;
  for (const Binding& operand : operands)
    weights.insert(operand.weights.begin(), operand.weights.end());
  // A tensor that is computed from this many weights is not a shape, and following it would make
  // every node copy the set of them.
  constexpr size_t kMostWeights = 256;
  const std::vector<Contents> contents =
      weights.size() > kMostWeights
          ? std::vector<Contents>(types.size())
          : propagate(builder, region, map_each(operands, std::mem_fn(&Binding::contents)));

  ir::Values values;
  if (!weights.empty() || !std::ranges::all_of(contents, is_complete) || has_effects(region)) {
    ir::Composite op = composite_for(node);
    if (pick(given, used) != sequence(0, used.size())) op.settings["operands"] = pick(given, used);
    values =
        builder.emit(op, map_each(operands, [&](const Binding& x) { return array_of(x).value(); }),
                     moved(std::move(region)));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    define(node.outputs[i],
           {types[i], values.empty() ? std::nullopt : std::optional(values[i]), contents[i],
            contents[i] ? weights : std::set<size_t>(),
            is_complete(contents[i]) ? std::set<std::string>() : origins_of(operands), small[i],
            depends_on_data(context_, node, operands, contents[i])});
  }
}

nn::Array Scope::array_of(const Binding& binding) const {
  if (binding.value) return {context_.builder, *binding.value};
  return materialize(context_.builder, binding.type, binding.contents);
}

}  // namespace minitvm::onnx
