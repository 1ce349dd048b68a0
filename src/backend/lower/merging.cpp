#include "backend/lower/merging.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/lower/grouping.h"
#include "backend/schedule/cost/core.h"
#include "graph/ir/markers.h"

namespace minitvm::lower {
namespace {

using namespace ir;

/// With fewer rows than this, a task could not fill its register tiles.
constexpr int64_t kLeastRows = 16;

class Chainer {
 public:
  Chainer(const Fusion& fusion, const Machine& machine, Placements& placements)
      : fusion_(fusion), machine_(machine), placements_(placements) {
    for (size_t i = 0; i < placements.size(); ++i) {
      const auto value = static_cast<Value>(i);
      if (can_move(value)) feeders_.emplace(*placements[i].only_reader, value);
    }
  }

  /// Joins whatever leads up to the product of the kernel with this root.
  void extend(Value root) {
    const Node& second = *placements_[id(root)].product;
    const Value operand = fusion_.storage(second.operands[0]);
    if (chained_.contains(root) || !can_move(operand) ||
        !has_same_rows(operand, second.operands[0])) {
      return;
    }
    Values links = links_up_to(operand);
    const Node* first = placements_[id(links.back())].product;
    const bool is_attention = is_tagged(second, kSoftmaxProduct);
    if (first == nullptr || chained_.contains(links.back()) ||
        !has_same_rows(first->results[0], operand) ||
        !(are_batches(*first, second) || overflows_cache(*first, operand, second))) {
      links =
          is_attention && placements_[id(operand)].product == nullptr ? Values{operand} : Values();
    }
    for (const Value link : links) placements_[id(link)].form = Form::Staged;
    chained_.insert(links.begin(), links.end());
    if (!links.empty() || is_attention) chained_.insert(root);
  }

  /// How much a chain that ends in this root's product would save. A kernel has at most two
  /// products, so the pairs that save the most are joined first.
  double saving(Value root) const {
    const Node& second = *placements_[id(root)].product;
    return is_tagged(second, kSoftmaxProduct) ? INFINITY : bytes(second.operands[0]);
  }

 private:
  /// Whether the value is a kernel's root that could become a stage of the kernel that reads it.
  bool can_move(Value value) const {
    const Node* node = fusion_.definition(value);
    const Placement& placement = placements_[id(value)];
    return node != nullptr && fusion_.roots_kernel(*node) && placement.only_reader &&
           !placement.is_result && node->is<Map, Cast, Contract, Conv>();
  }

  /// Whether a few rows of one value are a few rows of the other, with no reshape between.
  bool has_same_rows(Value a, Value b) const {
    const auto matrix = [&](Value x) { return part(shape(x), shape(x).size() - 2); };
    return shape(a).size() >= 2 && shape(b).size() >= 2 && matrix(a) == matrix(b);
  }

  /// Gives the operand. If its kernel has no product, the root of a product's kernel that leads to
  /// it follows, if there is one of the same shape.
  Values links_up_to(Value operand) const {
    if (placements_[id(operand)].product != nullptr) return {operand};
    for (auto [feeder, end] = feeders_.equal_range(operand); feeder != end; ++feeder) {
      const Value source = feeder->second;
      if (placements_[id(source)].product != nullptr && shape(source) == shape(operand)) {
        return {operand, source};
      }
    }
    return {operand};
  }

  /// Whether both nodes multiply matrices of which neither is a weight. What lies between those is
  /// often a model's largest tensor, and has sizes that are known only at run time.
  bool are_batches(const Node& first, const Node& second) const {
    const auto is_batch = [&](const Node& node) {
      const auto* op = node.as<Contract>();
      const Dims& result = shape(node.results[0]);
      return op != nullptr && op->depth == 1 && std::ssize(result) == op->batch + 2 &&
             result[op->batch].range().high >= kLeastRows && !has_weights(node);
    };
    if (is_tagged(second, kSoftmaxProduct)) return first.is<Contract>();
    return is_batch(first) && is_batch(second);
  }

  /// Whether the operand between two layers overflows a core's cache, while their weights fit it.
  bool overflows_cache(const Node& first, Value operand, const Node& second) const {
    const schedule::Core core(machine_);
    return !machine_.device && works_by_rows(first) && works_by_rows(second) &&
           !core.keeps_close(bytes(operand)) &&
           core.keeps_close(bytes(first.operands[1]) + bytes(second.operands[1]));
  }

  /// Whether the node is a dense layer, or a pointwise or depthwise convolution of an image.
  bool works_by_rows(const Node& node) const {
    if (!node.is<Contract, Conv>() || !has_weights(node) || shape(node.results[0]).size() < 2 ||
        estimate(shape(node.results[0]).rbegin()[1]) < kLeastRows) {
      return false;
    }
    if (const auto* op = node.as<Contract>()) return op->batch == 0 && op->depth == 1;
    const auto& op = *node.as<Conv>();
    const Dims& filter = shape(node.operands[1]);
    const bool is_pointwise = product(part(filter, 0, op.strides.size())) == 1 && op.groups == 1 &&
                              op.strides == Ints{1, 1} && op.low == Dims(2) && op.high == Dims(2);
    const bool is_depthwise = filter.rbegin()[1] == 1 && filter.back() == op.groups;
    return op.strides.size() == 2 && (is_pointwise || is_depthwise);
  }

  bool has_weights(const Node& node) const {
    const Node* right = fusion_.definition(node.operands[1]);
    return right != nullptr && right->is<Constant>();
  }
  const Dims& shape(Value value) const { return fusion_.type(value).shape; }
  double bytes(Value value) const {
    return static_cast<double>(estimate(product(shape(value))) *
                               size_of(fusion_.type(value).dtype));
  }

  const Fusion& fusion_;
  const Machine& machine_;
  Placements& placements_;
  /// The roots that can move, by the kernel that reads them.
  std::multimap<Value, Value> feeders_;
  /// The values that are in a chain already.
  std::set<Value> chained_;
};

bool is_elementwise(const Fusion& fusion, const Placements& placements, Value root) {
  const Node* node = fusion.definition(root);
  return node != nullptr && node->is<Map, Cast>() && fusion.roots_kernel(*node) &&
         placements[id(root)].stages == 0;
}

std::vector<int> count_uses(const Function& function) {
  std::vector<int> uses(function.types.size());
  const auto count = [&](const Values& values) {
    for (const Value value : values) ++uses[id(value)];
  };
  count(function.body.results);
  for_each_node(function.body, [&](const Node& node) {
    count(node.operands);
    for (const Region& region : node.regions) count(region.results);
  });
  return uses;
}

/// A value that several outputs read, such as a clipped gradient, was stored for their kernels. Now
/// that those are one, it need not be.
void inline_shared_operands(const Fusion& fusion, Placements& placements, Value root,
                            const std::vector<int>& uses) {
  Placement& kernel = placements[id(root)];
  std::map<Value, int> seen;
  for (Values pending{root}; !pending.empty();) {
    const Node& node = *fusion.definition(pending.back());
    pending.pop_back();
    for (const Value x : node.operands) {
      const Node* source = fusion.definition(x);
      if (source == nullptr || !source->is<Map, Cast>()) continue;
      Placement& own = placements[id(x)];
      const int count = ++seen[x];
      if (contains(kernel.other_outputs, x) && count == 1) pending.push_back(x);
      if (count != uses[id(x)]) continue;
      if (is_elementwise(fusion, placements, x) && own.other_outputs.empty() &&
          kernel.nodes + own.nodes <= kMaxNodes) {
        own.form = Form::Inlined;
        kernel.nodes += own.nodes;
      }
      if (own.form == Form::Inlined) pending.push_back(x);
    }
  }
}

}  // namespace

void chain_products(const Fusion& fusion, const Machine& machine, Placements& placements) {
  Chainer chainer(fusion, machine, placements);
  Values roots;
  for (size_t i = 0; i < placements.size(); ++i) {
    if (placements[i].product != nullptr) roots.push_back(static_cast<Value>(i));
  }
  std::ranges::sort(roots, {},
                    [&](Value root) { return std::pair(-chainer.saving(root), id(root)); });
  for (const Value root : roots) chainer.extend(root);
}

void share_outputs(const Fusion& fusion, Placements& placements) {
  constexpr size_t kMostOthers = 7;
  for (size_t i = placements.size(); i-- > 0;) {
    const auto value = static_cast<Value>(i);
    Placement& own = placements[i];
    if (!own.is_result || !own.only_reader || !own.is_read_elementwise) continue;
    const Value root = *own.only_reader;
    Placement& kernel = placements[id(root)];
    if (is_elementwise(fusion, placements, value) && is_elementwise(fusion, placements, root) &&
        fusion.type(value).shape == fusion.type(root).shape &&
        kernel.nodes + own.nodes <= kMaxNodes && kernel.other_outputs.size() < kMostOthers) {
      own.form = Form::AlsoStored;
      kernel.nodes += own.nodes;
      kernel.other_outputs.insert(kernel.other_outputs.begin(), value);
    }
  }
  const std::vector<int> uses = count_uses(fusion.function());
  for (size_t i = 0; i < placements.size(); ++i) {
    if (!placements[i].other_outputs.empty())
      inline_shared_operands(fusion, placements, static_cast<Value>(i), uses);
  }
}

void round_in_producers(const Fusion& fusion, Placements& placements) {
  const std::function<void(const Region&)> visit = [&](const Region& region) {
    for (const Node& node : region.nodes) {
      if (is_host_node(node)) std::ranges::for_each(node.regions, visit);
      if (!node.is<Cast>() || node.as<Cast>()->to != DataType::BFloat16) continue;
      Placement& own = placements[id(node.results[0])];
      const Node* source = fusion.definition(node.operands[0]);
      const bool is_near = source >= region.nodes.data() && source < &node;
      if (fusion.roots_kernel(node) && !own.is_result && own.other_outputs.empty() && is_near &&
          source->is<Map>() && fusion.roots_kernel(*source)) {
        own.form = Form::AlsoStored;
        placements[id(node.operands[0])].other_outputs.push_back(node.results[0]);
      }
    }
  };
  visit(fusion.function().body);
}

}  // namespace minitvm::lower
