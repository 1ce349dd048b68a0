// Looking at a function as its author sees it: a list of layers, some inside branches and loops.

#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::optimize {

/// Whether the node is a composite that stands for a node of an ONNX model.
bool is_imported(const ir::Node& node);

/// Whether the node is a branch, a loop or a checkpoint, whose regions hold layers of their own.
bool is_container(const ir::Node& node);

/// Visits the nodes of a region and of the containers in it, each container before its nodes. It
/// does not look into other composites.
void for_each_layer(const ir::Region& region, const std::function<void(const ir::Node&)>& visit);

/// Where each value of a function is defined and used. It points into the module.
class UseDef {
 public:
  UseDef(const ir::Module& module, const ir::Function& function);

  /// Null for a parameter of a region.
  const ir::Node* producer(ir::Value value) const { return facts(value).producer; }
  /// The nodes that have the value as an operand, once for each time that they do.
  const std::vector<const ir::Node*>& readers(ir::Value value) const {
    return facts(value).readers;
  }
  /// How often the value is an operand or a region's result.
  int uses(ir::Value value) const { return facts(value).uses; }
  /// Null unless a node is the value's one use.
  const ir::Node* only_reader(ir::Value value) const;

  struct Operand {
    const ir::Node* node = nullptr;
    size_t position = 0;

    ir::Value value() const { return node->operands[position]; }
    auto operator<=>(const Operand&) const = default;
  };
  /// For a parameter of a composite's region, the operand that it stands for.
  const std::optional<Operand>& argument(ir::Value value) const { return facts(value).argument; }
  /// The value that stays after following parameters of composites outwards.
  ir::Value origin(ir::Value value) const;

  /// The module's input that the value is, or null.
  const ir::Input* input(ir::Value value) const { return facts(origin(value)).input; }
  /// The elements of a constant, or the default of a weight. Null for any other value.
  const Tensor* tensor(ir::Value value) const;

 private:
  struct Facts {
    const ir::Node* producer = nullptr;
    const ir::Input* input = nullptr;
    std::optional<Operand> argument;
    std::vector<const ir::Node*> readers;
    int uses = 0;
  };
  const Facts& facts(ir::Value value) const { return facts_[id(value)]; }

  std::vector<Facts> facts_;
};

/// Removes the weights that the entry of `before` reads and that of `after` no longer does. One
/// that has lost only some uses can no longer be overridden, since those would not follow. The
/// inputs of `after` must start with those of `before`.
ir::Module without_spent_weights(const ir::Module& before, ir::Module after);

}  // namespace minitvm::optimize
