#pragma once

#include <minitvm/train.h>
#include <nanobind/nanobind.h>

namespace minitvm::python {

/// Adds the submodule `training`, which minitvm/_native_training.pyi declares.
void bind_training(nanobind::module_& parent);

/// From a path, or a mapping of names to arrays. An entry that is no array of numbers is passed
/// over, unless it is one of those `needed`.
Data to_data(nanobind::handle data, const std::vector<std::string>& needed);

}  // namespace minitvm::python
