#include "jobs/train/products.h"

#include <minitvm/executable.h>

#include "onnx/export/encode.h"
#include "support/base/error.h"
#include "support/base/scalar.h"

namespace minitvm::training {
namespace {

namespace edit = onnx::edit;

constexpr size_t kPackedBias = 5;

/// Whether the node is one of ONNX Runtime's products by integers in blocks.
bool is_packed(const edit::Node& node) {
  return node.domain == "com.microsoft" &&
         (node.op_type == "MatMulNBits" || node.op_type == "MatMulBnb4");
}

/// Gives, for each tensor that no data leads to, the initializer that it is made from, or "".
std::map<std::string, std::string> fixed_tensors(const edit::Model& model) {
  std::map<std::string, std::string> fixed{{"", ""}};
  for (const auto& [name, weight] : model.weights) fixed[name] = weight.is_node ? "" : name;
  for (const edit::Node& node : model.nodes) {
    bool is_fixed = std::ranges::all_of(
        node.inputs, [&](const std::string& name) { return fixed.contains(name); });
    edit::for_each_inner_node(node, [&](const edit::Node&) { is_fixed = false; });
    if (!is_fixed) continue;
    for (const std::string& output : node.outputs)
      fixed.emplace(output, node.inputs.empty() ? "" : fixed.at(node.inputs[0]));
  }
  return fixed;
}

Graph part_giving(edit::Model model, const edit::Names& outputs) {
  model.outputs = map_each(outputs, edit::untyped_port);
  std::set<std::string> needed(outputs.begin(), outputs.end());
  std::vector<edit::Node> kept;
  for (; !model.nodes.empty(); model.nodes.pop_back()) {
    const edit::Node& node = model.nodes.back();
    const auto is_needed = [&](const std::string& name) {
      return !name.empty() && needed.contains(name);
    };
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    needed.insert(node.inputs.begin(), node.inputs.end());
    kept.push_back(node);
  }
  model.nodes.assign(kept.rbegin(), kept.rend());
  std::erase_if(model.inputs, [&](const edit::Port& port) { return !needed.contains(port.name); });
  return model.graph();
}

/// The tensors must depend on no data.
std::map<std::string, TensorInfo> types_of(const edit::Model& model,
                                           const std::set<std::string>& tensors) {
  std::map<std::string, TensorInfo> types;
  edit::Names computed;
  for (const std::string& name : tensors) {
    if (const auto weight = model.weights.find(name); weight != model.weights.end()) {
      const Tensor& value = weight->second.value;
      types[name] = {name, value.dtype(), {value.shape().begin(), value.shape().end()}};
    } else {
      computed.push_back(name);
    }
  }
  if (computed.empty()) return types;
  for (const TensorInfo& info : part_giving(model, computed).outputs()) types[info.name] = info;
  return types;
}

/// The operand that has the product's float type: its matrix, or the scales of a packed one.
const std::string& typed_operand(const edit::Node& node) {
  return node.inputs.at(is_packed(node) ? 2 : 1);
}

Tensor identity_matrix(DataType dtype, int64_t size) {
  Tensor matrix(dtype, {size, size});
  for (int64_t i = 0; i < size; ++i)
    set_element(matrix, i * (size + 1), Scalar::from_int(dtype, 1));
  return matrix;
}

}  // namespace

bool Product::has_matrix_of(const Product& other) const {
  return node.inputs[1] == other.node.inputs[1] &&
         typed_operand(node) == typed_operand(other.node) &&
         node.integer("transB", 0) == other.node.integer("transB", 0) &&
         node.number("alpha", 1) == other.node.number("alpha", 1);
}

std::vector<Product> products_of(const edit::Model& model) {
  const std::map<std::string, std::string> fixed = fixed_tensors(model);
  std::vector<Product> products;
  std::set<std::string> typed;
  for (const edit::Node& node : model.nodes) {
    if (!(node.is("MatMul") || node.is("Gemm") || is_packed(node)) ||
        node.integer("transA", 0) != 0)
      continue;
    const auto matrix = fixed.find(node.inputs.at(1));
    if (fixed.contains(node.inputs[0]) || matrix == fixed.end() || matrix->second.empty() ||
        !fixed.contains(typed_operand(node)))
      continue;
    products.push_back({node, matrix->second});
    typed.insert(typed_operand(node));
  }
  const std::map<std::string, TensorInfo> types = types_of(model, typed);
  for (Product& product : products) {
    const TensorInfo& type = types.at(typed_operand(product.node));
    product.dtype = type.dtype;
    product.is_quantized = !is_float(model.weights.at(product.weight).value.dtype());
    const auto is_known = [](const Extent& extent) {
      return std::holds_alternative<int64_t>(extent);
    };
    if (is_packed(product.node)) {
      product.depth = product.node.integer("K", 0);
      product.columns = product.node.integer("N", 0);
    } else if (type.shape.size() == 2 && std::ranges::all_of(type.shape, is_known)) {
      const size_t rows = product.node.integer("transB", 0) != 0 ? 1 : 0;
      product.depth = std::get<int64_t>(type.shape[rows]);
      product.columns = std::get<int64_t>(type.shape[1 - rows]);
    }
  }
  std::erase_if(products, [](const Product& product) {
    return product.depth == 0 || product.columns == 0 || !is_float(product.dtype);
  });
  return products;
}

// However a matrix is stored, multiplying the identity by it gives its elements.
std::vector<Tensor> matrices_of(const edit::Model& model, const std::vector<Product>& products) {
  if (products.empty()) return {};
  edit::Model probe = model;
  std::map<std::pair<DataType, int64_t>, std::string> names;
  NamedTensors identities;
  const edit::Names outputs = map_each(products, [&](const Product& product) {
    std::string& name = names[{product.dtype, product.depth}];
    if (name.empty()) {
      name = probe.fresh_name("identity");
      identities[name] = identity_matrix(product.dtype, product.depth);
      probe.inputs.push_back(
          {name, onnx::encode::value_info(name, product.dtype, {product.depth, product.depth})});
    }
    edit::Node node = product.node;
    node.inputs = part(node.inputs, 0, is_packed(node) ? kPackedBias : 2);
    node.inputs[0] = name;
    node.attributes.erase("accuracy_level");
    node.outputs = {node.name = probe.fresh_name(node.name)};
    return probe.nodes.emplace_back(std::move(node)).name;
  });
  return compile(part_giving(std::move(probe), outputs), {.tuned = false}).run(identities);
}

void add_with_matrix(edit::Model& model, const Product& product, const std::string& input,
                     const std::string& matrix) {
  edit::Node node = product.node;
  if (!is_packed(node)) {
    node.inputs[0] = input;
    node.inputs[1] = matrix;
    node.attributes.erase("transB");
    node.attributes.erase("alpha");
    model.nodes.push_back(node);
    return;
  }
  const std::string sums = model.add_node("MatMul", {input, matrix}, node.name).name;
  if (node.has_input(kPackedBias))
    model.add_node("Add", {sums, node.inputs[kPackedBias]}, node.name);
  model.nodes.back().outputs = node.outputs;
}

}  // namespace minitvm::training
