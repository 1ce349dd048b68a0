#pragma once

#include <minitvm/executable.h>
#include <nanobind/nanobind.h>

#include <vector>

namespace minitvm::python {

// All of these need the GIL. A tensor that views a Python array keeps it alive.

/// To be called once, before the others.
void import_numpy();

/// A view where the array is dense and aligned, and otherwise a copy. Throws Error for an object
/// that is not an array of a supported type.
Tensor to_tensor(nanobind::handle array);

/// From a mapping of names to arrays, and from a sequence of arrays. Errors name the input.
NamedTensors to_named_tensors(nanobind::handle arrays);
std::vector<Tensor> to_tensors(const nanobind::args& arrays);

/// NumPy arrays that take over the tensors' memory.
nanobind::list to_arrays(std::vector<Tensor> tensors);

nanobind::object to_numpy_dtype(DataType dtype);

/// With a tuple for each shape, as NumPy has.
nanobind::dict to_tuples(const std::map<std::string, Shape>& shapes);

template <class Result>
nanobind::dict input_shapes(const Result& result) {
  return to_tuples(result.input_shapes);
}

}  // namespace minitvm::python
