#pragma once

#include <minitvm/executable.h>
#include <nanobind/nanobind.h>

#include <vector>

#include "annotations.h"

namespace minitvm::python {

// All of these functions need the GIL. A tensor that views a Python array keeps it alive.

/// This must be called once, before the other functions.
void import_numpy();

/// Views an array that is dense and aligned, and copies any other. Throws Error for an object
/// that is not an array of a supported type.
Tensor to_tensor(nanobind::handle array);

/// These convert a mapping of names to arrays, and a sequence of arrays. Errors name the input.
NamedTensors to_named_tensors(nanobind::handle arrays);
std::vector<Tensor> to_tensors(const nanobind::args& arrays);

/// The NumPy arrays take over the tensors' memory.
NumpyArray to_array(Tensor tensor);
NumpyArrays to_arrays(std::vector<Tensor> tensors);

NumpyDtype to_numpy_dtype(DataType dtype);

/// Makes a tuple of each shape, as NumPy does.
PyShapes to_tuples(const std::map<std::string, Shape>& shapes);

template <class Result>
PyShapes input_shapes(const Result& result) {
  return to_tuples(result.input_shapes);
}

}  // namespace minitvm::python
