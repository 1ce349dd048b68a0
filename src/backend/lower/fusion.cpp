// Fusion gives each value a Form. It visits the values from the last to the first, so by the time
// that it reaches one, all its users have been placed in kernels and have said how they read it.
// That summary is a Demand. `choose` picks the form from it, and `demand_on` then passes a demand
// back to each operand. For y = max(contract(a, w) + broadcast(b), 0):
//
//   y          is a result                                 Stored: the root of a kernel
//   add        is read once, at the root's own positions   Inlined
//   broadcast  only moves elements about                   Inlined
//   contract   is read at the root's own positions         Staged: the rest is its epilogue
//   a, w       are a product's operands                    Stored, so `a` roots an earlier kernel
//
// Nothing is computed twice, unless that is cheaper than a pass over memory. That is so for views,
// which only move elements about, for widening a float, and for one operation with a constant.

#include "backend/lower/fusion.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

#include "support/symbolic/axes.h"

namespace minitvm::lower {

using namespace ir;

namespace {

/// These limits keep kernels quick to compile and recursion shallow, whatever the graph.
constexpr int kMaxDepth = 48;
constexpr int kReshapeDepth = 10;  // a reshape may double the size of an index
constexpr int kMaxStages = 12;
constexpr int kMaxNodes = 256;

/// Stands for more than one kernel or reader.
constexpr Value kSeveral = static_cast<Value>(UINT32_MAX);

/// How the users of a value read it.
struct Demand {
  bool used = false;
  /// Some user needs the value in memory, as a result or the host program does.
  bool must_store = false;
  /// A product or a gather reads the value, so only views may be inlined on the way there. A
  /// product would redo anything else many times, in its hottest loop.
  bool views_only = false;
  /// Some elements are read more than once.
  bool repeated = false;
  /// The root of the kernel that the users are in, or kSeveral.
  Value kernel{};
  /// The nearest user that has positions of its own: the kernel's root, a stage or a view.
  Value reader{};
  /// How deep the expression would be, if the value were inlined.
  int depth = 0;

  void merge(const Demand& other) {
    if (!used) {
      *this = other;
      used = true;
      return;
    }
    must_store |= other.must_store;
    views_only |= other.views_only;
    repeated |= other.repeated || reader != other.reader;
    if (kernel != other.kernel) kernel = kSeveral;
    depth = std::max(depth, other.depth);
  }

  /// Whether each element is read just once, for the same position of the kernel's output.
  bool is_elementwise_in_root() const { return !repeated && !views_only && reader == kernel; }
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
    for (const Value result : region.results) facts(result).demand.merge({.must_store = true});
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
      for (const Value operand : node->operands) facts(operand).demand.merge({.must_store = true});
    }
  }

 private:
  /// What is known of one value.
  struct Facts {
    Demand demand;
    /// Everything between some product and this value could be that product's epilogue.
    bool ends_epilogue = false;
    /// The value is computed, element by element, from constants.
    bool is_constant = false;
    /// Those constants include weights of under 8 bits, which the value unpacks.
    bool decodes = false;
    /// A later node updates the value in place.
    bool is_updated = false;
    /// If the value lies between two chained products, as attention's scores do, this is the
    /// second.
    const Node* chained_to = nullptr;

    // The rest describes the kernel that the value is the root of, as far as it has been built.
    const Region* region = nullptr;
    int stages = 0;
    int nodes = 0;
    /// How many products come after the root in the function.
    int later_products = 0;
    /// The kernel's last product.
    const Node* product = nullptr;
  };

  Facts& facts(Value value) { return facts_[id(value)]; }
  DataType dtype(Value value) const { return fusion_.function_.type(value).dtype; }

  /// Follows the elementwise work after each product, and marks each point at which it has come
  /// together in a single value, where a kernel could end.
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
        // Once a value has been quantized, the epilogue ends at the bytes, which are smaller than
        // any floats that are made from them again.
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

  /// Marks the values that lead, row by row, from one such product to the left operand of another,
  /// as in attention. They are often a model's largest, and one kernel can make and use them a few
  /// rows at a time, so that they never reach memory.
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

  /// An earlier pass packs weights of under 8 bits into uint32 constants. That saves memory traffic
  /// only if the product itself unpacks them, so this marks the values that do the unpacking.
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

  /// Whether the node is a reduction whose result is smaller than the computed operands that could
  /// be freed once it has run.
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

  /// Whether the node only scales or shifts, by a constant, a value that is in memory anyway.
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
    if (const std::optional<Form> form = form_in_any_kernel(node, demand)) return *form;
    // Everything else is computed once, so it can join a kernel only if all its users are there.
    if (demand.kernel == kSeveral) return Form::Stored;
    const Facts& kernel = facts(demand.kernel);
    if (kernel.region != &region || kernel.nodes >= kMaxNodes) return Form::Stored;
    return form_in(kernel, node, demand);
  }

  /// Settles the nodes whose form does not depend on what their users' kernels already hold.
  std::optional<Form> form_in_any_kernel(const Node& node, const Demand& demand) {
    const Value value = node.results[0];
    if (node.is<Reshape>()) return Form::Inlined;  // it passes `must_store` on to its operand
    if (demand.must_store) return Form::Stored;
    if (const auto* constant = node.as<Constant>()) {
      return constant->value.size() == 1 && !demand.views_only ? Form::Inlined : Form::Stored;
    }
    if (node.is<Iota, DimValue>()) return Form::Inlined;
    if (demand.depth > kMaxDepth || node.is<CumSum, Scatter, UpdateSlice>()) return Form::Stored;
    // Inlining this read could put it off until after its source is updated in place, and the
    // update would then have to work on a copy.
    if (node.is<Slice, Gather>() && facts(fusion_.storage(node.operands[0])).is_updated) {
      return Form::Stored;
    }
    if (is_view(node)) return Form::Inlined;
    if (demand.views_only)
      return facts(value).decodes ? std::optional(Form::Inlined) : std::nullopt;
    // Widening a float costs less than the memory traffic that it saves. A product that should
    // widen an operand itself has been given the narrow value by an earlier pass.
    if (node.is<Cast>() && dtype(value) == DataType::Float32 &&
        is_narrow_float(dtype(node.operands[0]))) {
      return Form::Inlined;
    }
    if (demand.kernel == kSeveral && is_cheap_to_redo(node)) return Form::Inlined;
    return std::nullopt;
  }

  /// The form of a node whose users are all in this kernel, which has room for it.
  Form form_in(const Facts& kernel, const Node& node, const Demand& demand) {
    const Value value = node.results[0];
    // A kernel has one product, except that the second of two chained ones takes the first along.
    const Node* second = kernel.product;
    const bool has_chain = second != nullptr && facts(second->operands[0]).chained_to == second;
    if (has_chain && facts(value).chained_to == second) {
      if (value == second->operands[0] || (is_product(node) && !demand.views_only)) {
        return Form::Staged;
      }
      if (!demand.views_only) return demand.repeated ? Form::Staged : Form::Inlined;
    }
    if (demand.views_only) return Form::Stored;
    // A node that joins a kernel runs only when the root does, and its operands stay in memory
    // until then. A weight's gradient that joined the optimizer's update would thus keep a layer's
    // activations alive through the whole backward pass. So a reduction with large operands is not
    // put off past another product.
    const bool passes_a_product = products_ > kernel.later_products;
    if (!has_chain && passes_a_product && shrinks_operands(node)) return Form::Stored;
    if (is_product(node)) {
      const bool has_epilogue = demand.is_elementwise_in_root() && kernel.product == nullptr;
      return has_epilogue ? Form::Staged : Form::Stored;
    }
    // Such a value does better as the root of its own product's kernel.
    if (facts(value).ends_epilogue && !demand.is_elementwise_in_root()) return Form::Stored;
    if (!demand.repeated && !node.is<Reduce, Unwindow>()) return Form::Inlined;
    return kernel.stages < kMaxStages ? Form::Staged : Form::Stored;
  }

  /// Gives the node its form, adds it to its kernel, and makes its demands on its operands.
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
      demand = {.kernel = value, .reader = value};
    } else if (form == Form::Staged) {
      ++facts(demand.kernel).stages;
      if (is_product(node) && facts(demand.kernel).product == nullptr) {
        fusion_.anchors_[id(demand.kernel)] = &node;
      }
      demand = {.kernel = demand.kernel, .reader = value, .depth = demand.depth};
    }
    if (is_product(node)) {
      ++products_;
      if (facts(demand.kernel).product == nullptr) facts(demand.kernel).product = &node;
    }
    if (!demand.must_store && demand.kernel != kSeveral) {
      facts(demand.kernel).nodes += node.is<Concat>() ? static_cast<int>(node.operands.size()) : 1;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      facts(node.operands[i]).demand.merge(demand_on(node, i, form, demand));
    }
  }

  /// How a node reads one of its operands, given how its own elements are read.
  Demand demand_on(const Node& node, size_t operand, Form form, Demand demand) const {
    const auto shape = [&](Value value) { return fusion_.function_.type(value).shape; };
    const bool regroups =
        node.is<Reshape>() && !differ_by_unit_axes(shape(node.operands[0]), shape(node.results[0]));
    demand.depth += regroups ? kReshapeDepth : 1;
    if (node.is<Map, Cast>()) {
      // Within decoded weights, only the way to the packed words stays restricted. A small operand,
      // such as a shift count, may be inlined.
      demand.views_only &=
          facts_[id(node.operands[operand])].decodes || !facts_[id(node.results[0])].decodes;
      return demand;
    }
    if (node.is<Reshape>()) {
      // A view seen through such a reshape has divisions in its index, which a product must not
      // have in its hottest loop.
      demand.must_store |= (regroups && demand.views_only) || demand.depth > kMaxDepth;
      return demand;
    }
    // Such a transpose is done by the kernel's store, so the loops keep the operand's positions.
    if (form == Form::Stored && keeps_last_axis(node)) return demand;

    // Any other node reads its operands at positions that are not those of the kernel's output.
    demand.reader = node.results[0] == demand.kernel ? kSeveral : node.results[0];
    demand.must_store = node.is<Scatter, UpdateSlice>() && operand == 0;
    demand.views_only |= is_product(node) || (node.is<Gather>() && operand == 0);
    demand.repeated |=
        node.is<Broadcast, Window>() || (node.is<Pad>() && operand == 1) ||
        (node.is<Gather>() && shape(node.results[0]).size() > shape(node.operands[1]).size());
    return demand;
  }

  Fusion& fusion_;
  std::vector<Facts> facts_;
  /// How many products have been decided so far, all of which come later in the function.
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
