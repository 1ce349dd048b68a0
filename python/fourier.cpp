#include "bindings.h"

namespace minitvm::python {

void bind_fourier(nanobind::module_& /*module*/) {}

}  // namespace minitvm::python
