#include "bindings.h"

namespace minitvm::python {

void bind_linalg(nanobind::module_& /*module*/) {}

}  // namespace minitvm::python
