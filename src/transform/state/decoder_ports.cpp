#include "transform/state/decoder_ports.h"

#include <regex>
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

bool names_positions(const std::string& name) {
  static const std::regex kWord("(^|[^a-z])pos(ition)?s?([^a-z]|$)", std::regex::icase);
  return std::regex_search(name, kWord);
}

bool is_mask(const std::string& name, const Type& type) {
  return has_word(name, "mask") && type.rank() >= 2 && type.rank() <= 4;
}

size_t tokens_of(const Module& module) {
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const Type& type = module.entry().signature.params[i];
    const std::string& name = module.inputs[i].name;
    if (is_integer(type.dtype) && type.rank() >= 1 && type.rank() <= 2 && !is_mask(name, type) &&
        !names_positions(name))
      return i;
  }
  no_decoder("it has no input of token ids");
}

Role role_of(const std::string& name, const Type& type, const Type& tokens) {
  if (is_integer(type.dtype) && names_positions(name)) {
    return type.rank() == 0 || type.shape.back() == 1 ? Role::Start : Role::Positions;
  }
  if (!is_mask(name, type)) {
    no_decoder(
        "its input '{}' is {}, and is not its tokens or cache. A mask must have 'mask' in its name "
        "and 2 to 4 axes, "
        "and positions must have 'position' in theirs",
        name, to_string(type));
  }
  const Dim& rows = type.shape[type.rank() - 2];
  if (rows == 1 || (tokens.rank() == 2 && rows == tokens.shape[0])) return Role::KeyMask;
  if (type.rank() > 2 || rows == tokens.shape.back()) return Role::CausalMask;
  if (is_integer(type.dtype)) return Role::KeyMask;
  no_decoder(
      "the rows of its mask '{}' could be samples or queries. Give them the name that the tokens' "
      "axis has",
      name);
}

/// The name that transformers gives its mask also says what it means.
MaskValues mask_values(const Module& module, size_t input, Role role,
                       const std::set<Value>& from_tokens) {
  const std::string& name = module.inputs[input].name;
  const DataType dtype = module.entry().signature.params[input].dtype;
  const bool is_usual = has_word(name, "attention_mask");
  if (!is_usual || !is_integer(dtype)) {
    if (const auto values =
            values_of_mask(module.entry(), module.entry().body.params[input], from_tokens))
      return *values;
  }
  if (!is_usual && (!is_integer(dtype) || has_word(name, "pad"))) {
    no_decoder(
        "it is unclear which values of its mask '{}' hide a token. If it is like that of "
        "transformers, name it 'attention_mask'",
        name);
  }
  const bool is_bias = is_float(dtype) && role == Role::CausalMask;
  return {Scalar::from_int(dtype, is_bias ? 0 : 1),
          Scalar::from_double(dtype, is_bias ? -kInfinity : 0)};
}

size_t logits_of(const Module& module, const std::vector<CachePort>& caches) {
  std::vector<std::string> others;
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    if (module.outputs[i] == "logits") return i;
    const auto is_this = [&](const CachePort& cache) { return cache.append.output == i; };
    if (std::ranges::none_of(caches, is_this) && !has_word(module.outputs[i], "hidden"))
      others.push_back(module.outputs[i]);
  }
  if (others.empty()) no_decoder("it has no output of logits");
  if (others.size() > 1)
    no_decoder("any of the outputs '{}' could be its logits. Name that one 'logits'",
               join(others, "', '"));
  return index_of(module.outputs, others[0]);
}

/// A table that is indexed by something other than the tokens holds embeddings of positions. It may
/// be computed from constants, as a quantized one is.
void find_position_tables(const Function& entry, const std::set<Value>& from_tokens,
                          DecoderPorts& ports) {
  std::set<Value> fixed;
  for (const Node& node : entry.body.nodes) {
    const auto is_fixed = [&](Value value) { return fixed.contains(value); };
    if (node.results.size() == 1 && !node.is<DimValue>() &&
        as_constants(entry.type(node.results[0]).shape) &&
        std::ranges::all_of(uses_of(node), is_fixed)) {
      fixed.insert(node.results[0]);
    }
    if (!node.is<Gather>() || node.operands.size() != 2) continue;
    const Type& table = entry.type(node.operands[0]);
    if (is_fixed(node.operands[0]) && table.rank() == 2 && !is_fixed(node.operands[1]) &&
        !from_tokens.contains(node.operands[1])) {
      ports.position_lookups.insert(&node);
      ports.most_positions =
          std::min(ports.most_positions.value_or(kMaxExtent), table.shape[0].constant_term());
    }
  }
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
        "no output extends an input, as a KV cache does. Export it with past keys and values whose "
        "length is dynamic");
  }
  const size_t tokens = tokens_of(module);
  const std::set<Value> from_tokens =
      reached_from(entry, entry.body.params[tokens], [](const Node&) { return true; });
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const bool is_cache = std::ranges::count(ports.caches, i, &CachePort::input) != 0;
    const Role role = ports.roles.emplace_back(
        is_cache      ? Role::Cache
        : i == tokens ? Role::Tokens
                      : role_of(module.inputs[i].name, entry.signature.params[i],
                                entry.signature.params[tokens]));
    if (role == Role::KeyMask || role == Role::CausalMask)
      ports.masks.emplace(i, mask_values(module, i, role, from_tokens));
  }

  ports.logits = logits_of(module, ports.caches);
  const Type& logits = entry.signature.results[ports.logits];
  if (!is_float(logits.dtype) || logits.rank() < 2 || logits.rank() > 3 ||
      logits.shape.back().as_constant().value_or(0) < 1) {
    no_decoder("its output '{}' is {}, which is no logits", module.outputs[ports.logits],
               to_string(logits));
  }
  ports.vocabulary = logits.shape.back().constant_term();
  find_position_tables(entry, from_tokens, ports);
  return ports;
}

}  // namespace minitvm::state
