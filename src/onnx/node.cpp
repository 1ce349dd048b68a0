#include "onnx/node.h"

#include <algorithm>

#include "nn/movement.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

/// A list of sizes has an element for each axis, or for each output of a Split.
constexpr int64_t kMaxListLength = 4096;

}  // namespace

Node::Node(const Scope& scope, const proto::Node& node, const nn::Arrays& given)
    : scope_(scope), node_(node) {
  auto next = given.begin();
  for (const std::string_view name : node.inputs) {
    inputs_.push_back(name.empty() ? std::nullopt : std::optional(*next++));
  }
}

std::optional<nn::Array> Node::optional_input(size_t i) const {
  return i < inputs_.size() ? inputs_[i] : std::nullopt;
}

nn::Array Node::operator[](size_t i) const {
  const auto input = optional_input(i);
  if (!input) fail("input {} is missing", i);
  return *input;
}

nn::Arrays Node::inputs(size_t first) const {
  return map_each(sequence(first, std::max(first, inputs_.size())),
                  [&](int64_t i) { return (*this)[i]; });
}

nn::Array Node::scalar_input(size_t i) const { return nn::reshape((*this)[i], {}); }

const Binding& Node::binding(size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return scope_.find(node_.inputs[i]);
}

const Contents& Node::contents(size_t i) const {
  for (const size_t weight : binding(i).weights)
    scope_.context().inputs[weight].overridable = false;
  return binding(i).contents;
}

Dims Node::dims(size_t i) const {
  const nn::Array input = (*this)[i];
  const auto length = product(input.shape()).as_constant();
  if (!is_integer(input.dtype()) || !length || *length > kMaxListLength) {
    fail("input {} is {}, not a short list of integers of a fixed length", i,
         to_string(input.type()));
  }
  const Contents& known = contents(i);
  return map_each(sequence(0, *length), [&](int64_t position) {
    if (const auto dim = known ? to_dim((*known)[position]) : std::nullopt) return *dim;
    const nn::Array element = nn::select(nn::reshape(input, {*length}), 0, position);
    return builder().read(nn::cast(element, DataType::Int64).value());
  });
}

Dim Node::dim(size_t i) const {
  const Dims all = dims(i);
  if (all.size() != 1) fail("input {} has {} elements, not one", i, all.size());
  return all[0];
}

Ints Node::constants(size_t i) const {
  const auto numbers = as_constants(dims(i));
  if (!numbers) fail("input {}, '{}', is supported only as a constant", i, node_.inputs[i]);
  return *numbers;
}

std::optional<std::vector<Known>> Node::certain_contents(size_t i) const {
  const auto is_overridable = [&](size_t weight) {
    return scope_.context().inputs[weight].overridable;
  };
  const Binding& input = binding(i);
  if (!is_complete(input.contents) || std::ranges::any_of(input.weights, is_overridable)) {
    return std::nullopt;
  }
  return input.contents;
}

std::optional<Scalar> Node::certain_number(size_t i) const {
  const auto known = certain_contents(i);
  if (!known || known->size() != 1 || !std::holds_alternative<Scalar>(known->front())) {
    return std::nullopt;
  }
  return std::get<Scalar>(known->front());
}

int64_t Node::integer(std::string_view name, int64_t otherwise) const {
  return has(name) ? get<int64_t>(name) : otherwise;
}

bool Node::flag(std::string_view name, bool otherwise) const {
  return has(name) ? get<int64_t>(name) != 0 : otherwise;
}

double Node::number(std::string_view name, double otherwise) const {
  // Attributes are float32, and so are their defaults.
  return has(name) ? get<double>(name) : static_cast<float>(otherwise);
}

Ints Node::integers(std::string_view name, const Ints& otherwise) const {
  return has(name) && !get<Ints>(name).empty() ? get<Ints>(name) : otherwise;
}

Tensor Node::tensor(std::string_view name) const {
  return to_tensor(get<proto::Tensor>(name), scope_.context().folder);
}

std::string_view Node::choice(std::string_view name,
                              const std::vector<std::string_view>& choices) const {
  const std::string_view value = has(name) ? get<std::string_view>(name) : "";
  if (value.empty()) return choices.front();
  if (!contains(choices, value)) fail("the {} '{}' is not supported", name, value);
  return value;
}

Ints Node::constants(std::string_view name, size_t i) const {
  return has_input(i) ? constants(i) : integers(name, {});
}

Dims Node::dims(std::string_view name, size_t i) const {
  return has_input(i) ? dims(i) : to_dims(integers(name, {}));
}

}  // namespace minitvm::onnx
