#include "compile/pipeline/sizes_apart.h"

namespace minitvm {

WithSizesApart::WithSizesApart(std::shared_ptr<const ExecutableState> usual,
                               std::function<Executable()> compile_apart)
    : ExecutableState(usual->interface()),
      usual_(std::move(usual)),
      shared_(axes_sharing_names(interface().inputs)),
      compile_apart_(std::move(compile_apart)) {}

const ExecutableState& WithSizesApart::state_for(
    const std::function<const Shape*(size_t)>& shape_of) const {
  if (are_equal(shared_, shape_of)) return *usual_;
  return state_of(
      *apart_.find_or_make(true, [&] { return std::make_shared<Executable>(compile_apart_()); }));
}

const ExecutableState& WithSizesApart::state_for(const NamedTensors& inputs) const {
  return state_for([&](size_t i) {
    const auto found = inputs.find(interface().inputs[i].name);
    return found == inputs.end() ? nullptr : &found->second.shape();
  });
}

std::vector<Tensor> WithSizesApart::run(const NamedTensors& inputs) const {
  return state_for(inputs).run(inputs);
}

std::vector<Tensor> WithSizesApart::run_positional(const std::vector<Tensor>& inputs) const {
  return state_for([&](size_t i) { return &inputs[i].shape(); }).run_positional(inputs);
}

std::vector<KernelProfile> WithSizesApart::profile(const NamedTensors& inputs) const {
  return state_for(inputs).profile(inputs);
}

}  // namespace minitvm
