// This file upgrades a model's nodes to a later opset, one by one.

#include <array>
#include <utility>

#include "onnx/edit.h"
#include "onnx/message.h"

namespace minitvm::onnx::edit {
namespace {

constexpr int64_t kOldestKnown = 7;

/// An attribute that became an input.
struct Move {
  std::string_view ops;
  int64_t since;
  const char* attribute;
  size_t input;
  bool is_float = false;
};

constexpr std::array<Move, 12> kMoves{{
    {" Slice ", 10, "starts", 1},
    {" Slice ", 10, "ends", 2},
    {" Slice ", 10, "axes", 3},
    {" TopK ", 10, "k", 1},
    {" Clip ", 11, "min", 1, true},
    {" Clip ", 11, "max", 2, true},
    {" Pad ", 11, "pads", 1},
    {" Pad ", 11, "value", 2, true},
    {" Dropout ", 12, "ratio", 1, true},
    {" Squeeze Unsqueeze ReduceSum ", 13, "axes", 1},
    {" Split ", 13, "split", 1},
    {" ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare ",
     18, "axes", 1},
}};

/// Operators that changed in other ways, and when.
struct Change {
  std::string_view ops;
  int64_t since;
};
constexpr Change kSoftmax{" Softmax LogSoftmax Hardmax ", 13};
constexpr Change kSplit{" Split ", 18};
constexpr Change kBatchNorm{" BatchNormalization ", 9};
constexpr std::array<Change, 6> kBreaks{{{" Scan ", 9},
                                         {" Upsample ", 10},
                                         {" Resize Scatter ", 11},
                                         {" RoiAlign ", 16},
                                         {" DFT GridSample ", 20},
                                         {" GroupNormalization ", 21}}};

bool meets(const Node& node, const auto& change, int64_t from, int64_t to) {
  return from < change.since && change.since <= to && node.domain.empty() &&
         change.ops.find(" " + node.op_type + " ") != std::string_view::npos;
}

}  // namespace

std::optional<std::string> Model::upgrade(int64_t opset) {
  if (opset <= opset_) return std::nullopt;
  if (has_functions_) return "functions";
  if (opset_ < kOldestKnown) return "its operators";
  std::optional<std::string> obstacle;
  Model probe = *this;
  for (const Node& node : nodes) {
    const auto breaks = [&](const Node& each, const auto& changes) {
      if (std::ranges::any_of(
              changes, [&](const auto& change) { return meets(each, change, opset_, opset); }))
        obstacle = each.op_type;
    };
    breaks(node, kBreaks);
    for_each_inner_node(node, [&](const Node& inner) {
      breaks(inner, kBreaks);
      breaks(inner, kMoves);
      breaks(inner, std::array{kSoftmax, kSplit, kBatchNorm});
    });
    if (meets(node, kSoftmax, opset_, opset)) {
      const std::string& name = node.outputs.at(0);
      probe.outputs.push_back({name, Message().add(ValueInfoProto::Name, name).take()});
    }
  }
  if (obstacle) return obstacle;
  std::map<std::string, size_t> ranks;
  if (probe.outputs.size() > outputs.size()) {
    for (const TensorInfo& info : probe.graph().outputs()) ranks[info.name] = info.shape.size();
  }
  for (Node& node : std::exchange(nodes, {})) upgrade(std::move(node), opset, ranks);
  opset_ = opset;
  ir_version_ = std::max<int64_t>(ir_version_, opset < 19 ? 8 : 10);
  return std::nullopt;
}

void Model::upgrade(Node node, int64_t opset, const std::map<std::string, size_t>& ranks) {
  for (const Move& move : kMoves) {
    if (!meets(node, move, opset_, opset) || !node.attributes.contains(move.attribute)) continue;
    const Ints values =
        node.is("TopK") ? Ints{node.integer("k", 0)} : node.integers(move.attribute);
    const Tensor value =
        move.is_float ? Tensor::of<float>({}, {static_cast<float>(node.number(move.attribute, 0))})
                      : Tensor::of({std::ssize(values)}, values);
    node.attributes.erase(move.attribute);
    node.inputs.resize(std::max(node.inputs.size(), move.input + 1));
    node.inputs[move.input] =
        add_weight(node.name + "_" + move.attribute, {.value = value, .is_node = true});
  }
  if (meets(node, kBatchNorm, opset_, opset)) node.attributes.erase("spatial");
  if (meets(node, kSplit, opset_, opset) && !node.has_input(1))
    node.set("num_outputs", std::ssize(node.outputs));
  if (!meets(node, kSoftmax, opset_, opset)) {
    nodes.push_back(std::move(node));
    return;
  }
  // Before opset 13, softmax worked on all the axes from `axis` on.
  const int64_t axis = node.integer("axis", 1);
  node.set("axis", -1);
  if (axis == -1 || std::cmp_equal(axis + 1, ranks.at(node.outputs[0]))) {
    nodes.push_back(std::move(node));
    return;
  }
  const std::string shape = fresh_name(node.name + "_shape");
  const std::string flat = fresh_name(node.name + "_flat");
  const std::string rows = fresh_name(node.name + "_rows");
  nodes.push_back({"Shape", node.inputs, {shape}, shape});
  nodes.push_back(
      Node{"Flatten", std::exchange(node.inputs, {flat}), {flat}, flat}.set("axis", axis));
  const Names results = std::exchange(node.outputs, {rows});
  nodes.push_back(std::move(node));
  nodes.push_back({"Reshape", {rows, shape}, results, rows});
}

}  // namespace minitvm::onnx::edit
