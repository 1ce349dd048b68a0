#include "onnx/import.h"

#include <map>
#include <set>

#include "base/error.h"
#include "onnx/ops/table.h"
#include "onnx/proto.h"
#include "onnx/scope.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

constexpr int64_t kOldestOpset = 7;

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// What a model's graphs ask for, gathered before anything is built.
struct Survey {
  /// The names of the nodes, by operator.
  std::map<std::string, std::vector<std::string>> unsupported;
  std::set<std::string_view> used_names;
  bool has_sparse_initializers = false;

  void add(const proto::Graph& graph) {
    has_sparse_initializers = has_sparse_initializers || graph.has_sparse_initializers;
    for (const proto::ValueInfo& output : graph.outputs) used_names.insert(output.name);
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const proto::Node& node = graph.nodes[i];
      used_names.insert(node.inputs.begin(), node.inputs.end());
      if (find_operator(node) == nullptr) {
        const auto name =
            fmt::format("{}{}{}", node.domain, node.domain.empty() ? "" : ".", node.op_type);
        unsupported[name].push_back(fmt::format("'{}'", source_of(node, i)));
      }
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* inner = std::get_if<proto::Graph>(&attribute)) add(*inner);
      }
    }
  }
};

void expect_supported(const proto::Model& model, const Survey& survey) {
  constexpr size_t kNamesShown = 5;
  std::string lines;
  for (const auto& [op, nodes] : survey.unsupported) {
    lines += fmt::format("\n  {}, in {}", op, join(part(nodes, 0, kNamesShown)));
    if (nodes.size() > kNamesShown)
      lines += fmt::format(" and {} more", nodes.size() - kNamesShown);
  }
  if (!lines.empty()) fail("the model uses operators that are not supported:{}", lines);
  if (model.opset < kOldestOpset) {
    fail("opset {} is not supported: convert the model to {} or later", model.opset, kOldestOpset);
  }
  if (survey.has_sparse_initializers) fail("sparse initializers are not supported");
  if (model.graph.outputs.empty()) fail("the model has no outputs");
}

/// `sizes` holds the symbol for each name that has been seen.
ir::Type declared_type(const proto::ValueInfo& input, std::map<std::string_view, Symbol>& sizes) {
  if (!input.is_tensor) fail("only tensors are supported");
  if (!input.shape) fail("its rank is not declared");
  Dims shape;
  for (const proto::Extent& extent : *input.shape) {
    const auto* number = std::get_if<int64_t>(&extent);
    const auto* name = std::get_if<std::string_view>(&extent);
    if (number != nullptr && *number >= 0) {
      if (*number > kMaxExtent) fail("an axis of {} is too long", *number);
      shape.emplace_back(*number);
    } else if (name != nullptr && !name->empty() && *name != "?") {
      shape.emplace_back(sizes.try_emplace(*name, std::string(*name)).first->second);
    } else {
      shape.emplace_back(Symbol(fmt::format("{}_{}", input.name, shape.size())));
    }
  }
  return ir::Type::tensor(to_data_type(input.data_type), shape);
}

void add_weight(Scope& scope, const proto::Tensor& initializer, bool overridable) {
  Context& context = scope.context();
  const Tensor tensor = to_tensor(initializer, context.folder);
  const auto type = ir::Type::tensor(tensor.dtype(), to_dims(tensor.shape()));
  Binding binding{type, context.builder.parameter(type), contents_of(tensor)};
  if (binding.contents && (overridable || is_float(tensor.dtype()))) {
    binding.weights = {context.inputs.size()};
  }
  scope.define(initializer.name, std::move(binding));
  context.inputs.push_back({std::string(initializer.name), tensor, overridable});
}

/// The graph's inputs in their order, and then the other initializers that are used.
void add_inputs(Scope& scope, const proto::Graph& graph, const Survey& survey) {
  std::map<std::string_view, const proto::Tensor*> initializers;
  for (const proto::Tensor& initializer : graph.initializers) {
    if (!initializers.emplace(initializer.name, &initializer).second) {
      fail("there are two initializers named '{}'", initializer.name);
    }
  }
  std::map<std::string_view, Symbol> sizes;
  for (const proto::ValueInfo& input : graph.inputs) {
    if (input.name.empty()) fail("an input of the model has no name");
    if (const auto initializer = initializers.extract(input.name)) {
      add_weight(scope, *initializer.mapped(), true);
      continue;
    }
    try {
      const ir::Type type = declared_type(input, sizes);
      scope.define(input.name, {type, scope.context().builder.parameter(type)});
      scope.context().inputs.push_back({std::string(input.name)});
    } catch (const Error& error) {
      fail("the input '{}': {}", input.name, error.what());
    }
  }
  for (const proto::Tensor& initializer : graph.initializers) {
    const std::string_view name = initializer.name;
    if (!name.empty() && initializers.contains(name) && survey.used_names.contains(name)) {
      add_weight(scope, initializer, false);
    }
  }
}

}  // namespace

ir::Module import_model(std::span<const std::byte> bytes,
                        const std::optional<std::filesystem::path>& folder) {
  const proto::Model model = proto::parse_model(as_text(bytes));
  Survey survey;
  survey.add(model.graph);
  expect_supported(model, survey);

  Context context{model.opset, folder};
  Scope scope(context);
  add_inputs(scope, model.graph, survey);
  const nn::Arrays results = scope.import_nodes(model.graph);
  const auto name = [](const proto::ValueInfo& output) { return std::string(output.name); };
  return {moved(context.builder.finish("main", nn::values_of(results))), std::move(context.inputs),
          map_each(model.graph.outputs, name)};
}

Tensor read_tensor(std::span<const std::byte> bytes) {
  return to_tensor(proto::parse_tensor(as_text(bytes)), std::nullopt);
}

std::string read_tensor_name(std::span<const std::byte> bytes) {
  return std::string(proto::parse_tensor(as_text(bytes)).name);
}

}  // namespace minitvm::onnx
