#pragma once

#include <minitvm/train.h>
#include <nanobind/nanobind.h>

namespace minitvm::python {

/// Adds the submodule `training`, which minitvm/_native_training.pyi declares.
void bind_training(nanobind::module_& parent);

/// From a path, or a mapping of names to arrays.
Data to_data(nanobind::handle data);

}  // namespace minitvm::python
