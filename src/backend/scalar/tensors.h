#pragma once

#include <map>
#include <vector>

#include "backend/scalar/code.h"
#include "graph/ir/ir.h"

namespace minitvm::scalar {

/// The node that makes each value of a function, or null for a parameter.
using Definitions = std::vector<const ir::Node*>;
Definitions definitions_in(const ir::Function& function);

/// Whether the node's elements are found from positions alone: it is a view, or has no operand.
bool is_indexing(const ir::Node& node);

/// Where the elements of each tensor are. A small one is a table of expressions, a view passes each
/// index on to its operand, and any other tensor is in memory.
class Tensors {
 public:
  using Formula = std::function<kernel::Expr(const Dims& index)>;

  Tensors(const ir::Function& function, const Definitions& definitions, Code& code)
      : function_(function), definitions_(definitions), code_(code) {}

  /// The values from outside that have been read, and their buffers.
  ir::Values inputs;
  kernel::Buffers input_buffers;
  /// The sizes in the shapes of the tensors that have been used.
  SymbolSet sizes;

  const ir::Type& type(ir::Value value) const { return function_.type(value); }
  const Dims& shape(ir::Value value) const { return type(value).shape; }
  std::optional<size_t> lane_axis(const Dims& shape) const;
  bool has_lanes(ir::Value value) const { return lane_axis(shape(value)).has_value(); }

  /// Every index of a small shape, in order. All lanes are one of them, unless `with_lanes` is off.
  std::vector<Dims> indices(const Dims& shape, bool with_lanes = true) const;

  kernel::Expr element(ir::Value value, const Dims& index);
  kernel::Exprs elements(ir::Value value);
  /// The element at positions that come from data, or zero if they are out of range.
  kernel::Expr element_at(ir::Value value, const kernel::Exprs& positions);

  /// Computes a small tensor here and now.
  void define(ir::Value value, const Formula& formula);
  /// The elements are in the order of `indices`, and must be cheap to repeat.
  void set_elements(ir::Value value, kernel::Exprs elements);
  /// The formula is applied wherever an element is read.
  void set_formula(ir::Value value, Formula formula);
  void set_memory(ir::Value value, const kernel::Buffer& buffer, bool is_mutable);
  /// The buffer of a tensor that will be updated where it lies, or else null.
  kernel::Buffer mutable_memory(ir::Value value) const;

  /// Writes an element of a tensor in memory, once and only from lanes that exist.
  void write(const kernel::Buffer& buffer, const Dims& index, const kernel::Expr& value);

  /// Calls `visit` for each element of a small shape that the positions may address, with its
  /// number and a bool for whether they do.
  void for_each_candidate(const Dims& shape, const kernel::Exprs& positions,
                          const std::function<void(size_t, const kernel::Expr&)>& visit) const;

  /// The element of a node for which `is_indexing` holds.
  kernel::Expr through(const ir::Node& node, const Dims& index);

 private:
  Dims reshaped(const Dims& index, const Dims& from, const Dims& to) const;
  kernel::Expr from_table(ir::Value value, const kernel::Exprs& table, const Dims& index) const;
  kernel::Expr load(const kernel::Buffer& buffer, const Dims& index) const;
  bool mentions_lanes(const Dims& index) const;

  const ir::Function& function_;
  const Definitions& definitions_;
  Code& code_;
  std::map<ir::Value, Formula> formulas_;
  std::map<ir::Value, kernel::Buffer> mutable_;
};

}  // namespace minitvm::scalar
