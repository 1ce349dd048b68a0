// Grouping gives each value a Form. It visits the values from the last to the first, so by the time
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
// which only move elements about, for widening a float, for one operation with a constant, for
// outer products, and for masks that are made from positions.

#include "backend/lower/grouping.h"

#include <algorithm>
#include <optional>
#include <set>
#include <unordered_map>

#include "graph/ir/markers.h"
#include "support/symbolic/axes.h"

namespace minitvm::lower {
namespace {

using namespace ir;

/// These limits keep kernels quick to compile and recursion shallow, whatever the graph.
constexpr int kMaxDepth = 48;
constexpr int kReshapeDepth = 10;  // a reshape may double the size of an index
constexpr int kMaxStages = 12;
/// An outer product is recomputed if it is this many times as large as each factor.
constexpr int64_t kLeastReuse = 8;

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
  /// A product uses each element many times, as it does unless its other operand is a vector.
  bool is_reused = false;
  /// The value is on the way from narrow weights to the product that decodes them.
  bool decodes = false;
  /// A gather takes rows of the value from scattered places, so each should lie in one piece.
  bool wants_rows = false;
  /// A transpose reads the value across its rows.
  bool crosses_rows = false;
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
    is_reused |= other.is_reused;
    decodes |= other.decodes;
    wants_rows |= other.wants_rows;
    crosses_rows |= other.crosses_rows;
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

bool is_reduction(const Node& node) {
  return is_product(node) || node.is<Reduce, Unwindow>() || is_tagged(node, kMoments);
}

/// Whether the reshape joins axes among the last two, so that an index seen through it has
/// divisions where a product's innermost loops run.
bool joins_inner_axes(const Dims& from, const Dims& to) {
  const auto last_two = [](const Dims& shape) {
    return part(shape, shape.size() - std::min<size_t>(shape.size(), 2));
  };
  if (last_two(from) == last_two(to)) return false;
  // If the reshape only splits axes, each of the operand's starts where one of the result's does.
  const Dims starts =
      map_each(sequence(0, to.size() + 1), [&](int64_t i) { return product(part(to, i)); });
  return std::ranges::any_of(sequence(0, from.size()),
                             [&](int64_t i) { return !contains(starts, product(part(from, i))); });
}

class Grouper {
 public:
  explicit Grouper(const Fusion& fusion)
      : fusion_(fusion), placements_(fusion.function().types.size()), facts_(placements_.size()) {
    run(fusion.function().body);
  }

  Placements take() { return std::move(placements_); }

 private:
  /// What is known of one value, beside its Placement.
  struct Facts {
    /// This leaves out that the value may be a result.
    Demand demand;
    /// Everything between some product and this value could be that product's epilogue.
    bool ends_epilogue = false;
    /// If the value follows from positions and scalars alone, this is how many operations it takes.
    std::optional<int> positional_cost;
    /// The value is made of gathered rows, which are far cheaper to read along than across.
    bool has_gathered_rows = false;
    /// A later node updates the value in place.
    bool is_updated = false;
    /// If the value is a kernel's root, these are its region and how many products come after it.
    const Region* region = nullptr;
    int later_products = 0;
  };

  Facts& facts(Value value) { return facts_[id(value)]; }
  Placement& placement(Value value) { return placements_[id(value)]; }
  DataType dtype(Value value) const { return fusion_.type(value).dtype; }
  const Dims& shape(Value value) const { return fusion_.type(value).shape; }

  int64_t elements(Value value) const { return estimate(product(shape(value))); }

  void run(const Region& region) {
    for (const Value result : region.results) {
      // A result from an outer region has to be in memory before this one starts.
      const Node* node = fusion_.definition(result);
      const bool is_own =
          node >= region.nodes.data() && node < region.nodes.data() + region.nodes.size();
      if (is_own) {
        placement(result).is_result = true;
      } else {
        facts(result).demand.merge({.must_store = true});
      }
    }
    find_epilogues(region, users_in(region));
    find_positional_values(region);
    find_gathered_rows(region);
    for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
      if (!is_host_node(*node)) {
        decide(*node, region);
        if (is_tagged(*node, kByMatrices)) make_one_kernel(node->regions[0]);
        continue;
      }
      for (const Region& inner : node->regions) {
        if (!node->is<Composite>()) run(inner);
      }
      const scalar::ScalarNest* nest = fusion_.scalar_nest(*node);
      for (const Value operand :
           nest != nullptr ? joined(nest->inputs, nest->taken()) : node->operands)
        facts(operand).demand.merge({.must_store = true});
    }
  }

  /// What would be the region's kernels become the stages of one, which ends in its result.
  void make_one_kernel(const Region& region) {
    run(region);
    for (const Node& node : region.nodes) {
      if (node.is<Require>()) continue;  // it restates a check that comes before the region
      Form& form = placement(node.results[0]).form;
      if (form == Form::Stored)
        form = node.results == region.results ? Form::Inlined : Form::Staged;
    }
  }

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
        is_quantized |= is_byte(dtype(result));
        if (waiting.empty() && (is_byte(dtype(result)) || !is_quantized))
          facts(result).ends_epilogue = true;
        waiting.insert(users[result].begin(), users[result].end());
      }
    }
  }

  /// Finds the values, such as a causal mask, that a few cheap operations make from positions.
  void find_positional_values(const Region& region) {
    using enum ScalarOp;
    constexpr int kMostOperations = 12;
    constexpr std::array kCheap{Add, Sub, Less, LessEqual, Equal, And, Or, Not, Select};
    for (const Node& node : region.nodes) {
      const bool is_source = node.is<Iota, DimValue>() ||
                             (node.is<Constant>() && node.as<Constant>()->value.size() == 1);
      const bool is_cheap = node.is<Map>() && contains(kCheap, node.as<Map>()->op);
      const bool adds_axes = node.is<Broadcast>() ||
                             (node.is<Reshape>() &&
                              differ_by_unit_axes(shape(node.operands[0]), shape(node.results[0])));
      if (!is_source && !is_cheap && !adds_axes) continue;
      int cost = is_cheap ? 1 : 0;
      for (const Value operand : node.operands) {
        cost += facts(operand).positional_cost.value_or(kMostOperations + 1);
      }
      if (cost <= kMostOperations) facts(node.results[0]).positional_cost = cost;
    }
  }

  /// With one index, the transposes around a gather are only how it takes another axis.
  bool gathers_rows(const Node& node) const {
    return node.is<Gather>() && node.operands.size() > 2 &&
           shape(node.operands[0]).size() >= node.operands.size();
  }

  void find_gathered_rows(const Region& region) {
    constexpr int64_t kLeastRow = 8;
    const auto has_rows = [&](Value value) { return facts(value).has_gathered_rows; };
    for (const Node& node : region.nodes) {
      if (gathers_rows(node)
              ? estimate(shape(node.results[0]).back()) >= kLeastRow
              : node.is<Map, Cast>() && std::ranges::any_of(node.operands, has_rows)) {
        facts(node.results[0]).has_gathered_rows = true;
      }
    }
  }

  // ---- Choosing a form

  Form choose(const Node& node, const Region& region, const Demand& demand) {
    if (node.is<Reshape>()) return Form::Inlined;  // it passes `must_store` on to its operand
    if (needs_memory(node, demand)) return Form::Stored;
    if (is_cheap_to_repeat(node, demand)) return Form::Inlined;
    // Everything else is computed once, so it can join a kernel only if all its users are there.
    if (!has_room_with_users(region, demand) || does_better_apart(node, demand))
      return Form::Stored;
    if (!demand.repeated && !is_reduction(node)) return Form::Inlined;
    return placement(demand.kernel).stages < kMaxStages ? Form::Staged : Form::Stored;
  }

  bool needs_memory(const Node& node, const Demand& demand) {
    if (demand.must_store || node.is<CumSum, Scatter, UpdateSlice>() ||
        is_tagged(node, kByMatrices))
      return true;
    if (const auto* constant = node.as<Constant>()) {
      return constant->value.size() != 1 || demand.views_only;
    }
    if (demand.wants_rows && node.is<Transpose>() && !keeps_last_axis(node)) return true;
    if (demand.crosses_rows && facts(node.results[0]).has_gathered_rows) return true;
    // Inlining this read could put it off until after its source is updated in place, and the
    // update would then have to work on a copy.
    if (node.is<Slice, Gather>() && facts(fusion_.storage(node.operands[0])).is_updated)
      return true;
    return demand.depth > kMaxDepth && !node.operands.empty();
  }

  /// Whether an update replaces most of a tensor with values from several places in it. One copy of
  /// the tensor then costs less than storing what is read from each place.
  bool is_stencil(const Node& update) const {
    const Value target = update.operands[0];
    if (!update.is<UpdateSlice>() || 2 * elements(update.operands[1]) < elements(target))
      return false;
    std::set<Value> seen;
    int slices = 0;
    for (Values pending{update.operands[1]}; !pending.empty() && std::ssize(seen) < kMaxDepth;) {
      const Node* node = fusion_.definition(pending.back());
      pending.pop_back();
      if (node == nullptr || !node->is<Map, Slice>() || !seen.insert(node->results[0]).second)
        continue;
      slices += node->is<Slice>() && node->operands[0] == target ? 1 : 0;
      append(pending, node->operands);
    }
    return slices > 1;
  }

  /// Whether the node multiplies two broadcasts, as each example's gradient of a weight does.
  bool is_outer_product(const Node& node) const {
    const auto is_spread = [&](Value x) {
      const Node* source = fusion_.definition(x);
      return source != nullptr && source->is<Broadcast>() &&
             kLeastReuse * elements(source->operands[0]) <= elements(x);
    };
    return node.op == Op(Map{ScalarOp::Mul}) && std::ranges::all_of(node.operands, is_spread);
  }

  /// Whether computing the node wherever it is read costs less than a pass over memory.
  bool is_cheap_to_repeat(const Node& node, const Demand& demand) {
    if (node.operands.empty() || is_view(node) || is_tagged(node, kDecoded)) return true;
    if (demand.decodes && node.is<Map, Cast>()) return true;
    if (!demand.is_reused && is_outer_product(node)) return true;
    // A product that should widen an operand itself has been given the narrow value by an earlier
    // pass.
    if (demand.views_only) return false;
    const bool widens = node.is<Cast>() && dtype(node.results[0]) == DataType::Float32 &&
                        is_narrow_float(dtype(node.operands[0]));
    return widens || facts(node.results[0]).positional_cost ||
           (demand.kernel == kSeveral && scales_stored_value(node));
  }

  bool has_room_with_users(const Region& region, const Demand& demand) {
    return demand.kernel != kSeveral && !demand.views_only && !demand.decodes &&
           facts(demand.kernel).region == &region && placement(demand.kernel).nodes < kMaxNodes;
  }

  /// Whether a node that could join its users' kernel should be the root of another.
  bool does_better_apart(const Node& node, const Demand& demand) {
    // A node that joins a kernel runs only when the root does, and its operands stay in memory
    // until then. A weight's gradient that joined the optimizer's update would thus keep a layer's
    // activations alive through the whole backward pass. So a reduction with large operands is not
    // put off past another product.
    if (products_ > facts(demand.kernel).later_products && shrinks_operands(node)) return true;
    // A product joins only a kernel that can be its epilogue, and an epilogue stays with its
    // product.
    const bool ends_in_bytes =
        facts(node.results[0]).ends_epilogue && is_byte(dtype(node.results[0]));
    if ((is_product(node) || ends_in_bytes) && placement(demand.kernel).product != nullptr)
      return true;
    return (is_product(node) || facts(node.results[0]).ends_epilogue) &&
           !demand.is_elementwise_in_root();
  }

  /// Whether the node is a reduction whose result is smaller than the computed operands that could
  /// be freed once it has run.
  bool shrinks_operands(const Node& node) const {
    if (!is_reduction(node) || node.is<Unwindow>()) return false;
    const auto size = [&](Value value) { return product(shape(value)); };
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

  /// Whether the node only scales or shifts, by a constant, a value that is in memory anyway. Or it
  /// scales by a number that the run computes, such as a loss scale, and its source can as well be
  /// stored in its place.
  bool scales_stored_value(const Node& node) {
    using enum ScalarOp;
    const auto* map = node.as<Map>();
    if (map == nullptr || !contains(std::array{Add, Sub, Mul, Div}, map->op)) return false;
    const Node* spread = fusion_.definition(node.operands[1]);
    const Node* number = spread != nullptr && spread->is<Broadcast>()
                             ? fusion_.definition(spread->operands[0])
                             : nullptr;
    if (number == nullptr) return false;
    if (!number->is<Constant>()) return map->op == Mul && shape(number->results[0]).empty();
    const Value source = node.operands[0];
    return (facts(source).demand.kernel == kSeveral || placement(source).is_result);
  }

  // ---- Passing demands on

  /// Gives the node its form, adds it to its kernel, and makes its demands on its operands.
  void decide(const Node& node, const Region& region) {
    const Value value = node.results[0];
    Placement& own = placement(value);
    Demand demand = facts(value).demand;
    if (demand.used && !demand.must_store && demand.kernel != kSeveral &&
        facts(demand.kernel).region == &region) {
      own.only_reader = demand.kernel;
      own.is_read_elementwise = demand.is_elementwise_in_root();
    }
    if (own.is_result) demand.merge({.must_store = true});
    own.form = demand.used ? choose(node, region, demand) : Form::Inlined;
    if (!demand.used) return;

    if (node.is<Scatter, UpdateSlice>() && !is_stencil(node))
      facts(fusion_.storage(node.operands[0])).is_updated = true;
    if (own.form == Form::Stored) {
      facts(value).region = &region;
      facts(value).later_products = products_;
      demand = {.kernel = value, .reader = value};
    } else if (own.form == Form::Staged) {
      ++placement(demand.kernel).stages;
      demand = {.kernel = demand.kernel, .reader = value, .depth = demand.depth};
    }
    if (is_product(node)) {
      ++products_;
      placement(demand.kernel).product = &node;
    }
    if (!demand.must_store && demand.kernel != kSeveral) {
      placement(demand.kernel).nodes +=
          node.is<Concat>() ? static_cast<int>(node.operands.size()) : 1;
    }
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const Value read =
          i == 1 ? fusion_.added_in_place(node).value_or(node.operands[i]) : node.operands[i];
      facts(read).demand.merge(demand_on(node, i, own.form, demand));
    }
  }

  /// How a node reads one of its operands, given how its own elements are read.
  Demand demand_on(const Node& node, size_t operand, Form form, Demand demand) const {
    const bool regroups =
        node.is<Reshape>() && !differ_by_unit_axes(shape(node.operands[0]), shape(node.results[0]));
    demand.depth += regroups ? kReshapeDepth : 1;
    if (is_tagged(node, kDecoded)) {
      demand.decodes = true;
      demand.views_only = false;
      return demand;
    }
    if (node.is<Map, Cast>()) return demand;
    if (node.is<Reshape>()) {
      const Node* source = fusion_.definition(node.operands[0]);
      const bool is_recomputed =
          !demand.is_reused && source != nullptr && is_outer_product(*source);
      const bool slows_product = regroups && demand.views_only && !is_recomputed &&
                                 joins_inner_axes(shape(node.operands[0]), shape(node.results[0]));
      demand.must_store |= slows_product || demand.depth > kMaxDepth;
      return demand;
    }
    // Such a transpose is done by the kernel's store, so the loops keep the operand's positions.
    if (form == Form::Stored && keeps_last_axis(node)) return demand;

    // Any other node reads its operands at positions that are not those of the kernel's output.
    demand.reader = node.results[0] == demand.kernel ? kSeveral : node.results[0];
    demand.must_store = node.is<Scatter, UpdateSlice>() && operand == 0;
    const bool multiplies = is_product(node) || is_tagged(node, kByMatrices);
    demand.views_only |= multiplies || (node.is<Gather>() && operand == 0);
    demand.is_reused |=
        multiplies && !(node.is<Contract>() && shape(node.operands[1 - operand]).size() == 1);
    // A few rows of a large table are not worth rearranging all of it.
    demand.wants_rows = gathers_rows(node) && operand == 0 &&
                        2 * elements(node.results[0]) >= elements(node.operands[0]);
    demand.crosses_rows = node.is<Transpose>() && !keeps_last_axis(node);
    demand.repeated |=
        node.is<Broadcast, Window>() || (node.is<Pad>() && operand == 1) ||
        (node.is<Gather>() && shape(node.results[0]).size() > shape(node.operands[1]).size());
    return demand;
  }

  const Fusion& fusion_;
  Placements placements_;
  std::vector<Facts> facts_;
  /// How many products have been decided so far, all of which come later in the function.
  int products_ = 0;
};

}  // namespace

Placements group_into_kernels(const Fusion& fusion) { return Grouper(fusion).take(); }

}  // namespace minitvm::lower
