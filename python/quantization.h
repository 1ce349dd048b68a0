#pragma once

#include <nanobind/nanobind.h>

namespace minitvm::python {

void bind_quantization(nanobind::module_& module);

}  // namespace minitvm::python
