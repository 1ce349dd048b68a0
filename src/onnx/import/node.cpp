#include "onnx/import/node.h"

#include <algorithm>

#include "graph/ir/rank.h"
#include "graph/nn/movement.h"
#include "onnx/import/strings.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

/// A list of sizes has an element for each axis, or for each output of a Split.
constexpr int64_t kMaxListLength = 4096;

std::vector<std::string_view> split_at_spaces(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t start = 0; start < text.size(); start += words.back().size() + 1)
    words.push_back(text.substr(start, text.find(' ', start) - start));
  return words;
}

nn::Array expect_tensor(const nn::Array& value, std::string_view input) {
  if (is_strings(value)) refuse("strings are not supported as the input '{}'", input);
  if (!value.type().is_tensor())
    fail("the input '{}' is a sequence, a map or an optional, not a tensor", input);
  return value;
}

}  // namespace

Node::Node(const Scope& scope, const proto::Node& node, std::string_view input_names,
           const nn::Arrays& given, std::vector<const SmallType*>& small)
    : scope_(scope), node_(node), input_names_(split_at_spaces(input_names)), small_(small) {
  // An empty name leaves an input out, even one that only a later version of the operator has.
  size_t count = node.inputs.size();
  while (count > input_names_.size() && node.inputs[count - 1].empty()) --count;
  if (constexpr std::string_view kVariadic = "..."; input_names.ends_with(kVariadic)) {
    input_names_.back().remove_suffix(kVariadic.size());
  } else if (count > input_names_.size()) {
    fail("it takes at most {} inputs, not {}", input_names_.size(), count);
  }
  auto next = given.begin();
  for (const std::string_view name : node.inputs) {
    inputs_.push_back(name.empty() ? std::nullopt : std::optional(*next++));
  }
}

std::string_view Node::input_name(size_t position) const {
  return input_names_.at(std::min(position, input_names_.size() - 1));
}

size_t Node::position_of(std::string_view input) const {
  const size_t position = index_of(input_names_, input);
  return position < input_names_.size() ? position : SIZE_MAX;
}

size_t Node::required(std::string_view input) const {
  const size_t position = position_of(input);
  if (!is_given(position)) fail("the input '{}' is missing", input);
  return position;
}

std::string_view Node::tensor_name(std::string_view input) const {
  return node_.inputs[required(input)];
}

std::optional<nn::Array> Node::optional_input(std::string_view input) const {
  return has_input(input) ? std::optional((*this)[input]) : std::nullopt;
}

nn::Array Node::operator[](std::string_view input) const {
  return expect_tensor(any(input), input);
}

nn::Array Node::any(std::string_view input) const { return inputs_[required(input)].value(); }

nn::Arrays Node::all(std::string_view first) const {
  nn::Arrays values;
  for (size_t i = first.empty() ? 0 : position_of(first); i < inputs_.size(); ++i) {
    if (!is_given(i)) fail("the input '{}' is missing", input_name(i));
    values.push_back(inputs_[i].value());
  }
  return values;
}

nn::Arrays Node::inputs(std::string_view first) const {
  const nn::Arrays values = all(first);
  size_t position = inputs_.size() - values.size();
  for (const nn::Array& value : values) expect_tensor(value, input_name(position++));
  return values;
}

void Node::set_small_type(size_t output, const SmallType* type) const {
  if (output < small_.size()) small_[output] = type;
}

nn::Array Node::of_rank(std::string_view input, size_t rank) const {
  const nn::Array x = (*this)[input];
  if (x.rank() != rank)
    fail("the input '{}' is {}, not of rank {}", input, to_string(x.type()), rank);
  return x;
}

nn::Array Node::scalar_input(std::string_view input) const {
  return nn::reshape((*this)[input], {});
}

const Contents& Node::contents(std::string_view input) const {
  for (const size_t weight : binding(input).weights)
    scope_.context().inputs[weight].overridable = false;
  return binding(input).contents;
}

Dims Node::dims(std::string_view input) const {
  const nn::Array x = (*this)[input];
  const auto length = product(x.shape()).as_constant();
  if (!length) fail_without_sizes(fmt::format("the length of the input '{}' is not fixed", input));
  if (!is_integer(x.dtype()) || *length > kMaxListLength) {
    fail("the input '{}' is {}, not a short list of integers", input, to_string(x.type()));
  }
  const Contents& known = contents(input);
  return map_each(sequence(0, *length), [&](int64_t position) {
    if (const auto dim = known ? to_dim((*known)[position]) : std::nullopt) return *dim;
    const nn::Array element = nn::select(nn::reshape(x, {*length}), 0, position);
    return builder().read(nn::cast(element, DataType::Int64).value());
  });
}

Dim Node::dim(std::string_view input) const {
  const Dims all = dims(input);
  if (all.size() != 1) fail("the input '{}' has {} elements, not one", input, all.size());
  return all[0];
}

Dims Node::shape(std::string_view input) const {
  Dims all = dims(input);
  ir::check_rank(all.size());
  return all;
}

Dims Node::broadcast_shape(std::string_view input, size_t rank) const {
  const nn::Array x = (*this)[input];
  if (x.rank() != 1 || x.extent(0).as_constant() || could_be_known(input)) return shape(input);
  const Dim missing = static_cast<int64_t>(rank) - x.extent(0);
  builder().require(
      {at_most(0, missing), "a shape of {} axes is longer than the input's", {x.extent(0)}});
  const nn::Array all = pad(cast(x, DataType::Int64), 0, missing, 0, nn::scalar(builder(), 1));
  return map_each(sequence(0, rank),
                  [&](int64_t i) { return builder().read(select(all, 0, i).value()); });
}

std::optional<std::string_view> Node::axis_from_data() const {
  for (const std::string_view input : {"axis", "axes"}) {
    if (!has_input(input)) continue;
    const ir::Type& type = input_at(position_of(input)).type();
    const Contents& known = binding(input).contents;
    if (binding(input).is_data && !is_complete(known) && type.is_tensor() &&
        product(type.shape) == 1)
      return input;
  }
  return std::nullopt;
}

Ints Node::constants(std::string_view input) const {
  if (assumed_axis_ && input == axis_from_data()) return {*assumed_axis_};
  const bool has_length = as_constants((*this)[input].shape()).has_value();
  const auto numbers = has_length ? as_constants(dims(input)) : std::nullopt;
  if (numbers) return *numbers;
  fail_without_value(input, fmt::format("the input '{}' is supported only as a constant", input));
}

int64_t Node::constant(std::string_view input) const {
  const Ints all = constants(input);
  if (all.size() != 1) fail("the input '{}' has {} elements, not one", input, all.size());
  return all[0];
}

bool Node::could_be_known(std::string_view input) const {
  const Context& context = scope_.context();
  return !binding(input).is_data &&
         !(context.dynamic_inputs.empty() && context.control_inputs.empty());
}

void Node::fail_without_value(std::string_view input, const std::string& message) const {
  if (binding(input).origins.empty()) fail_without_sizes(message);
  scope_.context().needs.values = binding(input).origins;
  throw Unsupported(message);
}

void Node::fail_without_sizes(const std::string& message) const {
  Context& context = scope_.context();
  context.needs.shapes = context.dynamic_inputs;
  if (context.dynamic_inputs.empty()) context.needs.values = context.control_inputs;
  throw Unsupported(message);
}

std::optional<std::vector<Known>> Node::certain_contents(std::string_view input) const {
  const auto is_overridable = [&](size_t weight) {
    return scope_.context().inputs[weight].overridable;
  };
  const Binding& bound = binding(input);
  if (!is_complete(bound.contents) || std::ranges::any_of(bound.weights, is_overridable)) {
    return std::nullopt;
  }
  return bound.contents;
}

std::optional<Scalar> Node::certain_number(std::string_view input) const {
  const auto known = certain_contents(input);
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
  if (!contains(choices, value)) refuse("the {} '{}' is not supported", name, value);
  return value;
}

Ints Node::constants_or_attribute(std::string_view name) const {
  return has_input(name) ? constants(name) : integers(name, {});
}

Dims Node::dims_or_attribute(std::string_view name) const {
  return has_input(name) ? dims(name) : to_dims(integers(name, {}));
}

}  // namespace minitvm::onnx
