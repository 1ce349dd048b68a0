#include "graph/model/source.h"

#include "support/base/error.h"
#include "support/base/tensor.h"

namespace minitvm {

FixedInputs NeededInputs::found_in(const std::map<std::string, Tensor>& inputs) const {
  const auto input = [&](const std::string& name) -> const Tensor& {
    if (!inputs.contains(name)) fail("input '{}' is missing", name);
    return inputs.at(name);
  };
  FixedInputs fixed;
  for (const std::string& name : ranks) fixed.ranks[name] = input(name).shape().size();
  for (const std::string& name : shapes) fixed.shapes[name] = input(name).shape();
  // Copies, as the caller may change the elements.
  for (const std::string& name : values) fixed.values[name] = copy_of(input(name));
  return fixed;
}

}  // namespace minitvm
