#include <minitvm/graph.h>

#include <cstring>

#include "base/error.h"
#include "graph/source.h"
#include "graph/text.h"

namespace minitvm {
namespace {

TensorInfo info_of(const std::string& name, const ir::Type& type) {
  const auto extent = [](const Dim& dim) {
    return dim.as_constant() ? Extent(dim.constant_term()) : Extent(to_string(dim));
  };
  return {name, type.dtype, map_each(type.shape, extent)};
}

}  // namespace

FixedInputs NeededInputs::found_in(const std::map<std::string, Tensor>& inputs) const {
  const auto input = [&](const std::string& name) -> const Tensor& {
    if (!inputs.contains(name)) fail("input '{}' is missing", name);
    return inputs.at(name);
  };
  FixedInputs fixed;
  for (const std::string& name : ranks) fixed.ranks[name] = input(name).shape().size();
  for (const std::string& name : shapes) fixed.shapes[name] = input(name).shape();
  for (const std::string& name : values) {
    // A copy, as the caller may change the elements.
    Tensor copy(input(name).dtype(), input(name).shape());
    if (copy.size() > 0) std::memcpy(copy.data(), input(name).data(), copy.bytes());
    fixed.values[name] = copy;
  }
  return fixed;
}

Graph::Graph(ir::Module module, std::shared_ptr<const Source> source)
    : module_(std::make_shared<const ir::Module>(std::move(module))), source_(std::move(source)) {}

std::vector<TensorInfo> Graph::inputs() const {
  std::vector<TensorInfo> infos;
  for (size_t i = 0; i < module_->inputs.size(); ++i) {
    const ir::Input& input = module_->inputs[i];
    if (!input.weight) infos.push_back(info_of(input.name, module_->entry().signature.params[i]));
  }
  return infos;
}

std::vector<TensorInfo> Graph::outputs() const {
  std::vector<TensorInfo> infos;
  infos.reserve(module_->outputs.size());
  for (size_t i = 0; i < module_->outputs.size(); ++i) {
    infos.push_back(info_of(module_->outputs[i], module_->entry().signature.results[i]));
  }
  return infos;
}

std::string Graph::text() const { return ir::print(*module_); }

}  // namespace minitvm
