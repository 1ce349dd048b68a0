#include "jobs/differentiate/modes.h"

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::jobs {

Derivative parse_mode(std::string_view name) {
  if (name == "reverse") return autodiff::gradient;
  if (name == "forward") return autodiff::jvp;
  if (name == "hvp") return autodiff::hvp;
  if (name == "jacobian") return autodiff::jacobian;
  if (name == "hessian") return autodiff::hessian;
  const std::vector<std::string> modes{"reverse", "forward", "hvp", "jacobian", "hessian"};
  fail("'{}' is not a mode; the modes are: {}{}", name, join(modes), suggestion(name, modes));
}

}  // namespace minitvm::jobs
