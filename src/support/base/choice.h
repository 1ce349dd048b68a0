#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {

/// Where a name that a user gave stands among those of a `what`, such as "optimizer". Throws Error,
/// listing them, if it is none of them.
inline size_t position_of(std::string_view name, std::string_view what,
                          const std::vector<std::string>& names) {
  if (!contains(names, name))
    fail("there is no {} '{}'; there are {}{}", what, name, join(names), suggestion(name, names));
  return index_of(names, name);
}

}  // namespace minitvm
