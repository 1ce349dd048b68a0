#include "workflow/derivative.h"

#include "base/error.h"
#include "base/suggestion.h"

namespace minitvm::workflow {

Derivative parse_mode(std::string_view name) {
  if (name == "reverse") return autodiff::gradient;
  if (name == "forward") return autodiff::jvp;
  if (name == "hvp") return autodiff::hvp;
  fail("'{}' is not a mode; the modes are: reverse, forward, hvp{}", name,
       suggestion(name, {"reverse", "forward", "hvp"}));
}

}  // namespace minitvm::workflow
