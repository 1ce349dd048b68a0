#include "jobs/train/lora.h"

#include "jobs/train/losses.h"
#include "jobs/train/patterns.h"
#include "jobs/train/random.h"
#include "jobs/train/unrounding.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/base/scalar.h"

namespace minitvm::training {
namespace {

namespace edit = onnx::edit;

constexpr const char* kA = ".lora_a";
constexpr const char* kB = ".lora_b";

/// Gives "fc" for "fc.weight" and for "fc.weight_quantized".
std::string layer_of(const std::string& weight) {
  return weight.substr(0, weight.rfind(".weight"));
}

/// Numbers the layer if it has adapters already, since their endings are what marks them as such.
std::string unadapted(const std::string& layer, const edit::Model& model,
                      const NamedTensors& added) {
  const auto is_taken = [&](const std::string& name) {
    return model.weights.contains(name + kA) || model.weights.contains(name + kB) ||
           added.contains(name + kA);
  };
  std::string name = layer;
  for (int i = 2; is_taken(name); ++i) name = fmt::format("{}_{}", layer, i);
  return name;
}

std::vector<Product> chosen_products(std::vector<Product> products, const TrainOptions& options,
                                     const Names& new_head,
                                     const std::map<std::string, std::string>& aliases) {
  std::erase_if(products, [&](const Product& each) {
    return contains(new_head, each.weight) || each.weight.ends_with(kA) ||
           each.weight.ends_with(kB);
  });
  if (products.empty()) {
    fail(
        "lora needs a MatMul, Gemm, MatMulInteger, MatMulNBits or MatMulBnb4 by a matrix of "
        "weights, outside any branch or loop");
  }
  // A language model's last layer is often its table of embeddings, which merging would duplicate.
  if (built_in(options.loss) == BuiltIn::NextToken && options.only.empty() && products.size() > 1 &&
      new_head.empty())
    products.pop_back();
  std::vector<Names> names = map_each(products, [&](const Product& each) {
    return aliases.contains(each.weight) ? Names{each.weight, aliases.at(each.weight)}
                                         : Names{each.weight};
  });
  if (!new_head.empty()) names.push_back(new_head);
  Ints chosen = chosen_by_patterns(names, options, "matrix of a product");
  std::erase(chosen, std::ssize(products));
  if (chosen.empty()) fail("`freeze` and `only` leave lora no product to adapt");
  return pick(products, chosen);
}

/// Gives `matrix` + scale A B, or if the matrix is transposed, the transpose of that.
Tensor with_update(const Tensor& matrix, bool is_transposed, const Tensor& a, const Tensor& b,
                   double scale) {
  const auto [depth, rank, columns] = std::tuple(a.shape()[0], a.shape()[1], b.shape()[1]);
  const Tensor wide_a = converted(a, DataType::Float64);
  const Tensor wide_b = converted(b, DataType::Float64);
  Tensor result = converted(matrix, DataType::Float64);
  const std::span sums = result.values<double>();
  for (int64_t i = 0; i < depth; ++i) {
    for (int64_t k = 0; k < rank; ++k) {
      const double factor = scale * wide_a.values<double>()[(i * rank) + k];
      const std::span row = wide_b.values<double>().subspan(k * columns, columns);
      for (int64_t j = 0; j < columns; ++j)
        sums[is_transposed ? (j * depth) + i : (i * columns) + j] += factor * row[j];
    }
  }
  return converted(result, matrix.dtype());
}

}  // namespace

Lora::Lora(Graph base, const TrainOptions& options, const Names& new_head)
    : base_(std::move(base)),
      trainable_(base_),
      rank_(options.lora.value()),
      scale_(options.lora_alpha.value_or(double(rank_)) / double(rank_)) {
  edit::Model model(base_);
  unrounded_inputs_ = unround_activations(model);
  const std::map<std::string, std::string> aliases = aliases_of(base_);
  NamedTensors initial;
  std::set<std::string> results;
  for (const Product& product : chosen_products(products_of(model), options, new_head, aliases)) {
    results.insert(product.node.outputs.at(0));
    const auto shared = std::ranges::find_if(
        adapters_, [&](const Adapter& each) { return each.products[0].has_matrix_of(product); });
    if (shared != adapters_.end()) {
      shared->products.push_back(product);
      continue;
    }
    const std::string layer =
        layer_of(aliases.contains(product.weight) ? aliases.at(product.weight) : product.weight);
    const std::string stem = unadapted(layer, model, initial);
    const Adapter& adapter =
        adapters_.emplace_back(Adapter{{product},
                                       layer,
                                       model.fresh_name(stem + kA),
                                       model.fresh_name(stem + kB),
                                       options.merge_lora.value_or(!product.is_quantized)});
    const uint64_t key = derived_key(derived_key(options.seed, 2), adapters_.size());
    initial[adapter.a] = initial_weights({product.depth, rank_}, product.depth, key);
    initial[adapter.b] = Tensor(DataType::Float32, {rank_, product.columns});
  }
  expect_no_rounding_after(model, results);
  insert(model, initial);
  trainable_ = model.graph();
}

Names Lora::weights() const {
  Names names;
  for (const Adapter& adapter : adapters_) append(names, {adapter.a, adapter.b});
  return names;
}

std::string Lora::note() const {
  int64_t size = 0;
  for (const Adapter& each : adapters_)
    size += rank_ * (each.products[0].depth + each.products[0].columns);
  return fmt::format("lora trains {} numbers, for {}", size,
                     some_of(map_each(adapters_, std::mem_fn(&Adapter::layer))));
}

void Lora::insert(edit::Model& model, const NamedTensors& weights,
                  const std::map<std::string, std::string>& merged) const {
  std::map<std::string, std::pair<const Adapter*, const Product*>> by_result;
  for (const Adapter& adapter : adapters_) {
    for (const Product& each : adapter.products)
      by_result[each.node.outputs[0]] = {&adapter, &each};
    for (const std::string& name : {adapter.a, adapter.b})
      model.weights[name] = {converted(weights.at(name), adapter.products[0].dtype)};
  }
  for (edit::Node& node : std::exchange(model.nodes, {})) {
    const auto found = node.outputs.empty() ? by_result.end() : by_result.find(node.outputs[0]);
    if (found == by_result.end()) {
      model.nodes.push_back(std::move(node));
      continue;
    }
    const auto& [result, parts] = *found;
    const auto [adapter, product] = parts;
    const std::string input =
        unrounded_inputs_.contains(result) ? unrounded_inputs_.at(result) : node.inputs[0];
    if (const auto matrix = merged.find(adapter->a); matrix != merged.end()) {
      // A matrix that was changed where it is needs no other node.
      if (matrix->second == node.inputs[1]) {
        model.nodes.push_back(std::move(node));
      } else {
        add_with_matrix(model, *product, input, matrix->second);
      }
      continue;
    }
    const std::string prefix = node.name + "_lora";
    const std::string frozen = node.outputs[0] = model.fresh_name(result + "_frozen");
    model.nodes.push_back(std::move(node));
    std::string narrow = model.add_node("MatMul", {input, adapter->a}, prefix + "_down").name;
    if (scale_ != 1) {
      const Tensor scale = filled({}, Scalar::from_double(product->dtype, scale_));
      const std::string name =
          model.add_weight(prefix + "_scale", {.value = scale, .is_node = true});
      narrow = model.add_node("Mul", {narrow, name}, prefix + "_scaled").name;
    }
    const std::string update = model.add_node("MatMul", {narrow, adapter->b}, prefix + "_up").name;
    model.add_node("Add", {frozen, update}, prefix).outputs = {result};
  }
}

std::map<std::string, std::string> Lora::merge(edit::Model& model,
                                               const NamedTensors& weights) const {
  const std::map<std::string, int> uses = model.uses();
  std::map<std::string, std::string> merged;
  std::vector<const Adapter*> others;
  for (const Adapter& adapter : adapters_) {
    if (!adapter.is_merged) continue;
    const Product& product = adapter.products[0];
    const bool is_own = !product.is_quantized && product.node.inputs[1] == product.weight &&
                        uses.at(product.weight) == std::ssize(adapter.products) &&
                        product.node.number("alpha", 1) == 1;
    if (!is_own) {
      others.push_back(&adapter);
      continue;
    }
    Tensor& matrix = model.weights.at(merged[adapter.a] = product.weight).value;
    matrix = with_update(matrix, product.node.integer("transB", 0) != 0, weights.at(adapter.a),
                         weights.at(adapter.b), scale_);
  }
  if (others.empty()) return merged;

  // These matrices are decoded from their weights, or have other readers, so each gets a new one.
  const std::vector<Tensor> matrices =
      matrices_of(edit::Model(trainable_),
                  map_each(others, [](const Adapter* each) { return each->products[0]; }));
  for (size_t i = 0; i < others.size(); ++i) {
    const Adapter& adapter = *others[i];
    merged[adapter.a] = model.add_weight(
        adapter.layer + ".weight",
        {with_update(matrices[i], false, weights.at(adapter.a), weights.at(adapter.b), scale_)});
  }
  return merged;
}

Graph Lora::finished(const NamedTensors& weights) const {
  edit::Model model(base_);
  for (auto& [name, weight] : model.weights) {
    if (weights.contains(name)) weight.value = converted(weights.at(name), weight.value.dtype());
  }
  insert(model, weights, merge(model, weights));
  model.remove_unread();
  return model.graph();
}

}  // namespace minitvm::training
