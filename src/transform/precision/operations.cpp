#include "transform/precision/operations.h"

#include <algorithm>
#include <cctype>

#include "graph/ir/markers.h"

namespace minitvm::precision {

using namespace ir;

namespace {

constexpr std::string_view kImported = "onnx.";

/// Finds the entry for the operation itself, or else the entry for its family.
template <class Result>
std::optional<Result> look_up(std::string_view operation, const auto& find) {
  const std::optional<Result> own = find(canonical(operation));
  return own ? own : find(family_of(operation));
}

}  // namespace

std::string operation_of(const Node& node) {
  if (const auto* reduce = node.as<Reduce>()) {
    if (reduce->combiner == ScalarOp::Add) return "sum";
    return "reduce_" + std::string(name_of(reduce->combiner));
  }
  if (node.is<Contract>()) return "matmul";
  const std::string name = name_of(node.op);
  return name.starts_with(kImported) ? name.substr(kImported.size()) : name;
}

std::string canonical(std::string_view operation) {
  if (operation.starts_with(kImported)) operation.remove_prefix(kImported.size());
  std::string name;
  for (const unsigned char letter : operation) {
    if (letter != '_') name += static_cast<char>(std::tolower(letter));
  }
  return name.ends_with("normalization") ? name.substr(0, name.rfind("alization")) : name;
}

std::string family_of(std::string_view operation) {
  static const std::map<std::string, std::string> kFamilies{
      {"convtranspose", "conv"},  {"crossentropy", "loss"}, {"einsum", "matmul"},
      {"expm1", "exp"},           {"gelutanh", "gelu"},     {"gemm", "matmul"},
      {"groupnorm", "layernorm"}, {"log1p", "log"},         {"instancenorm", "layernorm"},
      {"logsoftmax", "softmax"},  {"reducemean", "mean"},   {"reducesum", "sum"},
      {"rmsnorm", "layernorm"}};
  const auto found = kFamilies.find(canonical(operation));
  return found != kFamilies.end() ? found->second : canonical(operation);
}

std::optional<DataType> operation_hint(const PrecisionConfig& config, std::string_view operation) {
  return look_up<DataType>(operation, [&](const std::string& name) -> std::optional<DataType> {
    for (const auto& [hinted, type] : config.operation_hints) {
      if (canonical(hinted) == name) return type;
    }
    return std::nullopt;
  });
}

Listing listing_of(const PrecisionConfig& config, std::string_view operation) {
  const auto find = [&](const std::string& name) -> std::optional<Listing> {
    if (contains(map_each(config.wide_ops, canonical), name)) return Listing::Wide;
    if (contains(map_each(config.narrow_ops, canonical), name)) return Listing::Narrow;
    return std::nullopt;
  };
  return look_up<Listing>(operation, find).value_or(Listing::Neither);
}

bool is_float32(const Type& type) { return type.is_tensor() && type.dtype == DataType::Float32; }

bool is_or_holds(const Node& node, const std::function<bool(const Node&)>& test) {
  return test(node) || std::ranges::any_of(node.regions, [&](const Region& region) {
           return any_node(region, test);
         });
}

bool is_product(const Node& node) {
  const std::string family = family_of(operation_of(node));
  return family == "matmul" || family == "conv";
}

bool is_built_on_products(const Node& node) {
  const std::string name = canonical(operation_of(node));
  return name.ends_with("attention") || name == "lstm" || name == "gru" || name == "rnn";
}

bool fills_dot_products(const Function& function, const Node& node) {
  constexpr int64_t kLeastTerms = 16;
  constexpr int64_t kLeastColumns = 8;
  if (!node.is<Contract, Conv>() ||
      !std::ranges::all_of(function.types_of(node.operands), is_float32)) {
    return false;
  }
  const Dims& right = function.type(node.operands[1]).shape;
  const auto reaches = [](const Dim& count, int64_t least) { return count.range().high >= least; };
  if (const auto* conv = node.as<Conv>()) {
    return right.rbegin()[1] != 1 &&
           reaches(product(part(right, 0, right.size() - 1)), kLeastTerms) &&
           reaches(floordiv(right.back(), conv->groups), kLeastColumns);
  }
  const auto [batch, depth] = std::pair(node.as<Contract>()->batch, node.as<Contract>()->depth);
  return reaches(product(part(right, batch, batch + depth)), kLeastTerms) &&
         reaches(product(part(right, batch + depth)), kLeastColumns);
}

bool only_moves(const Function& function, const Node& node) {
  if (!node.is<Composite>()) return node.is<Reshape, Transpose, Broadcast, Slice, Concat>();
  const auto is_harmless = [&](const Node& inner) {
    return inner.is<Constant>() || only_moves(function, inner) ||
           std::ranges::none_of(function.types_of(joined(inner.operands, inner.results)),
                                is_float32);
  };
  return !is_container(node) && !is_tagged(node, kCustomVjp) &&
         std::ranges::all_of(node.regions[0].nodes, is_harmless);
}

bool is_narrowed(const Node& node, size_t position) {
  return position == 0 || family_of(operation_of(node)) != "batchnorm";
}

}  // namespace minitvm::precision
