#include "jobs/train/selection.h"

#include <algorithm>

#include "graph/model/source.h"
#include "jobs/train/constants.h"
#include "jobs/train/layers.h"
#include "jobs/train/losses.h"
#include "jobs/train/patterns.h"
#include "support/base/error.h"
#include "support/io/data_set.h"
#include "transform/autodiff/activity.h"

namespace minitvm::training {
namespace {

using Aliases = std::map<std::string, std::string>;

std::string some_names(const Recipe& recipe, const Ints& inputs) {
  return some_of(map_each(inputs, [&](int64_t i) { return recipe.input(i).name; }));
}

Ints float_weights(const ir::Module& module) {
  Ints weights = sequence(0, module.inputs.size());
  std::erase_if(weights, [&](int64_t i) {
    const std::optional<Tensor>& weight = module.inputs[i].weight;
    return !weight || !is_float(weight->dtype());
  });
  return weights;
}

/// The weight, and the copies that are tied to it.
Ints with_copies(const Recipe& recipe, int64_t weight) {
  Ints group{weight};
  for (const Tie& tie : recipe.ties) {
    if (tie.original == weight) group.push_back(tie.copy);
  }
  return group;
}

Names names_of(const Recipe& recipe, const Aliases& aliases, int64_t weight) {
  Names names;
  for (const int64_t i : with_copies(recipe, weight)) {
    names.push_back(recipe.input(i).name);
    if (aliases.contains(names.back())) names.push_back(aliases.at(names.back()));
  }
  return names;
}

/// Finds the ties too, since tied weights are chosen together by any of their names.
Ints unfrozen_weights(Recipe& recipe, const Aliases& aliases) {
  const ir::Module& module = module_of(recipe.model);
  Ints weights = float_weights(module);
  if (weights.empty()) fail("the model has no float weights to train");
  // Weights that a program gave under different names are meant to differ.
  if (recipe.options.tie_weights && recipe.is_exported) {
    const Names labels = map_each(module.inputs, [&](const ir::Input& input) {
      return aliases.contains(input.name) ? aliases.at(input.name) : input.name;
    });
    recipe.ties = ties_among(recipe.model, weights, labels);
  }
  for (const Tie& tie : recipe.ties) std::erase(weights, tie.copy);
  const auto names = map_each(weights, [&](int64_t i) { return names_of(recipe, aliases, i); });
  return pick(weights, chosen_by_patterns(names, recipe.options, "weight"));
}

Ints added_weights(const Recipe& recipe) {
  Ints weights = float_weights(module_of(recipe.model));
  // The patterns have already chosen the adapters by their matrices, so `freeze` is for a new head.
  const Names adapters = recipe.lora.value().weights();
  std::erase_if(weights, [&](int64_t i) {
    const std::string& name = recipe.input(i).name;
    return !contains(recipe.added, name) ||
           (!contains(adapters, name) && matches_any(recipe.options.freeze, name));
  });
  return weights;
}

void choose_statistics(Recipe& recipe, const std::vector<BatchNorm>& norms, const Ints& unfrozen) {
  for (const BatchNorm& norm : norms) {
    const auto is_unfrozen = [&](int64_t i) { return contains(unfrozen, i); };
    if (!norm.can_train || !std::ranges::all_of(norm.statistics, is_unfrozen)) continue;
    if (norm.is_tied) {
      fail(
          "node '{}' shares its statistics ({}) with another use, as happens when an exporter "
          "merges equal tensors: export with keep_initializers_as_inputs, or freeze them",
          norm.node->source, some_names(recipe, norm.statistics));
    }
    for (const int64_t i : norm.statistics) {
      if (!contains(recipe.statistics, i)) recipe.statistics.push_back(i);
    }
  }
}

/// Says for each weight whether it is a constant. Only an ONNX model mixes those with its weights.
std::vector<bool> find_constants(const Recipe& recipe, const Ints& weights) {
  const ir::Module& module = module_of(recipe.model);
  const Dataflow flow(module);
  const auto logits = is_cross_entropy(recipe.options.loss)
                          ? std::optional(module.entry().body.results[0])
                          : std::nullopt;
  const auto tensor = [&](int64_t i) { return recipe.input(i).weight.value(); };
  // In a model such as a * x + b, single numbers are all that there is to learn.
  const bool has_only_numbers =
      std::ranges::all_of(float_weights(module), [&](int64_t i) { return tensor(i).size() == 1; });
  return map_each(weights, [&](int64_t i) {
    if (io::first_non_finite(tensor(i))) return true;
    if (!onnx_source_of(recipe.model) || contains(recipe.added, recipe.input(i).name)) return false;
    const bool is_buffer = onnx_source_of(recipe.model)->buffers.contains(recipe.input(i).name);
    const Role role = is_buffer ? Role::Fixed : role_of(module, flow, i, logits);
    if (role == Role::Fixed) return !contains(recipe.options.only, recipe.input(i).name);
    return role == Role::Number && recipe.options.only.empty() &&
           (tensor(i).shape().empty() || !has_only_numbers);
  });
}

std::string note_on_constants(const Recipe& recipe) {
  return fmt::format(
      "{} not trained, being a scalar, a buffer, a mask or a constant of a formula; `only` can "
      "name any that is finite",
      some_names(recipe, recipe.constants) + (recipe.constants.size() == 1 ? " is" : " are"));
}

void choose_trained(Recipe& recipe, const std::vector<BatchNorm>& norms, Ints weights) {
  const ir::Function& entry = module_of(recipe.model).entry();
  for (const BatchNorm& norm : norms) {
    std::erase_if(weights, [&](int64_t i) { return contains(norm.statistics, i); });
  }
  Ints sources;
  for (const int64_t i : weights) append(sources, with_copies(recipe, i));
  const autodiff::Activity is_active(
      entry, pick(entry.body.params, sources),
      pick(entry.body.results, outputs_in_loss(recipe.model, recipe.options.loss)), nullptr);
  std::erase_if(weights, [&](int64_t i) {
    return std::ranges::none_of(pick(entry.body.params, with_copies(recipe, i)),
                                [&](ir::Value value) { return is_active(value); });
  });
  const std::vector<bool> is_constant = find_constants(recipe, weights);
  for (size_t i = 0; i < weights.size(); ++i)
    (is_constant[i] ? recipe.constants : recipe.trained).push_back(weights[i]);
  if (recipe.trained.empty()) {
    fail("there is nothing to train: {}", recipe.constants.empty()
                                              ? "every weight that the loss depends on is frozen"
                                              : note_on_constants(recipe));
  }
  std::erase_if(recipe.ties,
                [&](const Tie& tie) { return !contains(recipe.trained, tie.original); });
}

Names notes_on_weights(const Recipe& recipe) {
  Names notes;
  if (!recipe.constants.empty()) notes.push_back(note_on_constants(recipe));
  const std::vector<BatchNorm> norms = batch_norms_of(module_of(recipe.model));
  const auto idle = std::ranges::count_if(norms, [&](const BatchNorm& norm) {
    const auto is_live = [&](int64_t i) { return contains(recipe.statistics, i); };
    return !norm.can_train || !std::ranges::all_of(norm.statistics, is_live);
  });
  if (idle > 0) {
    notes.push_back(fmt::format(
        "{} of {} BatchNormalization nodes run as at inference: their statistics are frozen, are "
        "not weights, or lie inside a branch or loop",
        idle, norms.size()));
  }
  if (!recipe.ties.empty()) {
    const Names pairs = map_each(recipe.ties, [&](const Tie& tie) {
      return recipe.input(tie.copy).name + "' = '" + recipe.input(tie.original).name;
    });
    notes.push_back(fmt::format(
        "weights that are stored twice are trained as one, unless `tie_weights` is off: {}",
        some_of(pairs)));
  }
  return notes;
}

void select(Recipe& recipe, const Aliases& aliases) {
  const Ints unfrozen = recipe.lora ? added_weights(recipe) : unfrozen_weights(recipe, aliases);
  const std::vector<BatchNorm> norms = batch_norms_of(module_of(recipe.model));
  choose_trained(recipe, norms, unfrozen);
  choose_statistics(recipe, norms, unfrozen);
  append(recipe.notes, notes_on_weights(recipe));
}

void erase_notes_on_weights(Recipe& recipe) {
  for (const std::string& note : notes_on_weights(recipe)) std::erase(recipe.notes, note);
}

}  // namespace

void select_weights(Recipe& recipe) { select(recipe, aliases_of(recipe.model)); }

Recipe by_own_names(Recipe recipe) {
  erase_notes_on_weights(recipe);
  recipe.trained = recipe.statistics = recipe.constants = {};
  recipe.ties.clear();
  recipe.options.tie_weights = false;
  select(recipe, {});
  return recipe;
}

Recipe also_training(Recipe recipe, const Ints& constants) {
  erase_notes_on_weights(recipe);
  std::erase_if(recipe.constants, [&](int64_t i) { return contains(constants, i); });
  append(recipe.trained, constants);
  std::ranges::sort(recipe.trained);
  append(recipe.notes, notes_on_weights(recipe));
  return recipe;
}

}  // namespace minitvm::training
