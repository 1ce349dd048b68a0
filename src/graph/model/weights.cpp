// An exporter that changes a weight, as PyTorch's does when it transposes a linear layer's, gives
// it a name such as "onnx::MatMul_787". The node that reads it, the bias that is added next or the
// exporter's metadata still says which layer it belongs to.

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "graph/model/source.h"

namespace minitvm {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kBias = ".bias";

bool is_made_up(const std::string& name) {
  return name.find('.') == std::string::npos && name.find_first_of(kDigits) != std::string::npos;
}

/// Gives "layer1.0.conv" for the node "/layer1/layer1.0/conv/Conv", and "" for a name that is no
/// such path.
std::string layer_in_path(const std::string& node) {
  std::vector<std::string> scopes;
  size_t start = 0;
  for (size_t end = node.find('/'); end != std::string::npos; end = node.find('/', start)) {
    const std::string scope = node.substr(start, end - start);
    // PyTorch repeats the name of a list of layers in each of its members.
    if (!scopes.empty() && scope.starts_with(scopes.back() + ".")) scopes.pop_back();
    if (!scope.empty()) scopes.push_back(scope);
    start = end + 1;
  }
  return join(scopes, ".");
}

class Aliases {
 public:
  explicit Aliases(const ir::Module& module) {
    for (size_t i = 0; i < module.inputs.size(); ++i) {
      if (module.inputs[i].weight) fixed_.emplace(module.entry().body.params[i], &module.inputs[i]);
    }
    ir::for_each_node(module.entry().body, [&](const ir::Node& node) { visit(node); });
  }

  std::string of(const std::string& name, const OnnxSource& source) const {
    if (!is_made_up(name) || !first_uses_.contains(name)) return "";
    const auto& [node, is_bias] = first_uses_.at(name);
    std::string layer = layer_in_path(node->source);
    if (layer.empty() && layers_by_bias_.contains(node)) layer = layers_by_bias_.at(node);
    if (layer.empty() && source.layers.contains(node->source))
      layer = source.layers.at(node->source);
    if (layer.empty()) return "";
    // A quantizer adds endings such as "_scale", which tell a layer's tensors apart.
    const std::string ending = name.substr(name.find_last_of(kDigits) + 1);
    return layer + (is_bias ? ".bias" : ".weight") + (ending.starts_with('_') ? ending : "");
  }

 private:
  struct Use {
    const ir::Node* node;
    bool is_bias;
  };

  void visit(const ir::Node& node) {
    if (node.results.empty()) return;
    const auto is_fixed = [&](ir::Value value) { return fixed_.contains(value); };
    if (std::ranges::all_of(node.operands, is_fixed)) {
      // A weight is still itself after a transpose, a cast or dequantizing.
      const ir::Input* weight = node.operands.empty() ? nullptr : fixed_.at(node.operands[0]);
      fixed_.emplace(node.results[0], weight);
      return;
    }
    makers_.emplace(node.results[0], &node);
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ir::Input* input = is_fixed(node.operands[i]) ? fixed_.at(node.operands[i]) : nullptr;
      if (input != nullptr) note_use(*input, node, i);
    }
  }

  void note_use(const ir::Input& input, const ir::Node& node, size_t operand) {
    const Tensor& tensor = input.weight.value();
    if (tensor.shape().empty()) return;
    const bool is_sum = is_tagged(node, "onnx.Add") && node.operands.size() == 2;
    // The third operand of MatMulNBits and MatMulBnb4 holds the matrix's scales.
    const auto* op = node.as<ir::Composite>();
    const bool is_product = op != nullptr && op->tag.find(".MatMul") != std::string::npos;
    const bool is_bias = (is_sum || (operand == 2 && !is_product)) && tensor.shape().size() == 1 &&
                         is_float(tensor.dtype());
    first_uses_.emplace(input.name, Use{&node, is_bias});
    if (!input.name.ends_with(kBias)) return;
    const auto maker = is_sum ? makers_.find(node.operands[1 - operand]) : makers_.end();
    layers_by_bias_.emplace(maker != makers_.end() ? maker->second : &node,
                            input.name.substr(0, input.name.size() - kBias.size()));
  }

  /// The values that no data leads to, each with the weight that it is, if it is one.
  std::map<ir::Value, const ir::Input*> fixed_;
  std::map<ir::Value, const ir::Node*> makers_;
  /// The first node that applies each weight to data.
  std::map<std::string, Use> first_uses_;
  std::map<const ir::Node*, std::string> layers_by_bias_;
};

}  // namespace

std::vector<WeightInfo> Graph::weights() const {
  const Aliases aliases(module_of(*this));
  std::vector<WeightInfo> infos;
  for (const auto& [name, weight, overridable] : module_of(*this).inputs) {
    if (!weight || name == ir::kSeedWeight) continue;
    const Shape& shape = weight->shape();
    infos.push_back({{name, weight->dtype(), {shape.begin(), shape.end()}},
                     onnx_source_of(*this) ? aliases.of(name, *onnx_source_of(*this)) : ""});
  }
  return infos;
}

}  // namespace minitvm
