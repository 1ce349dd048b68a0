#include "jobs/train/objective.h"

#include "graph/builder/builder_state.h"
#include "graph/model/graph.h"
#include "graph/nn/movement.h"
#include "jobs/mixed_precision/conversion.h"
#include "jobs/train/losses.h"
#include "support/base/error.h"
#include "support/io/data_set.h"

namespace minitvm::training {
namespace {

using Named = std::map<std::string, Value>;

/// Casts an array to an input's type, from float to float or from integer to integer. Bytes are not
/// cast to floats, as only the user knows how the model wants them scaled.
Value fitted(const Value& array, const TensorInfo& input) {
  const DataType given = array.dtype();
  if (is_float(given) != is_float(input.dtype)) {
    fail("the array '{}' is {}, and must be {}", input.name, name_of(given), name_of(input.dtype));
  }
  return cast(array, input.dtype);
}

Values arguments_for(const Graph& graph, const Named& available) {
  return map_each(graph.inputs(),
                  [&](const TensorInfo& input) { return fitted(available.at(input.name), input); });
}

/// Builds a loss that the user gave as a graph, a function or the name of an output.
Value users_loss(GraphBuilder& b, const Recipe& recipe, const Values& outputs, Named available) {
  const std::vector<std::string>& names = module_of(recipe.model).outputs;
  return std::visit(
      Overloaded{
          [&](const std::string& name) { return outputs[index_of(names, name)]; },
          [&](const LossFunction& loss) { return loss(b, outputs[0], available.at(io::kLabels)); },
          [&](const Graph& loss) {
            for (size_t i = 0; i < names.size(); ++i) {
              available.insert_or_assign(names[i], outputs[i]);
            }
            return b.call(loss, arguments_for(loss, available)).at(0);
          },
      },
      recipe.options.loss);
}

/// Gives the arrays the sizes that the model computes, in place of the names that stand for those.
void bind_computed_sizes(builder::Frame& frame, const BatchForm& batch, const Values& outputs,
                         Named& available) {
  for (const auto& [name, dtype, extents] : batch.arrays) {
    const nn::Array array(frame.builder, frame.unwrap(available.at(name)));
    Dims shape = array.shape();
    for (size_t i = 0; i < extents.size(); ++i) {
      const auto* size = std::get_if<std::string>(&extents[i]);
      if (size == nullptr || !batch.computed_sizes.contains(*size)) continue;
      const auto [output, axis] = batch.computed_sizes.at(*size);
      shape[i] = frame.builder.type(frame.unwrap(outputs[output])).shape[axis];
    }
    available.insert_or_assign(name, frame.wrap(nn::reshape(array, shape).value()));
  }
}

}  // namespace

Objective make_objective(const Recipe& recipe, Mode mode, const BatchForm& batch) {
  const ir::Module& module = module_of(recipe.model);
  const FinalActivation activation =
      final_activation_of(module, recipe.options.loss, recipe.trained);
  Graph model = graph_of(in_mode(module, mode, recipe.statistics, activation));
  if (recipe.mixed && mode == Mode::Training) {
    model = precision::narrow_floats(model, recipe.mixed->config);
  }

  GraphBuilder b;
  Named variables;
  for (const int64_t i : recipe.variables()) {
    const auto& [name, weight, overridable] = recipe.input(i);
    const Shape& shape = weight.value().shape();
    const DataType dtype = weight.value().dtype();
    variables.emplace(name,
                      cast(b.input(name, widened(dtype), {shape.begin(), shape.end()}), dtype));
  }
  for (const auto& [copy, original, is_transposed] : recipe.ties) {
    const Value& value = variables.at(recipe.input(original).name);
    variables.emplace(recipe.input(copy).name, is_transposed ? transpose(value, {1, 0}) : value);
  }
  Named available;
  const std::string key = model.inputs().back().name;
  available.emplace(key, b.input(key, DataType::UInt64, {}));
  for (const auto& [name, dtype, shape] : batch.arrays)
    available.emplace(name, b.input(name, dtype, shape));
  builder::Frame& frame = *state_of(b).frame;
  const auto array = [&](const Value& value) {
    return nn::Array(frame.builder, frame.unwrap(value));
  };
  // The samples of a step agree on an input that has no axis for them.
  for (const std::string& name : recipe.unbatched) {
    available.insert_or_assign(name,
                               frame.wrap(nn::select(array(available.at(name)), 0, 0).value()));
  }
  if (recipe.decoder) {
    const nn::Array tokens = array(fitted(available.at(recipe.tokens), recipe.inputs[0]));
    for (const auto& [name, made] : recipe.decoder->for_batch(tokens))
      available.insert_or_assign(name, frame.wrap(made.value()));
  }
  const Values outputs = b.call(model, arguments_for(model, available), variables);
  bind_computed_sizes(frame, batch, outputs, available);

  frame.builder.source = "loss";
  const std::optional<BuiltIn> kind = built_in(recipe.options.loss);
  const Value scored = kind ? outputs[0] : users_loss(b, recipe, outputs, available);
  if (!is_float(scored.dtype())) fail("the loss needs floats, not {}", name_of(scored.dtype()));
  const Score result = kind ? score(*kind, array(scored), array(available.at(io::kLabels)),
                                    activation, recipe.options.ignore_index)
                            : Score{mean_of(array(scored))};

  b.output("mean:loss", frame.wrap(result.loss.value()));
  if (mode == Mode::Training) {
    for (size_t i = module.outputs.size(); i < outputs.size(); ++i) {
      b.output(module_of(model).outputs[i], cast(outputs[i], widened(outputs[i].dtype())));
    }
  } else if (result.accuracy) {
    b.output("mean:accuracy", frame.wrap(result.accuracy->value()));
  }
  return {module_of(b.build()), result.labels};
}

}  // namespace minitvm::training
