#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/nn/array.h"
#include "onnx/import/scope.h"
#include "onnx/import/unsupported.h"

namespace minitvm::onnx {

/// A node of the model, as the function that builds its operator sees it. Inputs and attributes are
/// asked for by name, as in `n["X"]` and `n.integer("axis", 0)`. A name that the operator's row
/// does not list is simply absent, so operators can share a builder. Asking for something that is
/// required but missing, or that is of the wrong kind, throws Error.
class Node {
 public:
  /// `input_names` comes from the operator's row. `given` has an array for each input that is not
  /// left out, and `small` has a place for each output. Throws Error if there are too many inputs.
  Node(const Scope& scope, const proto::Node& node, std::string_view input_names,
       const nn::Arrays& given, std::vector<const SmallType*>& small);

  const proto::Node& message() const { return node_; }
  const Scope& scope() const { return scope_; }
  ir::Builder& builder() const { return scope_.context().builder; }
  int64_t opset() const { return scope_.context().opset; }

  size_t output_count() const { return node_.outputs.size(); }
  bool wants_output(size_t i) const { return i < output_count() && !node_.outputs[i].empty(); }

  /// Gives the operator's name for the input at a position.
  std::string_view input_name(size_t position) const;
  /// Gives the model's name for the tensor that is passed as an input.
  std::string_view tensor_name(std::string_view input) const;

  // ---- Inputs as tensors

  bool has_input(std::string_view input) const { return is_given(position_of(input)); }
  std::optional<nn::Array> optional_input(std::string_view input) const;
  nn::Array operator[](std::string_view input) const;
  /// Gives the inputs from the one named `first` to the last. By default it gives all of them.
  nn::Arrays inputs(std::string_view first = {}) const;
  /// Gives an input that must have this rank.
  nn::Array of_rank(std::string_view input, size_t rank) const;
  /// Gives an input that has one element as a tensor of rank 0.
  nn::Array scalar_input(std::string_view input) const;

  // ---- Inputs by position

  bool is_given(size_t position) const { return position < inputs_.size() && inputs_[position]; }
  nn::Array input_at(size_t position) const { return inputs_.at(position).value(); }
  void replace_input(size_t position, const nn::Array& value) { inputs_.at(position) = value; }

  // ---- Inputs that may be sequences, optionals, strings or small types

  /// These are like `operator[]` and `inputs`, but allow every form of value.
  nn::Array any(std::string_view input) const;
  nn::Arrays all(std::string_view first = {}) const;
  /// Gives the small type that an input's bytes encode, or null for an ordinary tensor.
  const SmallType* small_type_of(std::string_view input) const { return binding(input).small; }
  void set_small_type(size_t output, const SmallType* type) const;

  // ---- Inputs as numbers. A weight that is read in this way can no longer be overridden.

  /// Gives what is known at import of an input's elements.
  const Contents& contents(std::string_view input) const;
  /// Gives an input's integers. Any that is not known at import is read at run time.
  Dims dims(std::string_view input) const;
  Dim dim(std::string_view input) const;
  /// This is `dims` for an input that has an integer for each axis of a tensor.
  Dims shape(std::string_view input) const;
  /// This is `shape`, but if the input's length depends on data, it may be at most `rank`, and is
  /// filled up with leading ones.
  Dims broadcast_shape(std::string_view input, size_t rank) const;
  /// Gives an input's integers, which must be known at import.
  Ints constants(std::string_view input) const;
  int64_t constant(std::string_view input) const;
  /// Gives the name of the input that holds the node's one axis, if that is computed from data.
  std::optional<std::string_view> axis_from_data() const;
  /// Makes `constants` give this for that input.
  void assume_axis(int64_t axis) { assumed_axis_ = axis; }
  /// Older opsets give some lists as an attribute, and newer ones as an input of the same name.
  /// These read whichever the node has, and give an empty list if it has neither.
  Ints constants_or_attribute(std::string_view name) const;
  Dims dims_or_attribute(std::string_view name) const;

  /// Whether importing the model again, with more known of its inputs, may give an input's value.
  bool could_be_known(std::string_view input) const;
  /// Throws Error because an input's value is not known. If that value follows from the model's
  /// inputs or their shapes, the model is imported again once those are known.
  [[noreturn]] void fail_without_value(std::string_view input, const std::string& message) const;
  /// Throws Error because a size is not known, and likewise asks for another import.
  [[noreturn]] void fail_without_sizes(const std::string& message) const;

  /// Gives an input's elements, if all are known and hold however the model is called. Unlike the
  /// functions above, this leaves every weight overridable.
  std::optional<std::vector<Known>> certain_contents(std::string_view input) const;
  /// This is `certain_contents` for an input that is one number.
  std::optional<Scalar> certain_number(std::string_view input) const;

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
  /// Gives a required integer, which must be from 1 to the greatest extent.
  int64_t positive(std::string_view name) const;
  std::vector<double> numbers(std::string_view name) const;
  Tensor tensor(std::string_view name) const;
  /// Gives a string that must be one of `choices`, and by default is the first.
  std::string_view choice(std::string_view name,
                          const std::vector<std::string_view>& choices) const;

 private:
  /// Gives a position beyond every input for a name that the operator does not have.
  size_t position_of(std::string_view input) const;
  /// Gives the position of an input, and throws Error if the node leaves it out.
  size_t required(std::string_view input) const;
  const Binding& binding(std::string_view input) const { return scope_.find(tensor_name(input)); }

  const Scope& scope_;
  const proto::Node& node_;
  std::vector<std::string_view> input_names_;
  std::vector<std::optional<nn::Array>> inputs_;
  std::vector<const SmallType*>& small_;
  std::optional<int64_t> assumed_axis_;
};

}  // namespace minitvm::onnx
