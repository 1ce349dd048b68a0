#include "jobs/train/recipe.h"

#include <algorithm>
#include <set>

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "jobs/train/constants.h"
#include "jobs/train/head.h"
#include "jobs/train/layers.h"
#include "jobs/train/losses.h"
#include "jobs/train/options.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/io/data_set.h"
#include "transform/autodiff/activity.h"

namespace minitvm::training {
namespace {

using Names = std::vector<std::string>;

/// Matches a name against a pattern with wildcards. Brackets have no special meaning, as names such
/// as "layers[0].weight" contain them.
bool matches(std::string_view pattern, std::string_view name) {
  // Whether the pattern so far matches the first i letters.
  std::vector<bool> reached(name.size() + 1);
  reached[0] = true;
  for (const char letter : pattern) {
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i <= name.size(); ++i) {
      next[i] = letter == '*' ? reached[i] || (i > 0 && next[i - 1])
                              : i > 0 && reached[i - 1] && (letter == '?' || letter == name[i - 1]);
    }
    reached = std::move(next);
  }
  return reached.back();
}

std::string some_names(const Recipe& recipe, const Ints& inputs) {
  constexpr size_t kShown = 6;
  const Names shown = map_each(part(inputs, 0, kShown),
                               [&](int64_t i) { return "'" + recipe.input(i).name + "'"; });
  return join(shown) +
         (inputs.size() > kShown ? fmt::format(" and {} more", inputs.size() - kShown) : "");
}

Ints float_weights(const ir::Module& module) {
  Ints weights = sequence(0, module.inputs.size());
  std::erase_if(weights, [&](int64_t i) {
    const std::optional<Tensor>& weight = module.inputs[i].weight;
    return !weight || !is_float(weight->dtype());
  });
  return weights;
}

std::set<int64_t> matched(const Recipe& recipe, const Ints& weights, const Names& patterns) {
  std::set<int64_t> found;
  for (const std::string& pattern : patterns) {
    Ints hits = weights;
    std::erase_if(hits, [&](int64_t i) { return !matches(pattern, recipe.input(i).name); });
    if (hits.empty()) {
      fail("'{}' matches no weight; the model has {}", pattern, some_names(recipe, weights));
    }
    found.insert(hits.begin(), hits.end());
  }
  return found;
}

Ints unfrozen_weights(const Recipe& recipe) {
  Ints weights = float_weights(module_of(recipe.model));
  if (weights.empty()) fail("the model has no float weights to train");
  const std::set<int64_t> frozen = matched(recipe, weights, recipe.options.freeze);
  const std::set<int64_t> chosen = matched(recipe, weights, recipe.options.only);
  std::erase_if(weights, [&](int64_t i) {
    return frozen.contains(i) || (!chosen.empty() && !chosen.contains(i));
  });
  return weights;
}

void choose_statistics(Recipe& recipe, const std::vector<BatchNorm>& norms, const Ints& unfrozen) {
  size_t live = 0;
  for (const BatchNorm& norm : norms) {
    const auto is_unfrozen = [&](int64_t i) { return contains(unfrozen, i); };
    if (!norm.can_train || !std::ranges::all_of(norm.statistics, is_unfrozen)) continue;
    if (norm.is_tied) {
      fail(
          "node '{}' shares its statistics ({}) with another use, as happens when an exporter "
          "merges equal tensors: export with keep_initializers_as_inputs, or freeze them",
          norm.node->source, some_names(recipe, norm.statistics));
    }
    ++live;
    for (const int64_t i : norm.statistics) {
      if (!contains(recipe.statistics, i)) recipe.statistics.push_back(i);
    }
  }
  if (live < norms.size()) {
    recipe.notes.push_back(fmt::format(
        "{} of {} BatchNormalization nodes run as at inference: their statistics are frozen, are "
        "not weights, or lie inside a branch or loop",
        norms.size() - live, norms.size()));
  }
}

/// Says for each weight whether it is a constant. Only an ONNX model mixes those with its weights.
std::vector<bool> find_constants(const Recipe& recipe, const Ints& weights) {
  const ir::Module& module = module_of(recipe.model);
  const Dataflow flow(module);
  const auto logits = built_in(recipe.options.loss) == BuiltIn::CrossEntropy
                          ? std::optional(module.entry().body.results[0])
                          : std::nullopt;
  const auto tensor = [&](int64_t i) { return recipe.input(i).weight.value(); };
  // In a model such as a * x + b, single numbers are all that there is to learn.
  const bool has_only_numbers =
      std::ranges::all_of(float_weights(module), [&](int64_t i) { return tensor(i).size() == 1; });
  return map_each(weights, [&](int64_t i) {
    if (io::first_non_finite(tensor(i))) return true;
    if (!onnx_source_of(recipe.model)) return false;
    const Role role = role_of(module, flow, i, logits);
    if (role == Role::Fixed) return !contains(recipe.options.only, recipe.input(i).name);
    return role == Role::Number && recipe.options.only.empty() &&
           (tensor(i).shape().empty() || !has_only_numbers);
  });
}

std::string note_on_constants(const Recipe& recipe) {
  return fmt::format(
      "{} not trained, being scalar, a mask or a constant of a formula; a finite one is if `only` "
      "names it",
      some_names(recipe, recipe.constants) + (recipe.constants.size() == 1 ? " is" : " are"));
}

void choose_trained(Recipe& recipe, const std::vector<BatchNorm>& norms, Ints weights) {
  const ir::Function& entry = module_of(recipe.model).entry();
  for (const BatchNorm& norm : norms) {
    std::erase_if(weights, [&](int64_t i) { return contains(norm.statistics, i); });
  }
  const autodiff::Activity is_active(
      entry, pick(entry.body.params, weights),
      pick(entry.body.results, outputs_in_loss(recipe.model, recipe.options.loss)), nullptr);
  std::erase_if(weights, [&](int64_t i) { return !is_active(entry.body.params[i]); });
  const std::vector<bool> is_constant = find_constants(recipe, weights);
  for (size_t i = 0; i < weights.size(); ++i)
    (is_constant[i] ? recipe.constants : recipe.trained).push_back(weights[i]);
  if (recipe.trained.empty()) {
    fail("there is nothing to train: {}", recipe.constants.empty()
                                              ? "every weight that the loss depends on is frozen"
                                              : note_on_constants(recipe));
  }
  if (!recipe.constants.empty()) recipe.notes.push_back(note_on_constants(recipe));
}

void note_missing_layers(Recipe& recipe, bool has_norms) {
  bool has_dropout = false;
  ir::for_each_node(module_of(recipe.model).entry().body,
                    [&](const ir::Node& node) { has_dropout |= is_tagged(node, ir::kDropout); });
  if (!onnx_source_of(recipe.model) || (has_norms && has_dropout)) return;
  const std::string_view missing = has_norms     ? "Dropout"
                                   : has_dropout ? "BatchNormalization"
                                                 : "BatchNormalization or Dropout";
  recipe.notes.push_back(fmt::format(
      "the model has no {} node; if it had any, an export for inference has folded or dropped them",
      missing));
}

std::string note_on_fixed_batch(int64_t batch) {
  return fmt::format(
      "the model fixes its batch at {0}, so a larger one is run {0} at a time; an export with a "
      "named batch size trains faster",
      batch);
}

void settle_batch(Recipe& recipe) {
  if (recipe.fixed_batch) std::erase(recipe.notes, note_on_fixed_batch(*recipe.fixed_batch));
  recipe.fixed_batch = fixed_batch_of(recipe.model.inputs(), recipe.unbatched);
  if (recipe.fixed_batch == 0) recipe.fixed_batch.reset();
  if (recipe.fixed_batch) recipe.notes.push_back(note_on_fixed_batch(*recipe.fixed_batch));
}

void describe_batches(Recipe& recipe) {
  recipe.arrays = map_each(recipe.model.inputs(), std::mem_fn(&TensorInfo::name));
  for (const std::string& name : arrays_in_loss(recipe.model, recipe.options.loss)) {
    if (!contains(recipe.arrays, name)) recipe.arrays.push_back(name);
  }
  if (recipe.arrays.empty()) fail("neither the model nor the loss takes any data");
  recipe.unbatched = unbatched_inputs(recipe.model.inputs(), {});
  settle_batch(recipe);
}

}  // namespace

Recipe make_recipe(const Graph& model, const TrainOptions& options,
                   const std::optional<Mixed>& mixed) {
  Recipe recipe{model, options, mixed};
  // Given sizes matter only to a model whose import depends on them. Otherwise sizes come from the
  // data.
  if (is_open(model)) {
    auto dims = std::exchange(recipe.options.compile.dims, {});
    recipe.model =
        specialized_for_sizes(model, std::exchange(recipe.options.compile.shapes, {}), dims);
    expect_not_open(recipe.model);
  }
  validate(recipe.options);
  if (options.classes) recipe.model = with_new_head(recipe.model, *options.classes, options.seed);
  const Ints unfrozen = unfrozen_weights(recipe);
  const std::vector<BatchNorm> norms = batch_norms_of(module_of(recipe.model));
  choose_trained(recipe, norms, unfrozen);
  choose_statistics(recipe, norms, unfrozen);
  note_missing_layers(recipe, !norms.empty());
  describe_batches(recipe);
  return recipe;
}

void learn_sample_axes(Recipe& recipe, const io::LazyArrays& arrays) {
  const size_t known = recipe.unbatched.size();
  recipe.unbatched.merge(unbatched_inputs(recipe.model.inputs(), arrays));
  if (recipe.unbatched.size() != known) settle_batch(recipe);
  // Axes that have the same length in every sample are taken to be one size.
  std::vector<Ints> sizes;
  for (const auto& [name, array] : arrays) {
    for (size_t axis = 1; !array.ragged.empty() && axis < array.shape.size(); ++axis) {
      const Ints lengths =
          map_each(array.ragged, [&](const Shape& shape) { return shape[axis - 1]; });
      if (std::ranges::min(lengths) == std::ranges::max(lengths)) continue;
      if (!contains(sizes, lengths)) sizes.push_back(lengths);
      recipe.open_axes[name][axis] = fmt::format("length_{}", index_of(sizes, lengths));
    }
  }
}

Recipe also_training(Recipe recipe, const Ints& constants) {
  std::erase(recipe.notes, note_on_constants(recipe));
  std::erase_if(recipe.constants, [&](int64_t i) { return contains(constants, i); });
  if (!recipe.constants.empty()) recipe.notes.push_back(note_on_constants(recipe));
  append(recipe.trained, constants);
  std::ranges::sort(recipe.trained);
  return recipe;
}

Graph with_weights(const Graph& graph, const NamedTensors& weights) {
  ir::Module module = module_of(graph);
  bool keeps_source = true;
  for (const auto& [name, tensor] : weights) {
    const auto input = std::ranges::find(module.inputs, name, &ir::Input::name);
    if (input == module.inputs.end()) fail("the model has no input or weight named '{}'", name);
    const ir::Type& type = module.entry().signature.params[input - module.inputs.begin()];
    if (type.shape != to_dims(tensor.shape()) || is_float(type.dtype) != is_float(tensor.dtype())) {
      fail("the weight '{}' is {}, not {}{}", name, to_string(type), name_of(tensor.dtype()),
           to_string(tensor.shape()));
    }
    keeps_source = keeps_source && input->weight;
    input->weight = converted(tensor, type.dtype);
  }
  return graph_of(std::move(module), keeps_source ? onnx_source_of(graph) : nullptr);
}

}  // namespace minitvm::training
