// The build precompiles this header for the layers above the IR. No file includes it.

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "graph/ir/builder.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::precompiled {

/// Uses a vector in the usual ways, so that their templates are instantiated here, and only once.
template <class T>
void use(std::vector<T>& items) {
  items = joined(items, part(items, 1));
  items.push_back(items[0]);
  items.push_back(T(items[0]));
  items = pick(std::vector<T>{items[0]}, {0});
  items = static_cast<const std::vector<T>&>(items);
}

inline void use_all(std::vector<ir::Module>& modules, std::vector<std::string>& names, Dims& dims,
                    Ints& numbers, std::vector<Tensor>& tensors) {
  ir::Function& function = modules[0].functions[0];
  use(modules);
  use(function.body.nodes);
  use(function.body.results);
  use(function.types);
  use(names);
  use(dims);
  use(numbers);
  use(tensors);
  fail("{}", function.body.nodes[0].op == function.body.nodes[1].op);
}

}  // namespace minitvm::precompiled
