#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "support/base/scalar_op.h"
#include "support/symbolic/condition.h"
#include "support/symbolic/shape.h"

namespace minitvm::kernel {

enum class Role : uint8_t {
  Input,
  Constant,  // an input whose elements are known at compile time
  Output,
  Updated,  // an output that starts with elements of its own
  Local,    // one stage's result, for other stages; its layout belongs to the schedule
};

struct BufferInfo {
  std::string name;
  Role role = Role::Input;
  DataType dtype = DataType::Float32;
  Dims shape;
};

/// A dense, row-major array, identified by its address.
using Buffer = std::shared_ptr<const BufferInfo>;
using Buffers = std::vector<Buffer>;

Buffer make_buffer(std::string name, Role role, DataType dtype, Dims shape);
Dim bytes_of(const Buffer& buffer);

/// An element of a buffer.
struct Access {
  Buffer buffer;
  Dims index;

  Dim position() const { return flatten(index, buffer->shape); }
};

struct Literal {
  Scalar value;
};
/// The value of a Dim, as an int64.
struct Index {
  Dim dim;
};
struct Apply {
  ScalarOp op;
};
/// Converts its operand by the rules of Scalar::cast.
struct Convert {};
/// Gives its operand's bits another type. With several operands, the first gives the lowest bits.
struct Reinterpret {};
struct Instruction;
/// A sum of products of narrow elements, by a row of instructions.h. The operands are a word of B
/// and a word of A, each with an element for every step that the instruction takes. More such pairs
/// may follow, which some instructions add before they widen.
struct Dot {
  const Instruction* instruction = nullptr;
  DataType a_type = DataType::UInt8;
  DataType b_type = DataType::Int8;
  /// Whether B's elements lie from 0 to 15, so that no instruction saturates.
  bool has_nibbles = false;
};
/// Gives its first operand if the condition holds, and otherwise its second. Only the chosen one is
/// evaluated, so a guard can protect a load.
struct Guard {
  Condition condition;
};
/// Indexes by data, as a gather does. The operands are a position, a body and perhaps a fallback.
/// The result is the body with the index symbol bound to the position. If the position is outside
/// the symbol's extent, the result is the fallback, or zero without one.
struct Lookup {
  Symbol symbol;
};

/// Gives its operand, and raises a flag if that overflows float16. See overflow.h.
struct OverflowCheck {
  /// Which of the kernel's flags it raises.
  int64_t flag = 0;
  /// The model's node that the flag stands for. Kernels that differ only in this are the same.
  std::string source;
};

struct ExprNode;
/// A scalar expression. Nodes are immutable and may be shared.
using Expr = std::shared_ptr<const ExprNode>;
using Exprs = std::vector<Expr>;

struct ExprNode {
  std::variant<Literal, Index, Access, Apply, Convert, Reinterpret, Dot, Guard, Lookup,
               OverflowCheck>
      kind;
  DataType dtype;
  Exprs operands;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

Expr literal(Scalar value);
Expr zero(DataType dtype);
Expr index_value(Dim dim);
Expr load(Buffer buffer, Dims index);
Expr apply(ScalarOp op, Exprs operands);
Expr convert(Expr value, DataType dtype);
Expr reinterpret(Expr value, DataType dtype);
/// Joins narrow elements into a uint32.
Expr word_of(Exprs elements);
Expr dot(Dot kind, Exprs words);
Expr guard(const Condition& condition, Expr if_true, Expr if_false);
Expr lookup(Symbol symbol, Expr position, Expr body, Expr otherwise = nullptr);
/// The value of a Lookup whose position is outside its extent.
Expr otherwise_of(const Expr& lookup);
Expr check_overflow(OverflowCheck check, Expr value);

/// Visits each distinct node once, operands first.
void for_each_node(const Expr& expr, const std::function<void(const ExprNode&)>& visit);
void for_each_node(const Exprs& exprs, const std::function<void(const ExprNode&)>& visit);

/// Rebuilds an expression from the leaves up. A node that was shared stays shared.
Expr transform(const Expr& expr, const std::function<Expr(const Expr&)>& rule);
Exprs transform(const Exprs& exprs, const std::function<Expr(const Expr&)>& rule);
/// These two make rules for `transform`.
std::function<Expr(const Expr&)> replacing_loads(std::function<Expr(const Access&)> rule);
std::function<Expr(const Expr&)> substituting(const Substitution& values);

Expr replace_loads(const Expr& expr, const std::function<Expr(const Access&)>& rule);
Expr substitute(const Expr& expr, const Substitution& values);

std::vector<Access> loads_of(const Expr& expr);
std::vector<Access> loads_of(const Exprs& exprs);
/// Every Dim that the expression evaluates: the positions of loads, the conditions of guards, and
/// the Dims that are used as values.
Dims dims_of(const Expr& expr);
/// Whether some part is evaluated only under a guard or lookup.
bool is_conditional(const Expr& expr);

}  // namespace minitvm::kernel
