#pragma once

#include <nanobind/nanobind.h>

namespace minitvm::python {

/// Releases the GIL for the whole of a bound function.
using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

template <class Work>
auto without_gil(const Work& work) {
  const nanobind::gil_scoped_release released;
  return work();
}

}  // namespace minitvm::python
