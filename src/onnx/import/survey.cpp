#include "onnx/import/survey.h"

#include <map>
#include <string>

#include "onnx/import/ops/table.h"
#include "onnx/node_limit.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const proto::Model& model) : model_(model) {}

  Survey run() && {
    survey_.nodes = count(model_.graph, 0);
    constexpr size_t kNamesShown = 5;
    std::string lines;
    for (const auto& [op, nodes] : unsupported_) {
      lines += fmt::format("\n  {}, in {}", op, join(part(nodes, 0, kNamesShown)));
      if (nodes.size() > kNamesShown)
        lines += fmt::format(" and {} more", nodes.size() - kNamesShown);
    }
    if (!lines.empty()) fail("the model uses operators that are not supported:{}", lines);
    return std::move(survey_);
  }

 private:
  int64_t count(const proto::Graph& graph, int depth) {
    if (depth > proto::kMaxNesting) {
      fail("the model's graphs and functions nest more than {} deep", proto::kMaxNesting);
    }
    if (graph.has_sparse_initializers) fail("sparse initializers are not supported");
    for (const proto::ValueInfo& output : graph.outputs) survey_.used_names.insert(output.name);
    int64_t total = 0;
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
      const proto::Node& node = graph.nodes[i];
      survey_.used_names.insert(node.inputs.begin(), node.inputs.end());
      total += 1 + count_called(node, i, depth) + count_inner(node.attributes, depth);
      expect_nodes_in_limit(total);
    }
    return total;
  }

  int64_t count_inner(const proto::Attributes& attributes, int depth) {
    int64_t total = 0;
    for (const auto& [name, attribute] : attributes) {
      if (const auto* inner = std::get_if<proto::Graph>(&attribute))
        total += count(*inner, depth + 1);
    }
    return total;
  }

  int64_t count_called(const proto::Node& node, size_t position, int depth) {
    if (const proto::Function* function = find_function(model_, node)) {
      if (!sizes_.contains(function)) {
        const int64_t size = count(function->graph, depth + 1);
        sizes_[function] = size + count_inner(function->defaults, depth + 1);
      }
      return sizes_[function];
    }
    if (const Operator* op = find_operator(node)) {
      const bool has_mode = node.inputs.size() > 2 && !node.inputs[2].empty();
      survey_.is_random = survey_.is_random || op->trait == Trait::Random ||
                          (op->trait == Trait::RandomInTraining && has_mode);
    } else {
      unsupported_[full_name(node)].push_back(fmt::format("'{}'", source_of(node, position)));
    }
    return 0;
  }

  const proto::Model& model_;
  Survey survey_;
  /// For each operator that is not supported, this holds the names of its nodes.
  std::map<std::string, std::vector<std::string>> unsupported_;
  std::map<const proto::Function*, int64_t> sizes_;
};

void fill_in(proto::Graph& graph, const proto::Attributes& given,
             const std::set<std::string_view>& absent) {
  for (proto::Node& node : graph.nodes) {
    for (std::string_view& input : node.inputs) {
      if (absent.contains(input)) input = {};
    }
    proto::Attributes attributes;
    for (auto& [name, attribute] : node.attributes) {
      if (auto* inner = std::get_if<proto::Graph>(&attribute)) fill_in(*inner, given, absent);
      const auto* reference = std::get_if<proto::Reference>(&attribute);
      if (reference == nullptr) {
        attributes.emplace(name, std::move(attribute));
      } else if (given.contains(reference->name)) {
        attributes.emplace(name, given.at(reference->name));
      }
    }
    node.attributes = std::move(attributes);
  }
}

}  // namespace

Survey survey_of(const proto::Model& model) { return Surveyor(model).run(); }

const proto::Function* find_function(const proto::Model& model, const proto::Node& node) {
  const auto found = model.functions.find({node.domain, node.op_type, node.overload});
  if (found == model.functions.end()) return nullptr;
  return node.domain.empty() && find_operator(node) != nullptr ? nullptr : &found->second;
}

proto::Graph instantiate(const proto::Function& function, const proto::Node& call) {
  proto::Graph graph = function.graph;
  if (call.inputs.size() > graph.inputs.size() || call.outputs.size() > graph.outputs.size()) {
    fail("the function has {} inputs and {} outputs", graph.inputs.size(), graph.outputs.size());
  }
  std::set<std::string_view> absent;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (i >= call.inputs.size() || call.inputs[i].empty()) absent.insert(graph.inputs[i].name);
  }
  proto::Attributes given = call.attributes;
  given.insert(function.defaults.begin(), function.defaults.end());
  fill_in(graph, given, absent);
  return graph;
}

}  // namespace minitvm::onnx
