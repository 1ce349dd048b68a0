#pragma once

#include <minitvm/train.h>
#include <nanobind/nanobind.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::python {

// Each of these adds the bindings of the file that it is named after.
void bind_aten(nanobind::module_& module);
void bind_debug(nanobind::module_& module);
void bind_fourier(nanobind::module_& module);
void bind_linalg(nanobind::module_& module);
void bind_operations(nanobind::module_& module);
void bind_precision(nanobind::module_& module);
void bind_quantization(nanobind::module_& module);
void bind_random(nanobind::module_& module);
void bind_schedules(nanobind::module_& module);
void bind_search(nanobind::module_& module);
void bind_state(nanobind::module_& module);
void bind_tracing(nanobind::module_& module);
void bind_training(nanobind::module_& parent);
void bind_tuning(nanobind::module_& module);

/// Throws Error unless tensors can have the type that NumPy knows by this name.
DataType data_type_named(std::string_view name);

/// Converts a path, or a mapping of names to arrays. An entry that is not an array of numbers is
/// skipped, unless its name is `needed`.
Data to_data(nanobind::handle data, const std::vector<std::string>& needed);

/// Spells a search algorithm's options as the command line would.
std::map<std::string, std::string> option_texts(const nanobind::dict& options);

}  // namespace minitvm::python
