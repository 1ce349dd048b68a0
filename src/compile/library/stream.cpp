#include "compile/library/stream.h"

#include <cstring>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"
#include "support/base/tensor.h"

namespace minitvm {
namespace {

/// Gives a tensor with another extent along the axis, and the first `kept` elements along it.
Tensor resized_along(const Tensor& tensor, int64_t axis, int64_t extent, int64_t kept) {
  Shape shape = tensor.shape();
  const int64_t old_extent = std::exchange(shape[axis], extent);
  Tensor made(tensor.dtype(), shape);
  if (kept == 0 || made.size() == 0) return made;
  int64_t row = size_of(tensor.dtype());
  for (const int64_t inner : part(shape, axis + 1)) row *= inner;
  for (int64_t i = 0; i < made.bytes() / (extent * row); ++i) {
    std::memcpy(static_cast<char*>(made.data()) + (i * extent * row),
                static_cast<const char*>(tensor.data()) + (i * old_extent * row), kept * row);
  }
  return made;
}

bool fits(const Tensor& tensor, const TensorInfo& info) {
  const auto matches = [](int64_t given, const Extent& wanted) {
    return !std::holds_alternative<int64_t>(wanted) || Extent(given) == wanted;
  };
  return tensor.dtype() == info.dtype && std::ranges::equal(tensor.shape(), info.shape, matches);
}

}  // namespace

Stream::State::State(Executable executable, const CompiledModel& model)
    : executable_(std::move(executable)),
      interface_(model.interface()),
      context_(model.new_context()) {
  if (interface_.decoder) fail("the model is a language model; open it as a LanguageModel");
  Ints lengths;
  Ints replacing;
  for (const int64_t input : interface_.state) held_[input];
  for (const mt_resized_input& resized : interface_.resized) {
    held_[resized.input];
    lengths.push_back(resized.length);
    replacing.push_back(resized.output);
  }
  if (held_.empty()) fail("the model has no state; say which inputs are state when you compile it");
  for (int64_t i = 0; i < std::ssize(interface_.inputs); ++i) {
    if (!contains(lengths, i)) (held_.contains(i) ? state : inputs).push_back(interface_.inputs[i]);
  }
  for (int64_t i = 0; i < std::ssize(interface_.outputs); ++i) {
    if (!contains(replacing, i)) outputs.push_back(interface_.outputs[i]);
  }
}

const mt_resized_input* Stream::State::resizing_of(int64_t input) const {
  const auto found = std::ranges::find(interface_.resized, input, &mt_resized_input::input);
  return found != interface_.resized.end() ? &*found : nullptr;
}

int64_t Stream::State::length_of(const mt_resized_input& resized) const {
  const std::optional<Tensor>& length = held_.at(resized.length);
  return length ? length->values<int64_t>()[0] : 0;
}

Tensor Stream::State::zeros_for(int64_t input, const NamedTensors& given) const {
  const TensorInfo& info = interface_.inputs[input];
  const mt_resized_input* resized = resizing_of(input);
  const auto known = [&](const Extent& extent) -> std::optional<int64_t> {
    if (const auto* number = std::get_if<int64_t>(&extent)) return *number;
    for (const TensorInfo& other : inputs) {
      const Shape& shape = given.at(other.name).shape();
      const size_t axis = index_of(other.shape, extent);
      if (axis < std::min(other.shape.size(), shape.size())) return shape[axis];
    }
    return std::nullopt;
  };
  const auto extent_of = [&](int64_t axis) -> int64_t {
    if (resized != nullptr && resized->axis == axis) return 0;
    std::optional<int64_t> extent = known(info.shape[axis]);
    if (!extent && resized != nullptr && resized->output >= 0)
      extent = known(interface_.outputs[resized->output].shape[axis]);
    if (extent) return *extent;
    fail(
        "the state '{}' has the size '{}', which no input gives; fix that size when you compile, "
        "or give the state to reset",
        info.name, std::get<std::string>(info.shape[axis]));
  };
  return {info.dtype, map_each(sequence(0, info.shape.size()), extent_of)};
}

std::vector<Tensor> Stream::State::run(const NamedTensors& given, mt_site_profile* profile) {
  if (is_damaged_) fail("an earlier run failed, and {}", MT_STATE_IS_DAMAGED);
  for (const TensorInfo& info : state) {
    if (given.contains(info.name))
      fail("'{}' is state, so give it to reset and not to run", info.name);
  }
  expect_input_names(inputs, given);
  // Nothing is kept until the run has succeeded, since its inputs may have decided the sizes.
  std::vector<Tensor> all = map_each(sequence(0, interface_.inputs.size()), [&](int64_t i) {
    if (!held_.contains(i)) return given.at(interface_.inputs[i].name);
    return held_.at(i) ? *held_.at(i) : zeros_for(i, given);
  });
  for (const mt_resized_input& resized : interface_.resized) {
    if (resized.length < 0) continue;
    const bool is_sized = resized.growth_input >= 0 &&
                          resized.growth_axis < std::ssize(all[resized.growth_input].shape());
    const int64_t growth =
        is_sized ? all[resized.growth_input].shape()[resized.growth_axis] : resized.growth;
    Tensor& buffer = all[resized.input];
    // Doubling copies each position about once in all.
    if (const int64_t needed = length_of(resized) + growth; needed > buffer.shape()[resized.axis]) {
      buffer = resized_along(buffer, resized.axis, 2 * needed, length_of(resized));
    }
  }
  std::vector<Tensor> made;
  try {
    made = context_.run_on(all, profile);
  } catch (const Error& error) {
    is_damaged_ = std::string_view(error.what()).ends_with(MT_STATE_IS_DAMAGED);
    throw;
  }
  for (auto& [input, tensor] : held_) tensor = all[input];
  std::vector<Tensor> results;
  for (int64_t i = 0; i < std::ssize(made); ++i) {
    const auto replaced = std::ranges::find(interface_.resized, i, &mt_resized_input::output);
    if (replaced == interface_.resized.end()) {
      results.push_back(made[i]);
    } else {
      held_[replaced->input] = made[i];
    }
  }
  return results;
}

void Stream::State::reset(const NamedTensors& given) {
  const auto names = map_each(state, std::mem_fn(&TensorInfo::name));
  std::map<int64_t, std::optional<Tensor>> next;
  for (const auto& [input, tensor] : held_) next[input];
  for (const auto& [name, tensor] : given) {
    if (!contains(names, name)) {
      fail("the model has no state named '{}'; it has '{}'{}", name, join(names, "', '"),
           suggestion(name, names));
    }
    const int64_t input =
        std::ranges::find(interface_.inputs, name, &TensorInfo::name) - interface_.inputs.begin();
    if (!fits(tensor, interface_.inputs[input])) {
      fail("the state '{}' must be {}, not {}", name, type_text(interface_.inputs[input]),
           type_text(tensor));
    }
    next[input] = copy_of(tensor);
  }
  for (const mt_resized_input& resized : interface_.resized) {
    if (resized.length < 0) continue;
    const std::optional<Tensor>& buffer = next[resized.input];
    const Tensor length = Tensor::of<int64_t>({}, {buffer ? buffer->shape()[resized.axis] : 0});
    if (next[resized.length].value_or(length) != length) {
      fail("the state '{}' must be as long as those that grow with it",
           interface_.inputs[resized.input].name);
    }
    next[resized.length] = length;
  }
  held_ = std::move(next);
  is_damaged_ = false;
}

NamedTensors Stream::State::current() {
  if (is_damaged_) fail("an earlier run failed, and {}", MT_STATE_IS_DAMAGED);
  NamedTensors tensors;
  for (const auto& [input, tensor] : held_) {
    const std::string& name = interface_.inputs[input].name;
    if (!tensor || std::ranges::count(state, name, &TensorInfo::name) == 0) continue;
    const mt_resized_input* resized = resizing_of(input);
    const bool has_spare = resized != nullptr && resized->length >= 0;
    tensors[name] =
        has_spare ? resized_along(*tensor, resized->axis, length_of(*resized), length_of(*resized))
                  : copy_of(*tensor);
  }
  return tensors;
}

Stream::Stream(std::shared_ptr<State> state) : state_(std::move(state)) {}

const std::vector<TensorInfo>& Stream::inputs() const { return state_of(*this).inputs; }
const std::vector<TensorInfo>& Stream::outputs() const { return state_of(*this).outputs; }

std::vector<Tensor> Stream::run(const NamedTensors& inputs) {
  const std::scoped_lock lock(state_of(*this).mutex);
  return state_->run(inputs);
}

void Stream::reset(const NamedTensors& state) {
  const std::scoped_lock lock(state_of(*this).mutex);
  state_->reset(state);
}

NamedTensors Stream::state() const {
  const std::scoped_lock lock(state_of(*this).mutex);
  return state_->current();
}

Stream Executable::stream() const {
  return handle_to<Stream>(std::make_shared<StateOf<Stream>>(*this, compiled_model_of(*this)));
}

}  // namespace minitvm
