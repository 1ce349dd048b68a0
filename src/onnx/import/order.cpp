#include "onnx/import/order.h"

#include <functional>
#include <unordered_map>
#include <unordered_set>

namespace minitvm::onnx {
namespace {

/// A node also reads whatever its graphs do.
void add_names_read(const proto::Node& node, std::vector<std::string_view>& names) {
  append(names, node.inputs);
  for (const auto& [name, attribute] : node.attributes) {
    const auto* graph = std::get_if<proto::Graph>(&attribute);
    if (graph == nullptr) continue;
    std::vector<std::string_view> read =
        map_each(graph->outputs, std::mem_fn(&proto::ValueInfo::name));
    std::unordered_set<std::string_view> own;
    for (const proto::ValueInfo& input : graph->inputs) own.insert(input.name);
    for (const proto::Tensor& initializer : graph->initializers) own.insert(initializer.name);
    for (const proto::Node& inner : graph->nodes) {
      add_names_read(inner, read);
      own.insert(inner.outputs.begin(), inner.outputs.end());
    }
    std::erase_if(read, [&](std::string_view one) { return own.contains(one); });
    append(names, read);
  }
}

}  // namespace

Ints topological_order(const proto::Graph& graph) {
  std::unordered_map<std::string_view, int64_t> makers;
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) makers.emplace(output, i);
  }
  makers.erase("");

  // This is a depth-first search with a stack of its own, as a chain of nodes may be very long. It
  // ignores a cycle, in which some node then finds that its input is not defined.
  struct Visit {
    int64_t node;
    std::vector<std::string_view> waits_for;
  };
  Ints order;
  std::vector<bool> is_seen(graph.nodes.size());
  std::vector<Visit> stack;
  const auto visit = [&](int64_t node) {
    if (is_seen[node]) return;
    is_seen[node] = true;
    add_names_read(graph.nodes[node], stack.emplace_back(Visit{node}).waits_for);
  };
  for (int64_t i = 0; i < std::ssize(graph.nodes); ++i) {
    for (visit(i); !stack.empty();) {
      Visit& top = stack.back();
      if (top.waits_for.empty()) {
        order.push_back(top.node);
        stack.pop_back();
        continue;
      }
      const auto maker = makers.find(top.waits_for.back());
      top.waits_for.pop_back();
      if (maker != makers.end()) visit(maker->second);
    }
  }
  return order;
}

}  // namespace minitvm::onnx
