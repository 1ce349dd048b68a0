#include "compile/pipeline/sizes_apart.h"

#include "support/base/error.h"

namespace minitvm {

WithSizesApart::WithSizesApart(std::shared_ptr<const ExecutableState> usual,
                               std::function<Executable()> compile_apart)
    : ExecutableState(usual->interface()),
      usual_(std::move(usual)),
      shared_(axes_sharing_names(interface().inputs)),
      compile_apart_(std::move(compile_apart)) {}

template <class Act>
auto WithSizesApart::with_suitable(const ShapeOfInput& shape_of, const Act& act) const {
  const auto* unequal = first_unequal(shared_, shape_of);
  if (unequal == nullptr) return act(*usual_);
  try {
    const auto make = [&] { return std::make_shared<Executable>(compile_apart_()); };
    return act(state_of(*apart_.find_or_make(true, make)));
  } catch (const Error& error) {
    // The model did need the sizes to agree, so the inputs are the likely cause.
    const auto [a, b] = *unequal;
    const std::vector<TensorInfo>& inputs = interface().inputs;
    fail("the size '{}' is {} in the input '{}', but {} in '{}': {}",
         std::get<std::string>(inputs[a.input].shape[a.axis]), (*shape_of(a.input))[a.axis],
         inputs[a.input].name, (*shape_of(b.input))[b.axis], inputs[b.input].name, error.what());
  }
}

ShapeOfInput WithSizesApart::shapes_in(const NamedTensors& inputs) const {
  return [this, &inputs](size_t i) {
    const auto found = inputs.find(interface().inputs[i].name);
    return found == inputs.end() ? nullptr : &found->second.shape();
  };
}

std::vector<Tensor> WithSizesApart::run(const NamedTensors& inputs) const {
  return with_suitable(shapes_in(inputs), [&](const auto& model) { return model.run(inputs); });
}

std::vector<Tensor> WithSizesApart::run_positional(const std::vector<Tensor>& inputs) const {
  return with_suitable([&](size_t i) { return &inputs[i].shape(); },
                       [&](const auto& model) { return model.run_positional(inputs); });
}

std::vector<KernelProfile> WithSizesApart::profile(const NamedTensors& inputs) const {
  return with_suitable(shapes_in(inputs), [&](const auto& model) { return model.profile(inputs); });
}

}  // namespace minitvm
