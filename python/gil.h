#pragma once

#include <nanobind/nanobind.h>

namespace minitvm::python {

/// For a binding whose whole function may run beside other Python threads.
using WithoutGil = nanobind::call_guard<nanobind::gil_scoped_release>;

template <class Work>
auto without_gil(const Work& work) {
  const nanobind::gil_scoped_release released;
  return work();
}

}  // namespace minitvm::python
