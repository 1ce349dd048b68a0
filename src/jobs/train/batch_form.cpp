#include "jobs/train/batch_form.h"

#include "jobs/train/losses.h"
#include "support/base/error.h"

namespace minitvm::training {
namespace {

constexpr const char* kSamples = "number of samples";

/// A size that the model's inputs name: its value in the batch, and what stands for it in the form.
struct NamedSize {
  int64_t value = 0;
  Extent extent;
};
using NamedSizes = std::map<std::string, NamedSize>;

/// Names the open axes of an array that is an input. Returns whether its shape fits.
bool open_input(BatchForm::Array& array, const TensorInfo& input, size_t first_axis,
                const Extent& samples, NamedSizes& sizes) {
  if (array.shape.size() != input.shape.size() + first_axis) return false;
  for (size_t i = 0; i < input.shape.size(); ++i) {
    Extent& extent = array.shape[first_axis + i];
    const auto* name = std::get_if<std::string>(&input.shape[i]);
    if (name == nullptr) continue;
    const int64_t value = std::get<int64_t>(extent);
    const NamedSize& size =
        sizes.try_emplace(*name, value, first_axis + i == 0 ? samples : *name).first->second;
    if (size.value != value) return false;
    extent = size.extent;
  }
  return true;
}

/// Labels have the shape of an output, perhaps without some axes. So each of their axes is paired
/// with the next axis of that output which is as long in this batch.
void open_labels(BatchForm& form, BatchForm::Array& array, const Recipe& recipe,
                 const NamedSizes& sizes) {
  const ir::Signature& signature = module_of(recipe.model).entry().signature;
  Substitution values;
  for (const ir::Type& type : signature.params) {
    for (const Dim& extent : type.shape) {
      const std::optional<Symbol> symbol = extent.as_symbol();
      if (symbol && sizes.contains(to_string(extent)))
        values.emplace(*symbol, sizes.at(to_string(extent)).value);
    }
  }
  const auto output = static_cast<size_t>(outputs_in_loss(recipe.model, recipe.options.loss)[0]);
  const Dims& dims = signature.results[output].shape;
  const Dims known = substitute(dims, values);
  size_t next = 1;
  for (size_t axis = 1; axis < array.shape.size(); ++axis) {
    Extent& extent = array.shape[axis];
    const int64_t value = std::get<int64_t>(extent);
    const std::string own_name = fmt::format("axis {} of {}", axis, array.name);
    size_t paired = next;
    while (paired < known.size() && known[paired] != value) ++paired;
    if (paired >= known.size()) {
      if (value != 1) extent = own_name;
      continue;
    }
    next = paired + 1;
    if (const auto size = sizes.find(to_string(dims[paired])); size != sizes.end()) {
      extent = size->second.extent;
    } else if (!dims[paired].as_constant()) {
      extent = own_name;
      form.computed_sizes[own_name] = {output, paired};
    }
  }
}

}  // namespace

BatchForm exact_form(const Recipe& recipe, const NamedTensors& batch, int64_t rows) {
  return {map_each(recipe.arrays, [&](const std::string& name) {
    const Tensor& array = batch.at(name);
    const Shape shape = joined({rows}, part(array.shape(), 1));
    return BatchForm::Array{name, array.dtype(), {shape.begin(), shape.end()}};
  })};
}

BatchForm open_form(const Recipe& recipe, const NamedTensors& batch, int64_t rows) {
  BatchForm form = exact_form(recipe, batch, rows);
  const Extent samples = recipe.fixed_batch ? Extent(rows) : Extent(kSamples);
  NamedSizes sizes;
  // The inputs come first among the arrays.
  for (size_t i = 0; i < form.arrays.size(); ++i) {
    BatchForm::Array& array = form.arrays[i];
    const size_t first_axis = recipe.unbatched.contains(array.name) ? 1 : 0;
    if (i >= recipe.inputs.size()) {
      open_labels(form, array, recipe, sizes);
    } else if (!open_input(array, recipe.inputs[i], first_axis, samples, sizes)) {
      return exact_form(recipe, batch, rows);
    }
    array.shape[0] = samples;
  }
  return form;
}

}  // namespace minitvm::training
