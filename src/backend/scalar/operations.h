#pragma once

#include "backend/scalar/tensors.h"

namespace minitvm::scalar {

/// Spells out the operations on tensors, element by element.
class Operations {
 public:
  Operations(Tensors& tensors, Code& code) : t_(tensors), code_(code) {}

  /// The sizes that have been read inside the nest. Each is an int64 in a variable.
  std::map<Symbol, kernel::Expr> read_sizes;

  void compute(const ir::Node& node);
  /// Makes a scatter or the update of a slice change its operand where that lies.
  void update_in_place(const ir::Node& node);
  kernel::Expr evaluate(const Dim& dim) const;

 private:
  using Update = std::function<void(const kernel::Exprs& positions, const kernel::Expr& value)>;

  bool mentions_read_size(const ir::Op& op) const;
  kernel::Expr element(const ir::Node& node, const Dims& index);
  kernel::Expr apply(ScalarOp op, const kernel::Exprs& operands) const;
  kernel::Expr padded(const ir::Pad& op, const ir::Node& node, Dims index);
  kernel::Expr concatenated(int64_t axis, const ir::Values& parts, Dims index);
  kernel::Expr reduced(const ir::Reduce& op, ir::Value x, const Dims& index);
  kernel::Expr contracted(const ir::Contract& op, const ir::Values& factors, const Dims& index);
  kernel::Expr combined(ScalarOp op, DataType dtype, const kernel::Exprs& terms) const;
  void for_each_update(const ir::Node& node, const Update& update);
  void update_copy(const ir::Node& node);

  Tensors& t_;
  Code& code_;
  /// The zeros that pad a tensor. The gradient of a slice is mostly these, so they are not added.
  std::map<DataType, kernel::Expr> padding_;
};

}  // namespace minitvm::scalar
