// Carrying the changes that quantization made to a graph over to the file that it came from.
// transform/quantize/editor.h says how they are marked.

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "graph/model/source.h"
#include "onnx/edit.h"
#include "onnx/export.h"
#include "onnx/export/marked.h"
#include "onnx/import.h"
#include "onnx/message.h"
#include "support/base/error.h"
#include "transform/optimize/use_def.h"
#include "transform/quantize/editor.h"

namespace minitvm::onnx::edit {
namespace {

using quantize::setting_of;

/// The first opset with a scale for each channel, and the first with blocks and with 4 bits.
constexpr int64_t kChannelOpset = 13;
constexpr int64_t kBlockOpset = 21;
/// ReduceSum takes its axes as an input in all of those, and other reductions from this one on.
constexpr int64_t kAxesAsInputOpset = 18;

bool is_four_bits(const ir::Node& node) { return setting_of<int64_t>(node, quantize::kFourBits); }

constexpr std::string_view kMicrosoft = "com.microsoft";

bool is_microsofts(const ir::Node& marked) { return op_type_of(marked).starts_with(kMicrosoft); }

int64_t opset_for(const ir::Module& module) {
  bool is_recent = false;
  for_each_node(module.entry().body, [&](const ir::Node& node) {
    is_recent |= quantize::is_marked(node) && !is_microsofts(node) &&
                 (is_four_bits(node) || setting_of<int64_t>(node, "block_size") != nullptr);
  });
  return is_recent ? kBlockOpset : kChannelOpset;
}

void store_in_four_bits(Weight& weight) {
  weight.type = weight.value.dtype() == DataType::Int8 ? ElementType::Int4 : ElementType::UInt4;
}

/// Turns the marked nodes of a module into replacements for the nodes of its file.
class Patcher {
 public:
  Patcher(Model& model, const ir::Module& module, int64_t opset)
      : model_(model), use_def_(module, module.entry()), opset_(opset) {
    model.edit_graphs([&](const std::vector<Node>& nodes) {
      for (const Node& node : nodes) originals_.emplace(node.name, node);
    });
  }

  /// Says whether every run of marked nodes in the region stands for one node of the file.
  bool add_region(const ir::Region& region) {
    std::vector<const ir::Node*> run;
    for (const ir::Node& node : region.nodes) {
      if (quantize::is_marked(node)) {
        if (!run.empty() && run[0]->source != node.source && !add_run(std::exchange(run, {}))) {
          return false;
        }
        run.push_back(&node);
      } else if (optimize::is_container(node)) {
        if (!run.empty() && !add_run(std::exchange(run, {}))) return false;
        const auto add = [&](const ir::Region& inner) { return add_region(inner); };
        if (!std::ranges::all_of(node.regions, add)) return false;
      }
    }
    return run.empty() || add_run(run);
  }

  bool add_folded(const std::string& name, int64_t input) {
    if (originals_.count(name) != 1) return false;
    const Node& node = originals_.find(name)->second;
    replacements_[name] = {{"Identity", {node.inputs.at(input)}, {node.outputs.at(0)}, name}};
    return true;
  }

  void apply() {
    model_.edit_graphs([&](std::vector<Node>& nodes) {
      for (const Node& node : std::exchange(nodes, {})) {
        const auto found = replacements_.find(node.name);
        append(nodes, found != replacements_.end() ? found->second : std::vector{node});
      }
    });
  }

 private:
  bool add_run(const std::vector<const ir::Node*>& run) {
    const std::string& source = run[0]->source;
    if (originals_.count(source) != 1 || replacements_.contains(source)) return false;
    const Node& original = originals_.find(source)->second;
    const auto is_original = [&](const ir::Node* node) {
      return ir::is_tagged(*node, "onnx." + original.op_type) || is_microsofts(*node);
    };
    if (std::ranges::none_of(run, is_original)) return false;

    std::vector<Node>& nodes = replacements_[source];
    for (const ir::Node* marked : run) {
      Node node = written(*marked, original);
      node.outputs =
          marked == run.back() ? original.outputs : Names{model_.fresh_name(node.name + "_output")};
      names_[marked->results.at(0)] = node.outputs[0];
      nodes.push_back(std::move(node));
    }
    return true;
  }

  Node written(const ir::Node& marked, const Node& original) {
    const Ints& positions = *setting_of<Ints>(marked, quantize::kFileInputs);
    const Names inputs = map_each(sequence(0, positions.size()), [&](int64_t i) {
      return positions[i] >= 0 ? original.inputs.at(positions[i]) : name_of(marked, i);
    });
    if (const auto* count = setting_of<int64_t>(marked, quantize::kFileOperands)) {
      Node node = original;
      if (*count != std::ssize(inputs)) node.inputs.resize(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        node.inputs.at(quantize::input_position(marked, i)) = inputs[i];
      }
      return node;
    }

    const std::string op_type =
        op_type_of(marked).substr(is_microsofts(marked) ? kMicrosoft.size() + 1 : 0);
    Node node{op_type, inputs, {}, model_.fresh_name(marked.source + "_" + op_type)};
    if (is_microsofts(marked)) model_.import_domain(node.domain = kMicrosoft);
    for (const auto& [name, value] : attributes_of(marked)) {
      if (name == "axes" && (opset_ >= kAxesAsInputOpset || op_type == "ReduceSum")) {
        const Ints& axes = std::get<Ints>(value);
        node.inputs.push_back(
            model_.add_weight(node.name + "_axes", {Tensor::of({std::ssize(axes)}, axes)}));
      } else {
        node.attributes[name] = encode::attribute(name, value);
      }
    }
    if (is_four_bits(marked)) {
      for (const size_t i : {0, 2}) store_in_four_bits(model_.weights.at(inputs.at(i)));
    }
    return node;
  }

  /// An operand that the file's node did not have is a marked node's result or a new initializer.
  std::string name_of(const ir::Node& marked, size_t operand) {
    const ir::Value value = use_def_.origin(marked.operands[operand]);
    const auto [entry, is_new] = names_.try_emplace(value);
    if (!is_new) return entry->second;
    const Tensor* tensor = use_def_.tensor(value);
    ensure(tensor != nullptr, "a marked node reads a value that has no name in the file");
    const ir::Input* input = use_def_.input(value);
    const std::string wish = input != nullptr ? input->name : marked.source + "_constant";
    const auto held = model_.weights.find(wish);
    const bool is_held =
        held != model_.weights.end() && held->second.value.data() == tensor->data();
    return entry->second = is_held ? wish : model_.add_weight(wish, {*tensor});
  }

  Model& model_;
  optimize::UseDef use_def_;
  int64_t opset_;
  std::multimap<std::string, Node> originals_;
  std::map<std::string, std::vector<Node>> replacements_;
  std::map<ir::Value, std::string> names_;
};

/// A folded node is an Identity at first. Where nothing else reads its input, the node before it
/// can give its output instead.
void merge_folded(Model& model, const std::map<std::string, int64_t>& folded) {
  const auto uses = model.uses();
  model.edit_graphs([&](std::vector<Node>& nodes) {
    std::map<std::string, size_t> producers;
    for (Node& node : std::exchange(nodes, {})) {
      const bool merges = folded.contains(node.name) && producers.contains(node.inputs.at(0)) &&
                          uses.at(node.inputs[0]) == 1;
      const size_t place = merges ? producers.at(node.inputs[0]) : nodes.size();
      if (node.outputs.size() == 1) producers[node.outputs[0]] = place;
      if (merges) {
        nodes[place].outputs = node.outputs;
      } else {
        nodes.push_back(std::move(node));
      }
    }
  });
}

}  // namespace

bool is_edited(const Graph& graph) {
  const auto& source = onnx_source_of(graph);
  return (source && !source->folded.empty()) || quantize::has_marks(module_of(graph));
}

bool Model::patch(const Graph& graph) {
  const ir::Module& module = module_of(graph);
  const auto& folded = onnx_source_of(graph)->folded;
  if (upgrade(opset_for(module))) return false;
  Patcher patcher(*this, module, opset_);
  const auto add_folded = [&](const auto& node) {
    return patcher.add_folded(node.first, node.second);
  };
  if (!patcher.add_region(module.entry().body) || !std::ranges::all_of(folded, add_folded)) {
    return false;
  }
  patcher.apply();
  merge_folded(*this, folded);
  remove_unread();

  // Nodes that the importer had no need of may still read a weight that is gone. If they read only
  // its shape or its type, any tensor of that shape will do.
  std::map<std::string, int> reads_left = uses();
  edit_graphs([&](const std::vector<Node>& all) {
    for (const Node& node : all) {
      if (node.is("Shape") || node.is("Size") || node.is("CastLike"))
        --reads_left[node.inputs.back()];
    }
  });
  for (const std::string& name : spent_) {
    if (!reads_left.contains(name)) continue;
    if (reads_left.at(name) > 0 || floats(name) == nullptr) return false;
    const Shape shape = weights.extract(name).mapped().value.shape();
    const std::string sizes = add_weight(name + "_shape", {Tensor::of({std::ssize(shape)}, shape)});
    nodes.insert(nodes.begin(), {"ConstantOfShape", {sizes}, {name}, fresh_name(name)});
  }
  return true;
}

void Model::read_exported(const Graph& graph) {
  const ir::Module& module = module_of(graph);
  std::string bytes = exported_bytes(module);
  if (const auto& source = onnx_source_of(graph)) {
    const auto metadata = Message(source->skeleton).strings(ModelProto::MetadataProps);
    bytes += Message().add(ModelProto::MetadataProps, metadata).take();
  }
  read(read_model(std::as_bytes(std::span(bytes)), std::nullopt));
  if (const auto obstacle = upgrade(opset_for(module))) {
    fail("cannot write {} in opset {}", *obstacle, opset_for(module));
  }
  const optimize::UseDef use_def(module, module.entry());
  for_each_node(module.entry().body, [&](const ir::Node& node) {
    if (!is_four_bits(node)) return;
    const ir::Input* integers = use_def.input(node.operands.at(0));
    const ir::Input* zero_points = use_def.input(node.operands.at(2));
    if (integers == nullptr || zero_points == nullptr || !weights.contains(integers->name)) return;
    store_in_four_bits(weights.at(integers->name));
    store_in_four_bits(weights.at(zero_points->name));
  });
  remove_unread();
}

}  // namespace minitvm::onnx::edit
