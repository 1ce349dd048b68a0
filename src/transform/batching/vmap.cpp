// The public forms of batching.

#include "transform/batching/vmap.h"

#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/nn/movement.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace batching {
namespace {

MappedAxes or_first_axes(const MappedAxes& axes, size_t count, std::string_view what) {
  if (axes.empty())
    return map_each(sequence(0, count), [](int64_t) { return std::optional<int64_t>(0); });
  if (axes.size() != count) fail("vmap has {} axes for {} {}", axes.size(), count, what);
  return axes;
}

/// Moves each mapped axis to the front, and checks that all are as long as `size` or each other.
Batch with_batch_first(ir::Builder& builder, const ir::Values& operands, const MappedAxes& axes,
                       std::optional<Dim>& size) {
  return map_each(sequence(0, operands.size()), [&](int64_t i) {
    const std::optional<int64_t>& axis = axes[i];
    if (!axis) return Batched{operands[i], false};
    const ir::Type& type = builder.type(operands[i]);
    if (!type.is_tensor() || *axis >= std::ssize(type.shape) || *axis < -std::ssize(type.shape))
      fail("vmap cannot map over axis {} of {}", *axis, to_string(type));
    const nn::Array x = move_axis(nn::Array(builder, operands[i]), *axis, 0);
    if (!size) size = x.extent(0);
    const Condition agree = equal(x.extent(0), *size);
    if (never(agree))
      fail("vmap maps over axes of {} and {}", to_string(*size), to_string(x.extent(0)));
    builder.require({agree, "vmap maps over axes of {} and {}", {*size, x.extent(0)}});
    return Batched{reshape(x, joined({*size}, part(x.shape(), 1))).value(), true};
  });
}

}  // namespace

Library library_of(BuilderState& state) {
  const auto find = [&state](const std::string& name) -> const ir::Function* {
    const auto found = state.functions.find(name);
    if (found == state.functions.end()) return nullptr;
    const std::optional<ir::Function>& definition = found->second.definition;
    return definition ? &*definition : nullptr;
  };
  const auto add = [&state](ir::Function function) {
    function.name = state.unused_name(function.name);
    state.add_function(function.name, {.signature = function.signature, .definition = function});
    return function.name;
  };
  return {find, add};
}

minitvm::Values vmap(GraphBuilder& builder, const minitvm::Values& operands,
                     const MappedAxes& in_axes, const std::optional<Extent>& size,
                     const GraphBuilder::Body& body,
                     const std::function<MappedAxes(size_t)>& out_axes) {
  BuilderState& state = state_of(builder);
  builder::Frame& frame = *state.frame;
  std::optional<Dim> count = size ? std::optional(frame.sizes.find(*size)) : std::nullopt;
  const Batch given = with_batch_first(frame.builder, frame.unwrap(operands),
                                       or_first_axes(in_axes, operands.size(), "operands"), count);
  if (!count) fail("vmap needs an axis to map over, or the number of examples");
  if (never(at_most(0, *count))) fail("vmap cannot map over {} examples", to_string(*count));

  const Batch results = batch(frame.builder, library_of(state), *count, given, state.adapted(body));
  const MappedAxes axes = or_first_axes(out_axes(results.size()), results.size(), "results");
  return frame.wrap(map_each(sequence(0, results.size()), [&](int64_t i) {
    const std::optional<int64_t>& axis = axes[i];
    if (!axis && results[i].is_batched)
      fail("result {} of vmap differs between examples, so it needs an axis for them", i);
    if (!axis) return results[i].value;
    if (!frame.builder.type(results[i].value).is_tensor()) fail("vmap stacks only arrays");
    const nn::Array stacked(frame.builder, with_batch_axis(frame.builder, results[i], *count));
    return move_axis(stacked, 0, *axis).value();
  }));
}

}  // namespace batching

Values vmap(GraphBuilder& builder, const Values& operands, const GraphBuilder::Body& body,
            const VmapOptions& options) {
  return batching::vmap(builder, operands, options.in_axes, options.size, body,
                        [&](size_t) { return options.out_axes; });
}

Graph vmap(const Graph& graph, const GraphVmapOptions& options) {
  expect_not_open(graph);
  const auto names = map_each(graph.inputs(), std::mem_fn(&TensorInfo::name));
  for (const std::string& name : options.shared) {
    if (!contains(names, name))
      fail("the model has no input named '{}'{}", name, suggestion(name, names));
  }
  const auto* size_name = std::get_if<std::string>(&options.size);
  if (size_name != nullptr && has_size_named(graph, *size_name))
    fail("the model already has a size named '{}': give the new axis another name", *size_name);

  GraphBuilder builder;
  Values inputs;
  MappedAxes axes;
  for (const TensorInfo& input : graph.inputs()) {
    const bool is_shared = contains(options.shared, input.name);
    axes.push_back(is_shared ? std::nullopt : std::optional<int64_t>(0));
    inputs.push_back(builder.input(input.name, input.dtype,
                                   is_shared ? input.shape : joined({options.size}, input.shape)));
  }
  std::map<std::string, Value> weights;
  for (const ir::Input& input : module_of(graph).inputs) {
    if (input.weight)
      weights.emplace(input.name, state_of(builder).add_input(
                                      input, ValueType::tensor(input.weight->dtype(),
                                                               {input.weight->shape().begin(),
                                                                input.weight->shape().end()})));
  }
  const auto model = [&](const Values& example) { return builder.call(graph, example, weights); };
  const Values outputs = vmap(builder, inputs, model, {.in_axes = axes});
  BuilderState& state = state_of(builder);
  return graph_of(state.module(module_of(graph).outputs, state.frame->unwrap(outputs)));
}

}  // namespace minitvm
