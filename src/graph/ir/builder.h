#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// Builds one function, node by node. Types are inferred as nodes are added: a condition on
/// extents that cannot hold throws Error, and one that might not becomes a Require node.
class Builder {
 public:
  using Body = std::function<Values(const Values& params)>;

  /// The name of the model's node that is being built. It is recorded in each node added from now
  /// on, and named in errors.
  std::string source;

  Builder();

  /// Adds a parameter of the function. Symbols that are new must each be an extent on their own.
  Value parameter(const Type& type);
  Values parameters(const Types& types);

  const Type& type(Value value) const { return values_.at(id(value)).type; }
  Types types(const Values& values) const;
  DataType dtype(Value value) const { return type(value).dtype; }
  const Dims& shape(Value value) const { return type(value).shape; }
  size_t rank(Value value) const { return type(value).rank(); }

  /// Whether the region that computes a value, or binds a symbol, is still open.
  bool in_scope(Value value) const;
  bool in_scope(const Symbol& symbol) const;
  /// The node that gave a value, or null for a parameter. It stays valid while it is in scope.
  const Node* definition(Value value) const;

  /// The symbols that are bound here.
  SymbolSet symbols() const;
  /// The value that will be made next. Values are numbered in the order in which they are made.
  Value next_value() const { return static_cast<Value>(values_.size()); }

  /// Copies the nodes in scope that lead from `sources` to `results`. The copy keeps this builder's
  /// numbers for values, and uses the other values and symbols in scope as a region would.
  Function history(const Values& sources, const Values& results) const;

  Values emit(Op op, const Values& operands = {}, std::vector<Region> regions = {});
  /// Emits an operation that has one result.
  Value apply(Op op, const Values& operands = {}) { return emit(std::move(op), operands).at(0); }

  void require(const Require& requirement);
  /// Returns a new symbol that holds an int64 scalar's value at run time, clamped to `range`.
  Dim read(Value scalar, Interval range = {-kMaxExtent, kMaxExtent});

  /// Builds a region, to be passed to `emit`. The functions below build their own.
  Region region(const Types& params, const Body& body);

  Values composite(const Composite& op, const Values& operands, const Body& body);
  Values branch(Value condition, const Body& if_true, const Body& if_false);
  Values call(const std::string& callee, const Signature& signature, const Values& arguments);

  /// A loop's body is built again while it changes extents that were taken to be fixed, so it must
  /// have no other effects. Extents that are new symbols in `carried` are not fixed to begin with.
  Values loop(const Values& first, const Body& test, const Body& body,
              const std::optional<Types>& carried = std::nullopt);
  Values scan(const Scan& op, const Values& operands, const Body& body,
              const std::optional<Types>& carried = std::nullopt);

  /// Ends the function. One that is called before it is finished declares its result types.
  Function finish(std::string name, const Values& results,
                  const std::optional<Types>& declared = std::nullopt);

 private:
  struct Entry {
    Type type;
    const Node* node = nullptr;
    size_t scope = 0;  // the serial number of its region
  };

  /// A region that is being built.
  struct Scope {
    size_t serial = 0;
    Values params;
    Symbols binds;
    std::deque<Node> nodes;
    SymbolSet symbols;
    std::unordered_multimap<uint64_t, Condition> required;
  };

  Value add_param(const Type& type);
  Region close(Values results);
  Region loop_body(const Types& first, const Types& slices, const Body& body,
                   const std::optional<Types>& carried);
  void expect_in_scope(const Values& values) const;
  Symbols new_symbols(const Types& types) const;
  Types renewed(const Types& types) const;
  void expect_fit(const Types& expected, const Types& given, const Substitution& values,
                  const std::string& what);

  std::deque<Entry> values_;
  std::deque<Scope> scopes_;
  size_t regions_opened_ = 0;
};

}  // namespace minitvm::ir
