#pragma once

#include <minitvm/graph.h>

#include <minitvm/detail.h>
#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

namespace minitvm {

/// A tensor; a tuple of values; or a pack, which is a record whose fields are known only at run
/// time, so that it can hold a list or a tree.
struct ValueType {
  enum class Kind : uint8_t { Tensor, Tuple, Pack };

  Kind kind = Kind::Tensor;
  DataType dtype = DataType::Float32;
  std::vector<Extent> shape;
  /// The types of a tuple's elements.
  std::vector<ValueType> elements;

  static ValueType tensor(DataType dtype, std::vector<Extent> shape) {
    return {Kind::Tensor, dtype, std::move(shape), {}};
  }
  static ValueType tuple(std::vector<ValueType> elements) {
    return {Kind::Tuple, DataType::Float32, {}, std::move(elements)};
  }
  static ValueType pack() { return {Kind::Pack, DataType::Float32, {}, {}}; }

  bool operator==(const ValueType&) const = default;
};

/// A value in a graph that a GraphBuilder is building. Copies are cheap.
class Value {
 public:
  const ValueType& type() const;
  /// These throw Error unless the value is a tensor. An extent that is not a number is a name, or a
  /// formula such as "2*batch"; either can be given back wherever a shape is taken.
  DataType dtype() const;
  const std::vector<Extent>& shape() const;

 private:
  friend struct detail::Internals;
  struct State;
  explicit Value(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

using Values = std::vector<Value>;

/// A tensor, or a number that takes the type of the tensors beside it. A number that an integer
/// type cannot hold exactly is an Error.
class Operand {
 public:
  Operand(Value tensor) : state_(std::move(tensor)) {}
  Operand(std::signed_integral auto number) : state_(static_cast<int64_t>(number)) {}
  Operand(std::unsigned_integral auto number) : state_(static_cast<uint64_t>(number)) {}
  Operand(std::floating_point auto number) : state_(static_cast<double>(number)) {}

 private:
  friend struct detail::Internals;

  std::variant<Value, int64_t, uint64_t, double> state_;
};

}  // namespace minitvm
