#include <algorithm>
#include <ranges>

#include "backend/scalar/nest.h"
#include "graph/ir/debugging.h"
#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

class Sweeper {
 public:
  Sweeper(const Function& function, const Printing& prints)
      : function_(function), prints_(prints), live_(function.types.size()) {}

  /// Removes a region's dead nodes. It goes from the end, so that it sees every user before the
  /// values that it uses.
  void sweep(Region& region) {
    use(region.results);
    std::vector<Node> kept;
    for (Node& node : std::views::reverse(region.nodes)) {
      if (!is_needed(node)) continue;
      if (is_print(node)) {
        use(node.operands);
        kept.push_back(std::move(node));
        continue;
      }
      drop_dead_results(node);
      for (Region& inner : node.regions) sweep(inner);
      drop_dead_operands(node);
      if (node.is<Composite>()) {
        if (node.results.empty() && node.regions[0].nodes.empty()) continue;
        node.binds.clear();
        for (const Node& inner : node.regions[0].nodes) append(node.binds, inner.binds);
      }
      use(joined(node.operands, node.results));
      collect_symbols(node.op, symbols_);
      if (const auto* call = node.as<Call>()) callees.push_back(call->callee);
      if (is_tagged(node, kCustomVjp)) {
        for (const auto& [key, setting] : node.as<Composite>()->settings) {
          if (const auto* name = std::get_if<std::string>(&setting)) callees.push_back(*name);
        }
      }
      kept.push_back(std::move(node));
    }
    std::ranges::reverse(kept);
    region.nodes = std::move(kept);
  }

  std::vector<std::string> callees;

 private:
  void use(const Values& values) {
    for (const Value value : values) live_[id(value)] = true;
    for (const Dim& extent : extents_of(function_.types_of(values)))
      collect_symbols(extent, symbols_);
  }

  bool any_live(const Values& values) const {
    return std::ranges::any_of(values, [&](Value value) { return live_[id(value)]; });
  }
  bool is_live(const Symbol& symbol) const { return symbols_.contains(symbol); }

  /// A composite may hold requirements, which are never dead, and neither is what prints.
  bool is_needed(const Node& node) const {
    return (node.is<Require, Composite>() && !is_routine(node)) || prints_(node) ||
           any_live(node.results) ||
           std::ranges::any_of(node.binds, [&](const Symbol& s) { return is_live(s); }) ||
           has_failing_path(node);
  }

  /// Whether some path through a branch or a loop is known to end in an error. A gradient may need
  /// nothing from that path, and must not give an answer where its function has none.
  static bool has_failing_path(const Node& node) {
    const auto fails = [](const Node& inner) {
      return inner.is<Require>() && never(inner.as<Require>()->condition);
    };
    const auto has_one = [&](const Region& body) { return any_node(body, fails); };
    return node.is<If, While, Scan>() && std::ranges::any_of(node.regions, has_one);
  }

  /// Drops the unused results of a branch and the unused stacked results of a scan. A composite
  /// with no used result keeps only its requirements and prints.
  void drop_dead_results(Node& node) const {
    if (is_tagged(node, scalar::kScalars)) return;  // its loop may need any of them for memory
    if (node.is<Composite>() && !any_live(node.results)) {
      node.op =
          Composite{"requirements", is_silent(node) ? Settings{{kSilent, int64_t{1}}} : Settings{}};
      node.results = node.regions[0].results = {};
    }
    // A scan that stays only for its error keeps its results, since ONNX has no loop without any.
    if (!node.is<If, Scan>() ||
        (node.is<Scan>() && !any_live(node.results) && has_failing_path(node)))
      return;
    const size_t first = node.is<Scan>() ? node.as<Scan>()->carries : 0;
    for (size_t i = node.results.size(); i-- > first;) {
      Symbols bound = bare_symbols({function_.type(node.results[i])});
      std::erase_if(bound, [&](const Symbol& symbol) { return !contains(node.binds, symbol); });
      if (live_[id(node.results[i])] ||
          std::ranges::any_of(bound, [&](const Symbol& s) { return is_live(s); })) {
        continue;
      }
      std::erase_if(node.binds, [&](const Symbol& symbol) { return contains(bound, symbol); });
      node.results.erase(node.results.begin() + i);
      for (Region& region : node.regions) region.results.erase(region.results.begin() + i);
    }
  }

  /// Drops the unused sequences of a scan, and the unused operands of a composite that has no
  /// results left.
  void drop_dead_operands(Node& node) const {
    if (!node.is<Scan>() && !(node.is<Composite>() && node.results.empty())) return;
    const int64_t first = node.is<Scan>() ? node.as<Scan>()->carries : 0;
    Values& params = node.regions[0].params;
    for (auto i = std::ssize(params); i-- > first;) {
      if (live_[id(params[i])]) continue;
      params.erase(params.begin() + i);
      node.operands.erase(node.operands.begin() + i);
    }
  }

  const Function& function_;
  const Printing& prints_;
  std::vector<bool> live_;
  SymbolSet symbols_;
};

}  // namespace

Module remove_dead_code(const Module& module) {
  Module result{{}, module.inputs, module.outputs};
  const Printing prints(module);
  std::vector<std::string> reached{module.entry().name};
  for (size_t i = 0; i < reached.size(); ++i) {
    Function& function = result.functions.emplace_back(module.function(reached[i]));
    Sweeper sweeper(function, prints);
    sweeper.sweep(function.body);
    for (const std::string& callee : sweeper.callees) {
      if (!contains(reached, callee)) reached.push_back(callee);
    }
  }
  return result;
}

}  // namespace minitvm::optimize
