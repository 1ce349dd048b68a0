// Values are decided from the last to the first, each from how its users read it. Nothing is
// computed twice, except that moving elements about is free and is repeated in every user, as is
// one operation with a number, which costs less than a pass over memory.

#include "backend/lower/fusion.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "support/symbolic/axes.h"

namespace minitvm::lower {

using namespace ir;

namespace {

/// Limits that keep kernels quick to compile and recursion shallow, whatever the graph.
constexpr int kMaxDepth = 48;
constexpr int kReshapeDepth = 10;  // each one may double the size of an index
constexpr int kMaxStages = 12;
constexpr int kMaxNodes = 256;

constexpr Value kSeveral = static_cast<Value>(UINT32_MAX);

/// How the users of a value read it.
struct Demand {
  bool used = false;
  /// From memory, whatever the value is.
  bool stored = false;
  /// Through nothing but views: a product reads each element many times, in its hottest loop.
  bool direct = false;
  /// Some elements more than once.
  bool repeated = false;
  Value kernel{};
  /// The stage or view whose positions it is read at.
  Value path{};
  int depth = 0;

  void merge(const Demand& other) {
    if (!used) {
      *this = other;
      used = true;
      return;
    }
    stored |= other.stored;
    direct |= other.direct;
    repeated |= other.repeated || path != other.path;
    if (kernel != other.kernel) kernel = kSeveral;
    depth = std::max(depth, other.depth);
  }

  bool is_pointwise_in_root() const { return !repeated && !direct && path == kernel; }
};

/// The positions of the nodes that use each value.
using Users = std::unordered_map<Value, std::vector<size_t>>;
constexpr size_t kEnd = SIZE_MAX;

Users users_in(const Region& region) {
  Users users;
  for (size_t i = 0; i < region.nodes.size(); ++i) {
    for (const Value used : uses_of(region.nodes[i])) users[used].push_back(i);
  }
  for (const Value result : region.results) users[result].push_back(kEnd);
  return users;
}

bool is_product(const Node& node) { return node.is<Contract, Conv>(); }
bool is_view(const Node& node) { return node.is<Transpose, Broadcast, Slice, Window>(); }

}  // namespace

class FusionAnalysis {
 public:
  explicit FusionAnalysis(Fusion& fusion)
      : fusion_(fusion), facts_(fusion.function_.types.size()) {}

  void run(const Region& region) {
    for (const Value result : region.results) facts(result).demand.merge({.stored = true});
    const Users users = users_in(region);
    find_epilogues(region, users);
    find_chained_products(region, users);
    find_decoding(region);
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      if (!is_host_node(*node)) {
        decide(*node, region);
        continue;
      }
      for (const Region& inner : node->regions) run(inner);
      for (const Value operand : node->operands) facts(operand).demand.merge({.stored = true});
    }
  }

 private:
  struct Facts {
    Demand demand;
    /// Everything between some product and this value could be that product's epilogue.
    bool ends_epilogue = false;
    /// It is worked out, element by element, from constants; and those hold packed weights.
    bool is_constant = false;
    bool decodes = false;
    /// A later node updates it in place.
    bool is_updated = false;
    /// If it lies on the way from one product to the next, as attention's scores do, the second.
    const Node* chained_to = nullptr;
    // Of a kernel's root.
    const Region* region = nullptr;
    int stages = 0;
    int nodes = 0;
    int later_products = 0;
    const Node* product = nullptr;
  };

  Facts& facts(Value value) { return facts_[id(value)]; }
  DataType dtype(Value value) const { return fusion_.function_.type(value).dtype; }

  void find_epilogues(const Region& region, Users users) {
    for (const Node& product : region.nodes) {
      if (!is_product(product)) continue;
      const auto& first = users[product.results[0]];
      std::set<size_t> waiting(first.begin(), first.end());
      bool is_quantized = false;
      for (int steps = 0; steps < kMaxDepth && !waiting.empty(); ++steps) {
        const size_t next = waiting.extract(waiting.begin()).value();
        if (next == kEnd || !region.nodes[next].is<Map, Cast, Reshape>()) break;
        const Value result = region.nodes[next].results[0];
        // What has been quantized is stored as bytes, not as the floats that are made of them
        // again.
        const bool is_byte = is_integer(dtype(result)) && size_of(dtype(result)) == 1;
        is_quantized |= is_byte;
        if (waiting.empty() && (is_byte || !is_quantized)) facts(result).ends_epilogue = true;
        waiting.insert(users[result].begin(), users[result].end());
      }
    }
  }

  /// Whether the node multiplies matrices of which neither is a weight, with enough rows to share
  /// out in blocks.
  bool is_batch_of_products(const Node& node) const {
    constexpr int64_t kLeastRows = 16;
    const auto* op = node.as<Contract>();
    if (op == nullptr || op->depth != 1) return false;
    const Dims& shape = fusion_.function_.type(node.results[0]).shape;
    const Node* right = fusion_.definition(node.operands[1]);
    return std::ssize(shape) == op->batch + 2 && shape[op->batch].range().high >= kLeastRows &&
           (right == nullptr || !right->is<Constant>());
  }

  /// Marks the values that lead, row by row, from one such product to the left of another. They
  /// are often the largest of all, and one kernel can make and use them a few rows at a time.
  void find_chained_products(const Region& region, const Users& users) {
    for (const Node& second : region.nodes) {
      if (!is_batch_of_products(second) || users.at(second.operands[0]).size() != 1) continue;
      const Dims& shape = fusion_.function_.type(second.operands[0]).shape;
      Values chain{second.operands[0]};
      int products = 0;
      for (size_t i = 0; i < chain.size() && std::cmp_less(i, kMaxDepth); ++i) {
        const Node* node = fusion_.definition(chain[i]);
        if (node == nullptr || fusion_.function_.type(chain[i]).shape != shape) continue;
        products += is_batch_of_products(*node) ? 1 : 0;
        for (const Value operand : node->is<Map, Cast>() ? node->operands : Values{}) {
          if (!contains(chain, operand)) chain.push_back(operand);
        }
      }
      if (products != 1) continue;
      for (const Value value : chain) facts(value).chained_to = &second;
    }
  }

  /// Weights of under 8 bits come in words, and are of use only if they stay so in memory.
  void find_decoding(const Region& region) {
    for (const Node& node : region.nodes) {
      if (!node.is<Constant, Iota, Map, Cast, Reshape, Broadcast>()) continue;
      const auto is_constant = [&](Value x) { return facts(x).is_constant; };
      const auto decodes = [&](Value x) { return facts(x).decodes; };
      Facts& result = facts(node.results[0]);
      result.is_constant = std::ranges::all_of(node.operands, is_constant);
      result.decodes =
          node.is<Constant>()
              ? dtype(node.results[0]) == DataType::UInt32 && node.as<Constant>()->value.size() > 1
              : result.is_constant && std::ranges::any_of(node.operands, decodes);
    }
  }

  /// Whether the node is a reduction whose result is smaller than the memory that it may free.
  bool shrinks_operands(const Node& node) const {
    if (!is_product(node) && !node.is<Reduce>()) return false;
    const auto size = [&](Value value) { return product(fusion_.function_.type(value).shape); };
    Dim freed;
    for (const Value operand : node.operands) {
      const Node* source = fusion_.definition(operand);
      while (source != nullptr && (is_view(*source) || source->is<Reshape>())) {
        source = fusion_.definition(source->operands[0]);
      }
      if (source != nullptr && !source->is<Constant>() && !is_host_node(*source)) {
        freed += size(source->results[0]);
      }
    }
    return estimate(freed) > estimate(size(node.results[0]));
  }

  /// Whether the node only scales or shifts a value that is in memory anyway.
  bool is_cheap_to_redo(const Node& node) {
    using enum ScalarOp;
    const auto* map = node.as<Map>();
    if (map == nullptr || !contains(std::array{Add, Sub, Mul, Div}, map->op)) return false;
    const Node* spread = fusion_.definition(node.operands[1]);
    const Node* number = spread != nullptr && spread->is<Broadcast>()
                             ? fusion_.definition(spread->operands[0])
                             : nullptr;
    return number != nullptr && number->is<Constant>() &&
           facts(node.operands[0]).demand.kernel == kSeveral;
  }

  Form choose(const Node& node, const Region& region, const Demand& demand) {
    if (node.is<Reshape>()) return Form::Inlined;
    if (demand.stored) return Form::Stored;
    if (const auto* constant = node.as<Constant>()) {
      return constant->value.size() == 1 && !demand.direct ? Form::Inlined : Form::Stored;
    }
    if (node.is<Iota, DimValue>()) return Form::Inlined;
    if (demand.depth > kMaxDepth || node.is<CumSum, Scatter, UpdateSlice>()) return Form::Stored;
    // Were the read put off until after the update, the update would have to work on a copy.
    if (node.is<Slice, Gather>() && facts(fusion_.storage(node.operands[0])).is_updated) {
      return Form::Stored;
    }
    if (is_view(node) || (demand.direct && facts(node.results[0]).decodes)) return Form::Inlined;
    // Widening is cheaper than the traffic that it saves. A product that should do its own has been
    // given the narrow value.
    if (node.is<Cast>() && !demand.direct && dtype(node.results[0]) == DataType::Float32 &&
        is_narrow_float(dtype(node.operands[0]))) {
      return Form::Inlined;
    }

    if (!demand.direct && demand.kernel == kSeveral && is_cheap_to_redo(node)) {
      return Form::Inlined;
    }
    if (demand.kernel == kSeveral) return Form::Stored;
    const Facts& kernel = facts(demand.kernel);
    if (kernel.region != &region || kernel.nodes >= kMaxNodes) return Form::Stored;
    const Node* second = kernel.product;
    const bool has_chain = second != nullptr && facts(second->operands[0]).chained_to == second;
    if (has_chain && facts(node.results[0]).chained_to == second) {
      if (node.results[0] == second->operands[0] || (is_product(node) && !demand.direct)) {
        return Form::Staged;
      }
      if (!demand.direct) return demand.repeated ? Form::Staged : Form::Inlined;
    }
    if (demand.direct) return Form::Stored;
    // Were it put off, as a weight's gradient would be until the update, they would be kept as
    // long.
    if (!has_chain && products_ > kernel.later_products && shrinks_operands(node))
      return Form::Stored;
    if (is_product(node)) {
      return demand.is_pointwise_in_root() && kernel.product == nullptr ? Form::Staged
                                                                        : Form::Stored;
    }
    if (facts(node.results[0]).ends_epilogue && !demand.is_pointwise_in_root()) return Form::Stored;
    if (!demand.repeated && !node.is<Reduce, Unwindow>()) return Form::Inlined;
    return kernel.stages < kMaxStages ? Form::Staged : Form::Stored;
  }

  void decide(const Node& node, const Region& region) {
    const Value value = node.results[0];
    Demand demand = facts(value).demand;
    const Form form = demand.used ? choose(node, region, demand) : Form::Inlined;
    fusion_.forms_[id(value)] = form;
    if (!demand.used) return;

    if (node.is<Scatter, UpdateSlice>()) facts(fusion_.storage(node.operands[0])).is_updated = true;
    if (form == Form::Stored) {
      facts(value).region = &region;
      facts(value).later_products = products_;
      demand = {.kernel = value, .path = value};
    } else if (form == Form::Staged) {
      ++facts(demand.kernel).stages;
      if (is_product(node) && facts(demand.kernel).product == nullptr) {
        fusion_.anchors_[id(demand.kernel)] = &node;
      }
      demand = {.kernel = demand.kernel, .path = value, .depth = demand.depth};
    }
    if (is_product(node)) {
      ++products_;
      if (facts(demand.kernel).product == nullptr) facts(demand.kernel).product = &node;
    }
    if (!demand.stored && demand.kernel != kSeveral) {
      facts(demand.kernel).nodes += node.is<Concat>() ? static_cast<int>(node.operands.size()) : 1;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      facts(node.operands[i]).demand.merge(passed_on(node, i, form, demand));
    }
  }

  /// How a node reads one of its operands, given how its own elements are read.
  Demand passed_on(const Node& node, size_t operand, Form form, Demand demand) const {
    const auto shape = [&](Value value) { return fusion_.function_.type(value).shape; };
    const bool regroups =
        node.is<Reshape>() && !differ_by_unit_axes(shape(node.operands[0]), shape(node.results[0]));
    demand.depth += regroups ? kReshapeDepth : 1;
    if (node.is<Map, Cast>()) {
      demand.direct &=
          facts_[id(node.operands[operand])].decodes || !facts_[id(node.results[0])].decodes;
      return demand;
    }
    if (node.is<Reshape>()) {
      // Seen through a reshape, a view has divisions in its index.
      demand.stored |= (regroups && demand.direct) || demand.depth > kMaxDepth;
      return demand;
    }
    if (form == Form::Stored && keeps_last_axis(node)) return demand;

    // From here on, positions are no longer those of the kernel's output.
    demand.path = node.results[0] == demand.kernel ? kSeveral : node.results[0];
    demand.stored = node.is<Scatter, UpdateSlice>() && operand == 0;
    demand.direct |= is_product(node) || (node.is<Gather>() && operand == 0);
    demand.repeated |=
        node.is<Broadcast, Window>() || (node.is<Pad>() && operand == 1) ||
        (node.is<Gather>() && shape(node.results[0]).size() > shape(node.operands[1]).size());
    return demand;
  }

  Fusion& fusion_;
  std::vector<Facts> facts_;
  /// Those decided so far.
  int products_ = 0;
};

Fusion::Fusion(const Function& function)
    : function_(function),
      forms_(function.types.size(), Form::Stored),
      definitions_(function.types.size()),
      anchors_(function.types.size()) {
  for_each_node(function.body, [&](const Node& node) {
    for (const Value result : node.results) definitions_[id(result)] = &node;
  });
  FusionAnalysis(*this).run(function.body);
}

bool Fusion::roots_kernel(const Node& node) const {
  return !is_host_node(node) && !node.is<Constant>() && form(node.results[0]) == Form::Stored;
}

Value Fusion::storage(Value value) const {
  while (definition(value) != nullptr && definition(value)->is<Reshape>()) {
    value = definition(value)->operands[0];
  }
  return value;
}

bool is_host_node(const Node& node) {
  return node.is<Read, Require, Tuple, Element, Pack, Unpack, IsNull, AddPacks, Call, Composite, If,
                 While, Scan>();
}

bool keeps_last_axis(const Node& node) {
  const auto* transpose = node.as<Transpose>();
  return transpose != nullptr && !transpose->order.empty() &&
         transpose->order.back() == std::ssize(transpose->order) - 1;
}

}  // namespace minitvm::lower
