#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/ir/ops.h"

namespace minitvm::ir {

/// A value's number within its function.
enum class Value : uint32_t {};
using Values = std::vector<Value>;

constexpr size_t id(Value value) { return static_cast<size_t>(value); }

struct Node;

/// Nodes in the order in which they run.
struct Region {
  Values params;
  /// The symbols that get their values from the extents of the parameters.
  Symbols binds;
  std::vector<Node> nodes;
  Values results;
};

struct Node {
  Op op;
  Values operands;
  std::vector<Region> regions;
  Values results;
  /// The symbols that get their values here.
  Symbols binds;
  /// The name of the model's node that this one came from.
  std::string source;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&op);
  }
  template <class... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(op) || ...);
  }
};

/// Symbols in `params` are bound by the arguments. Any others in `results` stand for sizes that
/// only the function knows, and are new at each call.
struct Signature {
  Types params;
  Types results;
};

struct Function {
  std::string name;
  Signature signature;
  Region body;
  /// The type of each value, indexed by its number.
  Types types;

  const Type& type(Value value) const { return types[id(value)]; }
  Types types_of(const Values& values) const;
};

/// A parameter of the entry function.
struct Input {
  std::string name;
  /// A weight has a default, to which it is bound at compile time.
  std::optional<Tensor> weight;
  /// Whether callers may pass a tensor in the weight's place.
  bool overridable = false;
};

struct Module {
  /// The first is the entry, which takes and returns tensors and is never called.
  std::vector<Function> functions;
  std::vector<Input> inputs;
  std::vector<std::string> outputs;

  const Function& entry() const { return functions.at(0); }
  /// Throws Error if there is none of this name.
  const Function& function(const std::string& name) const;
};

/// Visits the nodes of a region and of every region inside it, each before its own regions.
void for_each_node(const Region& region, const std::function<void(const Node&)>& visit);

/// Whether a node of the region, or of any region inside it, passes the test.
bool any_node(const Region& region, const std::function<bool(const Node&)>& test);

/// The operands of a node, and the values from outside that its regions use.
Values uses_of(const Node& node);

/// The values that a region's nodes use, and its results.
std::set<Value> used_in(const Region& region);

}  // namespace minitvm::ir
