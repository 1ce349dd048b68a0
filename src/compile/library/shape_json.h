#pragma once

#include <minitvm/graph.h>

#include <variant>
#include <vector>

#include "support/base/containers.h"

namespace minitvm {

/// Gives a shape as a JSON array, in which a fixed size is a number and any other is its name.
template <class Json>
Json shape_json(const std::vector<Extent>& shape) {
  return map_each(shape, [](const Extent& extent) {
    return std::visit([](const auto& value) { return Json(value); }, extent);
  });
}

}  // namespace minitvm
