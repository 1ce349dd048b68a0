#include "transform/state/decoder_ports.h"

#include <set>

#include "support/base/error.h"
#include "support/base/scalar.h"

namespace minitvm::state {
namespace {

using namespace ir;

template <class... Args>
[[noreturn]] void no_decoder(fmt::format_string<Args...> format, Args&&... args) {
  fail("the model is not a decoder that a language model can run: {}",
       fmt::format(format, std::forward<Args>(args)...));
}

bool has_word(const std::string& name, std::string_view word) {
  return name.find(word) != std::string::npos;
}

/// The values that `source` leads to, by way of the nodes that pass the test.
std::set<Value> reached_from(const Function& entry, Value source,
                             const std::function<bool(const Node&)>& passes) {
  std::set<Value> reached{source};
  const auto is_reached = [&](Value value) { return reached.contains(value); };
  for (const Node& node : entry.body.nodes) {
    if (passes(node) && std::ranges::any_of(uses_of(node), is_reached)) {
      reached.insert(node.results.begin(), node.results.end());
    }
  }
  return reached;
}

bool holds_keys(const Function& entry, const Append& append) {
  const Value present = append.node->results[0];
  const Dim& positions = entry.type(present).shape[append.axis];
  const std::set<Value> copies = reached_from(entry, present, [](const Node& node) {
    return node.is<Reshape, Transpose, Broadcast, Cast, Map>();
  });
  return std::ranges::any_of(entry.body.nodes, [&](const Node& node) {
    return node.is<Contract>() && copies.contains(node.operands[1]) &&
           entry.type(node.results[0]).shape.back() == positions;
  });
}

/// Pairs a cache with the first free output that is like it, but longer along one axis.
std::optional<Append> longer_output(const Function& entry, size_t input,
                                    const std::set<size_t>& taken) {
  const Type& past = entry.signature.params[input];
  for (size_t output = 0; output < entry.body.results.size(); ++output) {
    const Type& present = entry.signature.results[output];
    if (taken.contains(output) || present.dtype != past.dtype || present.rank() != past.rank())
      continue;
    for (size_t axis = 0; axis < past.rank(); ++axis) {
      const std::optional<Symbol> length = past.shape[axis].as_symbol();
      if (!length) continue;
      const Dim growth = present.shape[axis] - *length;
      if (growth != 0 && !mentions(growth, *length)) {
        return Append{output, nullptr, static_cast<int64_t>(axis), present};
      }
    }
  }
  return std::nullopt;
}

std::vector<CachePort> caches_of(const Function& entry) {
  std::vector<CachePort> caches;
  std::set<size_t> taken;
  for (const bool is_direct : {true, false}) {
    for (size_t input = 0; input < entry.body.params.size(); ++input) {
      if (!is_float(entry.signature.params[input].dtype) ||
          std::ranges::count(caches, input, &CachePort::input) != 0) {
        continue;
      }
      const auto append = is_direct ? append_to(entry, input) : longer_output(entry, input, taken);
      if (!append) continue;
      taken.insert(append->output);
      caches.push_back({input, *append, is_direct && holds_keys(entry, *append)});
    }
  }
  return caches;
}

Role role_of(const std::string& name, const Type& type, const std::optional<Type>& tokens) {
  const bool is_index = is_integer(type.dtype) && type.rank() >= 1;
  if (has_word(name, "mask") && (type.rank() == 2 || type.rank() == 4)) return Role::Mask;
  if (is_index && has_word(name, "pos")) return Role::Positions;
  if (is_index && !tokens && type.rank() <= 2) return Role::Tokens;
  if (is_index && tokens && !has_word(name, "type") && type.rank() == 2 && tokens->rank() == 2) {
    // With no name to go by, only a length that is known to be the tokens' tells positions.
    if (type.shape[1] == tokens->shape[1]) return Role::Positions;
  }
  no_decoder("its input '{}' is {}, and is not its tokens, mask, positions or cache", name,
             to_string(type));
}

/// A table that is indexed by something other than the tokens holds embeddings of positions.
std::optional<int64_t> most_positions(const Function& entry, Value tokens) {
  const std::set<Value> from_tokens = reached_from(entry, tokens, [](const Node&) { return true; });
  std::set<Value> tables;
  std::set<Value> fixed;
  std::optional<int64_t> most;
  for (const Node& node : entry.body.nodes) {
    if (node.is<Constant>()) fixed.insert(node.results[0]);
    if (node.is<Constant>() && is_float(entry.type(node.results[0]).dtype) &&
        entry.type(node.results[0]).rank() == 2) {
      tables.insert(node.results[0]);
    }
    if (node.is<Gather>() && tables.contains(node.operands[0]) &&
        !fixed.contains(node.operands[1]) && !from_tokens.contains(node.operands[1]) &&
        !as_constants(entry.type(node.operands[1]).shape)) {
      most = std::min(most.value_or(kMaxExtent),
                      entry.type(node.operands[0]).shape[0].constant_term());
    }
  }
  return most;
}

}  // namespace

Module with_switches_set(Module module) {
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    Input& input = module.inputs[i];
    const Type& type = module.entry().signature.params[i];
    const bool uses_cache = input.name == "use_cache_branch";
    if (input.weight || (!uses_cache && !input.name.ends_with("logits_to_keep"))) continue;
    // Keeping no logits means keeping all.
    input.weight = filled(Shape(type.rank(), 1), Scalar::from_int(type.dtype, uses_cache ? 1 : 0));
  }
  return module;
}

DecoderPorts ports_of(const Module& module) {
  const Function& entry = module.entry();
  DecoderPorts ports{.caches = caches_of(entry)};
  if (ports.caches.empty()) {
    no_decoder(
        "no output extends an input, as a KV cache does. Export it with its past keys and values");
  }
  std::optional<Type> tokens;
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Type& type = entry.signature.params[i];
    const bool is_cache = std::ranges::count(ports.caches, i, &CachePort::input) != 0;
    ports.roles.push_back(is_cache ? Role::Cache : role_of(module.inputs[i].name, type, tokens));
    if (ports.roles.back() == Role::Tokens) tokens = type;
  }
  if (!tokens) no_decoder("it has no input of token ids");

  const auto is_cache = [&](size_t output) {
    return std::ranges::any_of(ports.caches,
                               [&](const CachePort& c) { return c.append.output == output; });
  };
  ports.logits = index_of(module.outputs, std::string("logits"));
  for (size_t i = 0; ports.logits == module.outputs.size() && i < module.outputs.size(); ++i) {
    if (!is_cache(i) && !has_word(module.outputs[i], "hidden")) ports.logits = i;
  }
  if (ports.logits == module.outputs.size()) no_decoder("it has no output of logits");
  const Type& logits = entry.signature.results[ports.logits];
  if (!is_float(logits.dtype) || logits.rank() < 2 || logits.rank() > 3 ||
      logits.shape.back().as_constant().value_or(0) < 1) {
    no_decoder("its output '{}' is {}, which is no logits", module.outputs[ports.logits],
               to_string(logits));
  }
  ports.vocabulary = logits.shape.back().constant_term();
  ports.most_positions =
      most_positions(entry, entry.body.params[index_of(ports.roles, Role::Tokens)]);
  return ports;
}

}  // namespace minitvm::state
