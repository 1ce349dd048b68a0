// Evaluates control flow, tuples, packs and sizes. The operations on tensors are in operations.h.

#include "graph/reference/evaluate.h"

#include <pthread.h>

#include <cstring>
#include <unordered_map>

#include "graph/ir/infer.h"
#include "graph/reference/object.h"
#include "graph/reference/operations.h"
#include "support/base/checked.h"
#include "support/base/progress.h"

namespace minitvm::ir {
namespace {

using reference::Leaf;
using reference::Object;
using reference::Record;
using reference::types_of;
using Objects = std::vector<Object>;

const Tensor& tensor_in(const Object& object) { return std::get<Tensor>(object.at(0)); }
const Record* record_in(const Object& object) {
  return std::get<std::shared_ptr<Record>>(object.at(0)).get();
}
bool is_true(const Object& object) { return element(tensor_in(object), 0).bits() != 0; }

Object flattened(const Objects& objects) {
  Object leaves;
  for (const Object& object : objects) append(leaves, object);
  return leaves;
}

/// Returns the `index`-th slice along the first axis, which shares the tensor's elements.
Tensor slice_of(Tensor whole, int64_t index) {
  void* start = static_cast<std::byte*>(whole.data()) + (whole.bytes() / whole.shape()[0] * index);
  return {whole.dtype(), part(whole.shape(), 1), {std::make_shared<Tensor>(whole), start}};
}

/// The values of symbols.
class Sizes {
 public:
  int64_t operator()(const Dim& dim) const {
    int64_t sum = dim.constant_term();
    for (const Term& term : dim.terms()) {
      int64_t value = term.coefficient;
      for (const AtomPtr& atom : term.factors) value = checked_mul(value, value_of(atom));
      sum = checked_add(sum, value);
    }
    return sum;
  }

  void set(const Symbol& symbol, int64_t value) {
    const auto [low, high] = symbol.range();
    if (value < low || value > high) {
      fail("the size '{}' is {}, outside its range of {} to {}", symbol.name(), value, low, high);
    }
    values_.insert_or_assign(symbol, value);
  }

  void bind(const Symbols& symbols, const Types& pattern, const Types& actual) {
    for (const auto& [symbol, extent] : match(symbols, pattern, actual)) {
      set(symbol, extent.constant_term());
    }
  }

  Types concrete(const Types& types) const {
    return with_extents(types, to_dims(map_each(extents_of(types), *this)));
  }

  Tensor zeros(const Type& type) const { return {type.dtype, map_each(type.shape, *this)}; }

 private:
  int64_t value_of(const AtomPtr& atom) const {
    const Ints operands = map_each(atom->operands, *this);
    switch (atom->kind) {
      case Atom::Kind::FloorDiv: return floor_div(operands[0], std::max<int64_t>(operands[1], 1));
      case Atom::Kind::Min: return std::ranges::min(operands);
      case Atom::Kind::Max: return std::ranges::max(operands);
      case Atom::Kind::Symbol: break;
    }
    const auto found = values_.find(symbol_of(atom));
    ensure(found != values_.end(), "a size is used before it is bound");
    return found->second;
  }

  std::map<Symbol, int64_t> values_;
};

/// For each node of a region, lists the region's own values that nothing needs after that node.
std::vector<Values> last_uses(const Region& region) {
  std::unordered_map<Value, size_t> last;
  for (const Value param : region.params) last[param] = 0;
  for (size_t i = 0; i < region.nodes.size(); ++i) {
    for (const Value value : uses_of(region.nodes[i])) {
      if (last.contains(value)) last[value] = i;
    }
    for (const Value value : region.nodes[i].results) last[value] = i;
  }
  for (const Value result : region.results) last.erase(result);
  std::vector<Values> dying(region.nodes.size() + 1);
  for (const auto& [value, index] : last) dying[index].push_back(value);
  return dying;
}

uintptr_t stack_position() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

/// Returns the address below which this thread's stack must not grow.
uintptr_t stack_floor() {
  constexpr uintptr_t kReserve = 128 << 10;
  constexpr uintptr_t kMostUsed = 256 << 20;  // for a stack that has no limit
  pthread_attr_t attributes;
  void* lowest = nullptr;
  size_t size = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return stack_position() - kReserve;
  pthread_attr_getstack(&attributes, &lowest, &size);
  pthread_attr_destroy(&attributes);
  return std::max(reinterpret_cast<uintptr_t>(lowest) + kReserve, stack_position() - kMostUsed);
}

/// What all the calls of one evaluation share.
struct Run {
  const Module& module;
  uintptr_t floor = stack_floor();
  std::unordered_map<const Region*, std::vector<Values>> dying;
  /// The fraction of the entry function's nodes that have run.
  double done = 0;
};

/// One call of a function.
class Frame {
 public:
  Frame(Run& run, const Function& function)
      : run_(run), function_(function), objects_(function.types.size()) {}

  Objects run(const Region& region, Objects arguments) {
    if (stack_position() < run_.floor) fail("the recursion in '{}' is too deep", function_.name);
    if (!run_.dying.contains(&region)) run_.dying.emplace(&region, last_uses(region));
    const std::vector<Values>& dying = run_.dying.at(&region);
    define(region.params, region.binds, std::move(arguments));
    for (size_t i = 0; i < region.nodes.size(); ++i) {
      if (&region == &run_.module.entry().body) run_.done = double(i) / double(region.nodes.size());
      report_progress("running the reference evaluator", run_.done);
      const Node& node = region.nodes[i];
      define(node.results, node.is<Read, Composite>() ? Symbols{} : node.binds,
             std::visit([&](const auto& op) { return step(op, node); }, node.op));
      for (const Value value : dying[i]) objects_[id(value)].clear();
    }
    return lookup(region.results);
  }

 private:
  void define(const Values& values, const Symbols& symbols, Objects objects) {
    if (!symbols.empty()) {
      sizes_.bind(symbols, function_.types_of(values), types_of(flattened(objects)));
    }
    for (size_t i = 0; i < values.size(); ++i) objects_[id(values[i])] = std::move(objects.at(i));
  }

  Objects lookup(const Values& values) const {
    return map_each(values, [&](Value value) { return objects_[id(value)]; });
  }

  const Object& operand(const Node& node) const { return objects_[id(node.operands[0])]; }

  [[noreturn]] static void stop(const Node& node, const std::string& message) {
    fail("{}{}{}", node.source, node.source.empty() ? "" : ": ", message);
  }

  reference::Application application(const Node& node) const {
    const Type& type = function_.type(node.results[0]);
    return {map_each(lookup(node.operands), tensor_in), type.dtype, map_each(type.shape, sizes_),
            std::cref(sizes_)};
  }

  template <class TensorOp>
  Objects step(const TensorOp& op, const Node& node) {
    const reference::Application at = application(node);
    return {{contains(at.shape, 0) ? at.zeros() : reference::compute(op, at)}};
  }

  Objects step(const Read& /*op*/, const Node& node) {
    const auto [low, high] = node.binds[0].range();
    sizes_.set(node.binds[0], std::clamp(element(tensor_in(operand(node)), 0).to_int(), low, high));
    return {};
  }

  Objects step(const Require& op, const Node& node) {
    if (sizes_(op.condition.slack) >= 0) return {};
    stop(node, describe({op.condition, op.message, to_dims(map_each(op.shown, sizes_))}));
  }

  Objects step(const Tuple& /*op*/, const Node& node) { return {flattened(lookup(node.operands))}; }

  Objects step(const Element& op, const Node& node) {
    return {grouped(operand(node), function_.type(node.operands[0]).elements).at(op.index)};
  }

  Objects step(const Pack& /*op*/, const Node& node) {
    Object fields = flattened(lookup(node.operands));
    return {{Leaf(fields.empty() ? nullptr : std::make_shared<Record>(std::move(fields)))}};
  }

  Objects step(const Unpack& op, const Node& node) {
    const Types wanted = leaf_types(op.types);
    const Record* record = record_in(operand(node));
    if (record == nullptr) {
      for (const Symbol& symbol : node.binds) sizes_.set(symbol, 0);
      const auto zero = [&](const Type& type) {
        return type.is_tensor() ? Leaf(sizes_.zeros(type)) : Leaf(std::shared_ptr<Record>());
      };
      return grouped(map_each(wanted, zero), op.types);
    }
    const Types held = types_of(record->fields);
    const bool alike = same_structure(wanted, held);
    if (alike) sizes_.bind(node.binds, wanted, held);
    if (!alike || sizes_.concrete(wanted) != held) {
      stop(node, fmt::format("the pack holds {}, not {}", to_string(held), to_string(wanted)));
    }
    return grouped(record->fields, op.types);
  }

  Objects step(const IsNull& /*op*/, const Node& node) {
    return {{Tensor::of<bool>({}, {record_in(operand(node)) == nullptr})}};
  }

  Objects step(const AddPacks& /*op*/, const Node& node) {
    const Object packs = flattened(lookup(node.operands));
    const std::optional<Leaf> sum = add_packs(packs[0], packs[1]);
    if (!sum) stop(node, "the packs cannot be added: their fields differ, or are not wide floats");
    return {{*sum}};
  }

  Objects step(const Call& op, const Node& node) {
    const Function& callee = run_.module.function(op.callee);
    return Frame(run_, callee).run(callee.body, lookup(node.operands));
  }

  Objects step(const Composite& /*op*/, const Node& node) {
    return run(node.regions[0], lookup(node.operands));
  }

  Objects step(const If& /*op*/, const Node& node) {
    return run(node.regions[is_true(operand(node)) ? 0 : 1], {});
  }

  Objects step(const While& /*op*/, const Node& node) {
    Objects carries = lookup(node.operands);
    while (is_true(run(node.regions[0], carries)[0])) {
      carries = run(node.regions[1], std::move(carries));
    }
    return carries;
  }

  Objects step(const Scan& op, const Node& node) {
    const int64_t length = sizes_(op.length);
    Objects carries = lookup(part(node.operands, 0, op.carries));
    const Objects sequences = lookup(part(node.operands, op.carries));
    const Objects stacks = map_each(part(node.results, op.carries), [&](Value value) {
      return Object{sizes_.zeros(function_.type(value))};
    });
    for (int64_t done = 0; done < length; ++done) {
      const int64_t index = op.reverse ? length - 1 - done : done;
      for (const Object& whole : sequences) carries.push_back({slice_of(tensor_in(whole), index)});
      carries = run(node.regions[0], std::move(carries));
      for (size_t i = 0; i < stacks.size(); ++i) {
        Tensor place = slice_of(tensor_in(stacks[i]), index);
        const Tensor& slice = tensor_in(carries[op.carries + i]);
        if (place.size() != 0) std::memcpy(place.data(), slice.data(), place.bytes());
      }
      carries.resize(op.carries);
    }
    return joined(std::move(carries), stacks);
  }

  /// Splits leaves into one object for each type.
  static Objects grouped(const Object& leaves, const Types& types) {
    size_t end = 0;
    return map_each(types, [&](const Type& type) {
      const size_t begin = std::exchange(end, end + leaf_types({type}).size());
      return part(leaves, begin, end);
    });
  }

  Run& run_;
  const Function& function_;
  Objects objects_;
  Sizes sizes_;
};

Objects entry_arguments(const Module& module, const std::map<std::string, Tensor>& inputs) {
  const auto names = map_each(module.inputs, std::mem_fn(&Input::name));
  for (const auto& [name, tensor] : inputs) {
    if (contains(names, name)) continue;
    std::vector<std::string> needed;
    for (const Input& input : module.inputs) {
      if (!input.weight) needed.push_back("'" + input.name + "'");
    }
    fail("the model has no input '{}'; it takes {}", name, needed.empty() ? "none" : join(needed));
  }
  return map_each(module.inputs, [&](const Input& input) {
    const auto given = inputs.find(input.name);
    if (given == inputs.end() && !input.weight) fail("the input '{}' is missing", input.name);
    return Object{given != inputs.end() ? given->second : *input.weight};
  });
}

void check_arguments(const Module& module, const Types& given) {
  const Function& entry = module.entry();
  const Types& wanted = entry.signature.params;
  const auto mismatch = [&](size_t i) {
    return fmt::format("the input '{}' is {}, not {}", module.inputs[i].name, to_string(given[i]),
                       to_string(wanted[i]));
  };
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!same_structure({wanted[i]}, {given[i]})) throw Error(mismatch(i));
  }
  Sizes sizes;
  sizes.bind(entry.body.binds, wanted, given);
  const Types expected = sizes.concrete(wanted);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (expected[i] == given[i]) continue;
    const bool is_static = expected[i] == wanted[i];
    throw Error(mismatch(i) + (is_static ? "" : ", which is " + to_string(expected[i]) + " here"));
  }
}

}  // namespace

std::vector<Tensor> evaluate(const Module& module, const std::map<std::string, Tensor>& inputs) {
  Objects arguments = entry_arguments(module, inputs);
  check_arguments(module, types_of(flattened(arguments)));
  try {
    Run run{module};
    const Function& entry = module.entry();
    return map_each(Frame(run, entry).run(entry.body, std::move(arguments)), tensor_in);
  } catch (const std::bad_alloc&) {
    fail("out of memory in the reference evaluator");
  }
}

}  // namespace minitvm::ir
