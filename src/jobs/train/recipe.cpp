#include "jobs/train/recipe.h"

#include <algorithm>

#include "graph/ir/markers.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/model/source.h"
#include "jobs/train/head.h"
#include "jobs/train/layers.h"
#include "jobs/train/losses.h"
#include "jobs/train/options.h"
#include "jobs/train/selection.h"
#include "jobs/train/sequences.h"
#include "support/base/conversion.h"
#include "support/base/error.h"

namespace minitvm::training {
namespace {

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
  recipe.fixed_batch = fixed_batch_of(recipe.inputs, recipe.unbatched);
  if (recipe.fixed_batch == 0) recipe.fixed_batch.reset();
  if (recipe.fixed_batch) recipe.notes.push_back(note_on_fixed_batch(*recipe.fixed_batch));
}

/// A decoder's data is just its tokens. The objective makes its other inputs.
void describe_tokens(Recipe& recipe) {
  recipe.decoder = state::DecoderInputs::of(module_of(recipe.model));
  if (recipe.decoder) {
    if (recipe.decoder->logits != 0) fail("for next-token, the logits must be the first output");
    std::erase_if(recipe.inputs, [&](const TensorInfo& input) {
      return input.name != recipe.decoder->tokens_name;
    });
  }
  const auto tokens = std::ranges::find_if(recipe.inputs, [&](const TensorInfo& input) {
    return is_integer(input.dtype) && input.shape.size() == 2 && input.name != recipe.mask;
  });
  if (tokens == recipe.inputs.end())
    fail("next-token needs an input of token ids, of the shape [batch, length]");
  recipe.tokens = tokens->name;
  if (recipe.mask.empty()) recipe.mask = "attention_mask";
}

void describe_batches(Recipe& recipe) {
  recipe.inputs = recipe.model.inputs();
  recipe.mask = attention_mask_of(recipe.inputs);
  if (built_in(recipe.options.loss) == BuiltIn::NextToken) describe_tokens(recipe);
  recipe.arrays = map_each(recipe.inputs, std::mem_fn(&TensorInfo::name));
  for (const std::string& name : arrays_in_loss(recipe.model, recipe.options.loss)) {
    if (!contains(recipe.arrays, name)) recipe.arrays.push_back(name);
  }
  if (recipe.arrays.empty()) fail("neither the model nor the loss takes any data");
  recipe.unbatched = unbatched_inputs(recipe.inputs, {});
  settle_batch(recipe);
}

/// Editing puts all of a model into one file. If `original` had its weights beside it, as a large
/// model must, the result has too.
Graph stored_like(const Graph& edited, const Graph& original) {
  constexpr int64_t kLeastExternalBytes = 1024;
  if (!onnx_source_of(original) || onnx_source_of(original)->external.empty()) return edited;
  const auto source = std::make_shared<OnnxSource>(*onnx_source_of(edited));
  for (const ir::Input& input : module_of(edited).inputs) {
    if (input.weight && input.weight->bytes() >= kLeastExternalBytes)
      source->external.insert(input.name);
  }
  return graph_of(module_of(edited), source);
}

void add_layers(Recipe& recipe) {
  if (recipe.options.classes) {
    const NewHead head = with_new_head(recipe.model, recipe.options);
    recipe.model = stored_like(head.model, recipe.model);
    recipe.added = head.weights;
    if (!head.note.empty()) recipe.notes.push_back(head.note);
  }
  if (recipe.options.lora) {
    const Lora& lora = recipe.lora.emplace(recipe.model, recipe.options, recipe.added);
    recipe.model = lora.trainable();
    append(recipe.added, lora.weights());
    recipe.notes.push_back(lora.note());
  }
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
  recipe.is_exported = onnx_source_of(recipe.model) != nullptr;
  add_layers(recipe);
  select_weights(recipe);
  note_missing_layers(recipe, !batch_norms_of(module_of(recipe.model)).empty());
  describe_batches(recipe);
  return recipe;
}

void learn_sample_axes(Recipe& recipe, const io::LazyArrays& arrays) {
  const size_t known = recipe.unbatched.size();
  recipe.unbatched.merge(unbatched_inputs(recipe.inputs, arrays));
  if (recipe.unbatched.size() != known) settle_batch(recipe);
}

void complete_data(io::LazyArrays& arrays, Recipe& recipe) {
  complete_sequences(arrays, recipe);
  const auto is_given = [&](const TensorInfo& input) { return arrays.contains(input.name); };
  const auto missing = std::ranges::find_if_not(recipe.inputs, is_given);
  if (missing != recipe.inputs.end() && !recipe.decoder &&
      state::DecoderInputs::of(module_of(recipe.model))) {
    fail("the data has no array '{}'; with the loss next-token, a decoder needs only its tokens",
         missing->name);
  }
}

Graph trained_model(const Recipe& recipe, const NamedTensors& weights) {
  if (!recipe.lora) return with_weights(recipe.model, weights);
  return stored_like(recipe.lora->finished(weights), recipe.lora->base());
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
