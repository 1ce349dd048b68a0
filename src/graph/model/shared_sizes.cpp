#include "graph/model/shared_sizes.h"

#include <algorithm>

namespace minitvm {

AxisPairs axes_sharing_names(const std::vector<TensorInfo>& inputs) {
  AxisPairs pairs;
  std::map<std::string, InputAxis> latest;
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (size_t axis = 0; axis < inputs[input].shape.size(); ++axis) {
      const auto* name = std::get_if<std::string>(&inputs[input].shape[axis]);
      if (name == nullptr) continue;
      if (latest.contains(*name)) pairs.emplace_back(latest[*name], InputAxis{input, axis});
      latest[*name] = {input, axis};
    }
  }
  return pairs;
}

const AxisPairs::value_type* first_unequal(const AxisPairs& pairs, const ShapeOfInput& shape_of) {
  const auto found = std::ranges::find_if_not(pairs, [&](const auto& pair) {
    const auto [a, b] = pair;
    const Shape* first = shape_of(a.input);
    const Shape* second = shape_of(b.input);
    return first == nullptr || second == nullptr || a.axis >= first->size() ||
           b.axis >= second->size() || (*first)[a.axis] == (*second)[b.axis];
  });
  return found == pairs.end() ? nullptr : &*found;
}

bool agree_on_shared_sizes(const std::vector<TensorInfo>& inputs,
                           const std::map<std::string, Shape>& shapes) {
  std::vector<TensorInfo> given = inputs;
  std::erase_if(given, [&](const TensorInfo& input) { return !shapes.contains(input.name); });
  const auto shape_of = [&](size_t i) { return &shapes.at(given[i].name); };
  return first_unequal(axes_sharing_names(given), shape_of) == nullptr;
}

}  // namespace minitvm
