#pragma once

// Follows values through a model's formulas, however an exporter has cut them into nodes.

#include <map>
#include <optional>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::training {

/// Whether the node is a product or a convolution, or a composite that holds one.
bool multiplies(const ir::Node& node);

/// The entry function, with imported nodes opened up into their primitives. Layers that have
/// weights of their own, such as products and normalizations, stay whole.
class Dataflow {
 public:
  struct Use {
    const ir::Node* node;
    size_t operand;
  };

  /// The module must outlive it. The values of the inputs in `variables` are taken to be unknown.
  explicit Dataflow(const ir::Module& module, const Ints& variables = {});

  const ir::Type& type(ir::Value value) const { return entry_.type(value); }

  /// The value as it was before any casts, reshapes and broadcasts.
  ir::Value origin(ir::Value value) const;
  /// The node that gives the origin, or null if that is an input.
  const ir::Node* definition(ir::Value value) const;
  /// The operands of the definition if it is this operation, and otherwise none.
  ir::Values operands(ir::Value value, ScalarOp op) const;
  /// The number that every element is known to equal.
  std::optional<double> number(ir::Value value) const;
  /// A value of the entry's own body that has the same origin.
  std::optional<ir::Value> outermost(ir::Value value) const;

  /// The nodes that compute with the value's elements, looking through any that only move or select
  /// them.
  std::vector<Use> uses(ir::Value value) const;

 private:
  void add(const ir::Region& region);
  ir::Value resolved(ir::Value value) const;
  /// The operand, if a cast, reshape or broadcast gives the value.
  std::optional<ir::Value> viewed(ir::Value value) const;

  const ir::Function& entry_;
  /// The parameters and results of the opened nodes, each with the value that it stands for.
  std::map<ir::Value, ir::Value> aliases_;
  // The keys of these maps have been through `resolved`.
  std::map<ir::Value, const ir::Node*> definitions_;
  std::multimap<ir::Value, Use> uses_;
  std::map<ir::Value, const Tensor*> known_;
  std::map<ir::Value, ir::Value> outermost_;
};

}  // namespace minitvm::training
