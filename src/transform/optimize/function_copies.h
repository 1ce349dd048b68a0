#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <string>

#include "graph/ir/ir.h"

namespace minitvm::optimize {

using CopyNames = std::map<std::string, std::string>;

/// Gives each function but the entry an unused name, for a changed copy of it.
inline CopyNames names_for_copies(const ir::Module& module, std::string suffix) {
  const auto has_suffix = [&](const ir::Function& one) { return one.name.ends_with(suffix); };
  while (std::ranges::any_of(module.functions, has_suffix)) suffix += "_";
  CopyNames names;
  for (const ir::Function& function : std::span(module.functions).subspan(1)) {
    names.emplace(function.name, function.name + suffix);
  }
  return names;
}

}  // namespace minitvm::optimize
