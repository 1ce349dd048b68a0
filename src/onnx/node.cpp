#include "onnx/node.h"

#include <algorithm>

#include "graph/ir/rank.h"
#include "graph/nn/movement.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

/// A list of sizes has an element for each axis, or for each output of a Split.
constexpr int64_t kMaxListLength = 4096;

}  // namespace

Node::Node(const Scope& scope, const proto::Node& node, const nn::Arrays& given,
           std::vector<const SmallType*>& small)
    : scope_(scope), node_(node), small_(small) {
  auto next = given.begin();
  for (const std::string_view name : node.inputs) {
    inputs_.push_back(name.empty() ? std::nullopt : std::optional(*next++));
  }
}

std::optional<nn::Array> Node::optional_input(size_t i) const {
  return has_input(i) ? std::optional((*this)[i]) : std::nullopt;
}

nn::Array Node::operator[](size_t i) const {
  const nn::Array input = any(i);
  if (!input.type().is_tensor()) fail("input {} is a sequence or an optional, not a tensor", i);
  return input;
}

nn::Array Node::any(size_t i) const {
  if (!has_input(i)) fail("input {} is missing", i);
  return inputs_[i].value();
}

nn::Arrays Node::all(size_t first) const {
  return map_each(sequence(first, std::max(first, inputs_.size())),
                  [&](int64_t i) { return any(i); });
}

void Node::set_small_type(size_t output, const SmallType* type) const {
  if (output < small_.size()) small_[output] = type;
}

nn::Arrays Node::inputs(size_t first) const {
  return map_each(sequence(first, std::max(first, inputs_.size())),
                  [&](int64_t i) { return (*this)[i]; });
}

nn::Array Node::of_rank(size_t i, size_t rank) const {
  const nn::Array input = (*this)[i];
  if (input.rank() != rank)
    fail("input {} is {}, not of rank {}", i, to_string(input.type()), rank);
  return input;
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
  if (!length) fail_without_sizes(fmt::format("the length of input {} is not fixed", i));
  if (!is_integer(input.dtype()) || *length > kMaxListLength) {
    fail("input {} is {}, not a short list of integers", i, to_string(input.type()));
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

Dims Node::shape(size_t i) const {
  Dims all = dims(i);
  ir::check_rank(all.size());
  return all;
}

Ints Node::constants(size_t i) const {
  const bool has_length = as_constants((*this)[i].shape()).has_value();
  const auto numbers = has_length ? as_constants(dims(i)) : std::nullopt;
  if (numbers) return *numbers;
  fail_without_value(
      i, fmt::format("input {}, '{}', is supported only as a constant", i, node_.inputs[i]));
}

int64_t Node::constant(size_t i) const {
  const Ints all = constants(i);
  if (all.size() != 1) fail("input {} has {} elements, not one", i, all.size());
  return all[0];
}

void Node::fail_without_value(size_t i, const std::string& message) const {
  if (binding(i).origins.empty()) fail_without_sizes(message);
  scope_.context().needs.values = binding(i).origins;
  throw Error(message);
}

void Node::fail_without_sizes(const std::string& message) const {
  Context& context = scope_.context();
  context.needs.shapes = context.unshaped;
  if (context.unshaped.empty()) context.needs.values = context.settings;
  throw Error(message);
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

int64_t Node::positive(std::string_view name) const {
  const int64_t value = get<int64_t>(name);
  if (value < 1 || value > kMaxExtent) fail("{} is {}", name, value);
  return value;
}

std::vector<double> Node::numbers(std::string_view name) const {
  return has(name) ? get<std::vector<double>>(name) : std::vector<double>();
}

Tensor Node::tensor(std::string_view name) const {
  return to_tensor(get<proto::Tensor>(name), scope_.context().model_path);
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
