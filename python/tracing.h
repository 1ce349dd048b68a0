#pragma once

#include <nanobind/nanobind.h>

namespace minitvm::python {

/// Adds the submodule `tracing`, which minitvm/_native.pyi declares.
void bind_tracing(nanobind::module_& module);

}  // namespace minitvm::python
