#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/nn/array.h"
#include "onnx/scope.h"
#include "support/base/error.h"

namespace minitvm::onnx {

/// A node of the model, as the function that builds its operator sees it. Whatever is required and
/// missing, or of the wrong kind, throws Error.
class Node {
 public:
  /// `given` has an array for each input that is not left out. `small` has a place for each output.
  Node(const Scope& scope, const proto::Node& node, const nn::Arrays& given,
       std::vector<const SmallType*>& small);

  const proto::Node& message() const { return node_; }
  const Scope& scope() const { return scope_; }
  ir::Builder& builder() const { return scope_.context().builder; }
  int64_t opset() const { return scope_.context().opset; }

  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t i) const { return i < output_count() && !node_.outputs[i].empty(); }

  // ---- Inputs as tensors

  bool has_input(size_t i) const { return i < inputs_.size() && inputs_[i]; }
  std::optional<nn::Array> optional_input(size_t i) const;
  nn::Array operator[](size_t i) const;
  nn::Arrays inputs(size_t first = 0) const;
  /// An input that must have this rank.
  nn::Array of_rank(size_t i, size_t rank) const;
  /// An input with one element, as a tensor of rank 0.
  nn::Array scalar_input(size_t i) const;

  // ---- Other kinds of value, for operators whose rows say that they take them

  /// An input that may be a sequence or an optional too.
  nn::Array any(size_t i) const;
  nn::Arrays all(size_t first = 0) const;
  /// What the bytes of an input stand for, or null.
  const SmallType* small_type_of(size_t i) const { return binding(i).small; }
  void set_small_type(size_t output, const SmallType* type) const;

  // ---- Inputs as numbers. A weight that one is taken from can no longer be overridden.

  /// What is known of the elements of an input.
  const Contents& contents(size_t i) const;
  /// Integers. Those that are not known yet are read at run time.
  Dims dims(size_t i) const;
  Dim dim(size_t i) const;
  /// The same, where there is one for each axis of a tensor.
  Dims shape(size_t i) const;
  /// Integers that must be known now.
  Ints constants(size_t i) const;
  int64_t constant(size_t i) const;
  /// Throws Error. If the value of input `i` follows from inputs of the model or their shapes, the
  /// model is built again once those are known.
  [[noreturn]] void fail_without_value(size_t i, const std::string& message) const;
  /// Likewise, where it is sizes that are not known.
  [[noreturn]] void fail_without_sizes(const std::string& message) const;
  /// The elements, if all are known and hold however the model is called. This fixes no weight.
  std::optional<std::vector<Known>> certain_contents(size_t i) const;
  /// The same for an input that is one number.
  std::optional<Scalar> certain_number(size_t i) const;

  // ---- Attributes

  bool has(std::string_view name) const { return node_.attributes.contains(name); }

  template <class T>
  const T& get(std::string_view name) const {
    const auto found = node_.attributes.find(name);
    if (found == node_.attributes.end()) fail("the attribute '{}' is missing", name);
    const T* value = std::get_if<T>(&found->second);
    if (value == nullptr) fail("the attribute '{}' has the wrong type", name);
    return *value;
  }

  int64_t integer(std::string_view name, int64_t otherwise) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  double number(std::string_view name, double otherwise) const;
  Ints integers(std::string_view name, const Ints& otherwise) const;
  /// One that must be there, and be from 1 to the greatest extent.
  int64_t positive(std::string_view name) const;
  std::vector<double> numbers(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  /// A string that must be one of `choices`, and by default is the first.
  std::string_view choice(std::string_view name,
                          const std::vector<std::string_view>& choices) const;

  /// Integers that older opsets give as an attribute and newer ones as input `i`; by default none.
  Ints constants(std::string_view name, size_t i) const;
  Dims dims(std::string_view name, size_t i) const;

 private:
  const Binding& binding(size_t i) const;

  const Scope& scope_;
  const proto::Node& node_;
  std::vector<std::optional<nn::Array>> inputs_;
  std::vector<const SmallType*>& small_;
};

}  // namespace minitvm::onnx
