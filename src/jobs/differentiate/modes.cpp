#include "jobs/differentiate/modes.h"

#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::jobs {

Derivative parse_mode(std::string_view name) {
  if (name == "reverse") return autodiff::gradient;
  if (name == "forward") return autodiff::jvp;
  if (name == "hvp") return autodiff::hvp;
  fail("'{}' is not a mode; the modes are: reverse, forward, hvp{}", name,
       suggestion(name, {"reverse", "forward", "hvp"}));
}

}  // namespace minitvm::jobs
