#include "transform/state/decoder_inputs.h"

#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "transform/optimize/passes.h"

namespace minitvm::state {
namespace {

/// A size that is open is the batch, unless the caller says otherwise.
Shape for_one_sample(const Dims& shape) {
  return map_each(shape, [](const Dim& extent) { return extent.as_constant().value_or(1); });
}

/// How many of an input's last axes have an element for each token.
size_t token_axes(Role role) {
  if (role == Role::Start || role == Role::Cache) return 0;
  return role == Role::CausalMask ? 2 : 1;
}

bool may_have_cache(const ir::Module& module) {
  const auto is_open_floats = [&](int64_t i) {
    const ir::Type& type = module.entry().signature.params[i];
    return !module.inputs[i].weight && is_float(type.dtype) && !as_constants(type.shape);
  };
  return module.outputs.size() > 1 &&
         std::ranges::any_of(sequence(0, module.inputs.size()), is_open_floats);
}

}  // namespace

std::optional<DecoderInputs> DecoderInputs::of(const ir::Module& module) {
  if (!may_have_cache(module)) return std::nullopt;
  const ir::Module set = with_switches_set(module);
  const ir::Module exposed = with_appends_exposed(optimize::specialize(set, {}));
  DecoderPorts ports;
  try {
    ports = ports_of(exposed);
  } catch (const Error&) {
    return std::nullopt;
  }
  DecoderInputs made;
  made.logits = ports.logits;
  made.vocabulary = ports.vocabulary;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    if (set.inputs[i].weight && !module.inputs[i].weight)
      made.switches_[set.inputs[i].name] = *set.inputs[i].weight;
  }
  for (size_t i = 0; i < exposed.inputs.size(); ++i) {
    Port port{exposed.inputs[i].name, ports.roles[i], exposed.entry().signature.params[i]};
    if (ports.masks.contains(i)) port.mask = ports.masks.at(i);
    if (port.role == Role::Tokens) {
      made.tokens_name = port.name;
      made.most_tokens =
          port.type.shape.back().as_constant().value_or(ports.most_positions.value_or(kMaxExtent));
    }
    if (port.role == Role::KeyMask && port.mask.value().seen.to_double() == 1)
      made.mask_name = port.name;
    made.ports_.push_back(port);
  }
  for (const CachePort& cache : ports.caches) {
    ir::Type& empty = made.ports_[cache.input].type = cache.append.added;
    empty.shape[cache.append.axis] = 0;
  }
  return made;
}

NamedTensors DecoderInputs::for_tokens(std::span<const int64_t> tokens) const {
  const int64_t count = std::ssize(tokens);
  NamedTensors inputs = switches_;
  for (const auto& [name, role, type, mask] : ports_) {
    Shape shape = for_one_sample(type.shape);
    std::fill_n(shape.rbegin(), token_axes(role), count);
    Tensor& tensor = inputs[name] = Tensor(type.dtype, shape);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const int64_t position = i % count;
      if (mask) {
        set_element(
            tensor, i,
            role == Role::KeyMask || position <= i / count % count ? mask->seen : mask->hidden);
      } else if (role != Role::Start) {
        set_element(
            tensor, i,
            Scalar::from_int(type.dtype, role == Role::Tokens ? tokens[position] : position));
      }
    }
  }
  return inputs;
}

std::map<std::string, nn::Array> DecoderInputs::for_batch(const nn::Array& tokens) const {
  ir::Builder& b = tokens.builder();
  const nn::Array positions = nn::iota(b, tokens.extent(1));
  const auto elements = [&](const Port& port) {
    if (port.role == Role::Tokens) return tokens;
    if (port.role == Role::Positions) return positions;
    if (!port.mask) return nn::scalar(b, 0);
    const nn::Array seen = nn::scalar(b, port.mask->seen);
    if (port.role == Role::KeyMask) return seen;
    return where(less_equal(positions, unsqueeze(positions, {1})), seen,
                 nn::scalar(b, port.mask->hidden));
  };
  std::map<std::string, nn::Array> inputs;
  for (const auto& [name, value] : switches_) inputs.emplace(name, nn::constant(b, value));
  for (const Port& port : ports_) {
    Dims shape = map_each(port.type.shape, [&](const Dim& extent) {
      return extent.as_constant() ? extent : tokens.extent(0);
    });
    std::fill_n(shape.rbegin(), token_axes(port.role), tokens.extent(1));
    inputs.emplace(port.name, broadcast_to(cast(elements(port), port.type.dtype), shape));
  }
  return inputs;
}

}  // namespace minitvm::state
