#pragma once

#include <functional>
#include <optional>

#include "backend/ir/loops.h"

namespace minitvm::scalar {

/// This is thrown when the nodes turn out not to fit in scalars.
struct Unfit {};

/// The axis along which a nest is vectorized. A tensor that has it holds one small tensor for each
/// lane, and no lane reads another's.
struct Lanes {
  /// The position along the axis. Its extent is the axis's.
  Symbol index;
  /// The variable of the vector loop.
  Symbol lane;
  /// The position that `index` is replaced by, once the code is complete.
  Dim position;
  /// Holds in the lanes that lie inside the axis.
  Condition is_inside;
  /// Holds in one task, which stores what all the lanes share.
  Condition is_first;
};

/// The statements of a nest, in the manner of single assignment. Each number has a variable of its
/// own, which LLVM turns into a register.
class Code {
 public:
  explicit Code(std::optional<Lanes> lanes) : lanes(std::move(lanes)) {}

  const std::optional<Lanes> lanes;
  kernel::Block body;
  kernel::Buffers locals;
  /// Roughly how many simple instructions the statements take, with each loop counted once.
  int64_t work = 0;

  kernel::Buffer local(DataType dtype, const Dims& shape);
  kernel::Access variable(DataType dtype, bool has_lanes);
  /// Evaluates an expression here, and gives a cheap one for its value.
  kernel::Expr hold(const kernel::Expr& value, bool has_lanes);

  /// Throws Unfit once the code is too long to compile quickly.
  void add(kernel::Stmt stmt);
  void store(const kernel::Access& target, const kernel::Expr& value) {
    add({kernel::Store{target, value}});
  }
  /// Adds a statement whose body `inside` makes.
  void nest(kernel::Stmt stmt, const std::function<void()>& inside);
  /// The condition is a bool that all the lanes share.
  void only_if(const kernel::Expr& condition, const std::function<void()>& inside);
  Symbol new_index(const Dim& extent);

 private:
  kernel::Block* block_ = &body;
  int64_t indices_ = 0;
};

inline kernel::Expr read(const kernel::Access& at) { return kernel::load(at.buffer, at.index); }

/// Applies an operation, or works it out now if its operands allow.
kernel::Expr folded(ScalarOp op, const kernel::Exprs& operands);
kernel::Expr folded_convert(const kernel::Expr& value, DataType dtype);
/// The value of a Dim, as a literal if it is constant.
kernel::Expr number(const Dim& dim);
/// The Dim that an integer expression equals, if it is known without reading data.
std::optional<Dim> as_dim(const kernel::Expr& expr);

}  // namespace minitvm::scalar
