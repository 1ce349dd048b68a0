#include "bindings.h"

namespace minitvm::python {

void bind_random(nanobind::module_& /*module*/) {}

}  // namespace minitvm::python
