#pragma once

#include <nanobind/nanobind.h>

namespace minitvm::python {

/// Adds the submodule `training`, which minitvm/_native_training.pyi declares.
void bind_training(nanobind::module_& parent);

}  // namespace minitvm::python
