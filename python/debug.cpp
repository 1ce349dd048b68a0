#include "bindings.h"

namespace minitvm::python {

void bind_debug(nanobind::module_& /*module*/) {}

}  // namespace minitvm::python
