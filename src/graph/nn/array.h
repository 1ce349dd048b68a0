#pragma once

// An Array is a handle on a tensor in a graph that is being built. It has operators, so that
// formulas read like formulas.

#include <concepts>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "graph/ir/builder.h"

namespace minitvm::nn {

class Array {
 public:
  Array(ir::Builder& builder, ir::Value value) : builder_(&builder), value_(value) {}

  ir::Builder& builder() const { return *builder_; }
  ir::Value value() const { return value_; }
  const ir::Type& type() const { return builder_->type(value_); }
  DataType dtype() const { return type().dtype; }
  const Dims& shape() const { return type().shape; }
  size_t rank() const { return type().rank(); }
  /// A negative axis counts from the end, here and in every function of this folder that takes one.
  const Dim& extent(int64_t axis) const { return shape()[this->axis(axis)]; }

  /// Gives the axis counted from the front. Throws Error if there is no such axis.
  int64_t axis(int64_t axis) const;
  /// Gives the axes counted from the front, in ascending order. Throws Error if one is given twice.
  Ints axes(const Ints& axes) const;

 private:
  ir::Builder* builder_;
  ir::Value value_;
};

using Arrays = std::vector<Array>;

Arrays arrays_of(ir::Builder& builder, const ir::Values& values);
ir::Values values_of(const Arrays& arrays);
/// Adds an operation that has one result and at least one operand.
Array emit(ir::Op op, const Arrays& operands);

int64_t wrap_axis(int64_t axis, size_t rank);
Ints wrap_axes(const Ints& axes, size_t rank);

Array constant(ir::Builder& builder, Tensor value);
Array scalar(ir::Builder& builder, Scalar value);
Array scalar(ir::Builder& builder, const Dim& value, DataType dtype = DataType::Int64);
/// Gives an int64 vector of the values.
Array vector_of(ir::Builder& builder, const Dims& values);
Array full(ir::Builder& builder, const Dims& shape, Scalar value);
Array iota(ir::Builder& builder, const Dim& extent);

Array cast(const Array& x, DataType dtype);
/// Casts 16-bit floats to float32, and leaves any other type as it is.
inline Array widen(const Array& x) { return cast(x, widened(x.dtype())); }

// ---- Elementwise operations, which broadcast as in NumPy

/// An operand is an array, or a number that takes the type of the arrays beside it.
struct Operand {
  Operand(Array array) : value(array) {}
  Operand(Scalar number) : value(number) {}
  Operand(Dim number) : value(std::move(number)) {}
  Operand(std::integral auto number) : value(Dim(static_cast<int64_t>(number))) {}
  Operand(double number) : value(Scalar::from_double(DataType::Float64, number)) {}

  std::variant<Array, Scalar, Dim> value;
};

Array map(ScalarOp op, const std::vector<Operand>& operands);

inline Array operator-(const Array& x) { return map(ScalarOp::Neg, {x}); }
inline Array operator~(const Array& x) { return map(ScalarOp::Not, {x}); }
inline Array operator+(const Operand& a, const Operand& b) { return map(ScalarOp::Add, {a, b}); }
inline Array operator-(const Operand& a, const Operand& b) { return map(ScalarOp::Sub, {a, b}); }
inline Array operator*(const Operand& a, const Operand& b) { return map(ScalarOp::Mul, {a, b}); }
inline Array operator/(const Operand& a, const Operand& b) { return map(ScalarOp::Div, {a, b}); }
inline Array operator%(const Operand& a, const Operand& b) { return map(ScalarOp::Rem, {a, b}); }
inline Array operator&(const Operand& a, const Operand& b) { return map(ScalarOp::And, {a, b}); }
inline Array operator|(const Operand& a, const Operand& b) { return map(ScalarOp::Or, {a, b}); }
inline Array operator^(const Operand& a, const Operand& b) { return map(ScalarOp::Xor, {a, b}); }

// Comparisons have names, as `<` and `==` must mean to containers what they always do.
inline Array equal(const Operand& a, const Operand& b) { return map(ScalarOp::Equal, {a, b}); }
inline Array less(const Operand& a, const Operand& b) { return map(ScalarOp::Less, {a, b}); }
inline Array less_equal(const Operand& a, const Operand& b) {
  return map(ScalarOp::LessEqual, {a, b});
}
inline Array greater(const Operand& a, const Operand& b) { return less(b, a); }
inline Array greater_equal(const Operand& a, const Operand& b) { return less_equal(b, a); }

inline Array minimum(const Operand& a, const Operand& b) { return map(ScalarOp::Min, {a, b}); }
inline Array maximum(const Operand& a, const Operand& b) { return map(ScalarOp::Max, {a, b}); }
inline Array clip(const Array& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}
/// At least one of the choices is an array.
inline Array where(const Array& condition, const Operand& if_true, const Operand& if_false) {
  return map(ScalarOp::Select, {condition, if_true, if_false});
}

inline Array abs(const Array& x) { return map(ScalarOp::Abs, {x}); }
inline Array floor(const Array& x) { return map(ScalarOp::Floor, {x}); }
inline Array ceil(const Array& x) { return map(ScalarOp::Ceil, {x}); }
inline Array round(const Array& x) { return map(ScalarOp::Round, {x}); }
inline Array sqrt(const Array& x) { return map(ScalarOp::Sqrt, {x}); }
inline Array exp(const Array& x) { return map(ScalarOp::Exp, {x}); }
inline Array expm1(const Array& x) { return map(ScalarOp::Expm1, {x}); }
inline Array log(const Array& x) { return map(ScalarOp::Log, {x}); }
inline Array log1p(const Array& x) { return map(ScalarOp::Log1p, {x}); }
inline Array tanh(const Array& x) { return map(ScalarOp::Tanh, {x}); }
inline Array erf(const Array& x) { return map(ScalarOp::Erf, {x}); }
inline Array sin(const Array& x) { return map(ScalarOp::Sin, {x}); }
inline Array cos(const Array& x) { return map(ScalarOp::Cos, {x}); }

// ---- Composites

using Formula = std::function<Array(const Arrays& operands)>;

/// Adds a node that carries a tag, such as "softmax", and has the formula as its definition. A pass
/// may recognise the tag, and everything else sees only the formula.
Array composite(const ir::Composite& op, const Arrays& operands, const Formula& formula);

/// Adds a composite of floats. The formula sees 16-bit ones as float32, and its result is rounded
/// once, to the type of the first operand.
Array float_composite(const ir::Composite& op, const Arrays& operands, const Formula& formula);
Array float_composite(const ir::Composite& op, const Array& x,
                      const std::function<Array(const Array&)>& formula);

}  // namespace minitvm::nn
