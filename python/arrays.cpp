#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "support/base/data_type.h"
#include "support/base/error.h"
#include "support/io/strided.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dlpack_type(Code code, int64_t bytes) {
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * bytes), 1};
}

nb::dlpack::dtype to_dlpack(DataType dtype) {
  Code code = Code::Bool;
  if (is_float(dtype)) code = dtype == DataType::BFloat16 ? Code::Bfloat : Code::Float;
  if (is_integer(dtype)) code = is_signed_integer(dtype) ? Code::Int : Code::UInt;
  return dlpack_type(code, size_of(dtype));
}

std::optional<DataType> from_dlpack(nb::dlpack::dtype type) {
  static const auto known = map_each(kDataTypes, to_dlpack);
  const size_t position = index_of(known, type);
  return position < known.size() ? std::optional(kDataTypes[position]) : std::nullopt;
}

/// Reads a format of the buffer protocol, such as "<f".
std::optional<DataType> from_format(std::string_view format, int64_t bytes) {
  if (format.find_first_of("@=<>!") == 0) format.remove_prefix(1);
  const auto is_one_of = [&](std::string_view letters) {
    return format.size() == 1 && contains(letters, format.front());
  };
  if (is_one_of("efd")) return from_dlpack(dlpack_type(Code::Float, bytes));
  if (is_one_of("bhilqn")) return from_dlpack(dlpack_type(Code::Int, bytes));
  if (is_one_of("BHILQN")) return from_dlpack(dlpack_type(Code::UInt, bytes));
  if (is_one_of("?")) return DataType::Bool;
  return std::nullopt;
}

/// import_numpy sets these. They are never released, since statics outlive the interpreter.
nb::handle numpy;
nb::handle numpy_array_type;

[[noreturn]] void unsupported_type(nb::handle array) {
  const nb::object dtype = nb::getattr(array, "dtype", nb::str("these elements"));
  fail("arrays of {} are not supported", nb::str(dtype).c_str());
}

Tensor view_or_copy(io::StridedArray array, const std::shared_ptr<void>& owner) {
  if (!io::is_viewable(array)) return io::dense_copy(array);
  // Compiled code only reads its inputs.
  return {array.dtype, std::move(array.shape), {owner, const_cast<void*>(array.data)}};
}

class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    const nb::gil_scoped_acquire gil;  // The last tensor may be freed without the GIL.
    PyBuffer_Release(&view_);
  }

  bool acquire(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) == 0) return true;
    PyErr_Clear();
    return false;
  }

  const Py_buffer& view() const { return view_; }

 private:
  Py_buffer view_{};
};

Tensor from_numpy(nb::handle array) {
  const auto buffer = std::make_shared<Buffer>();
  const Py_buffer& view = buffer->view();
  std::optional<DataType> dtype;
  bool big_endian = false;
  if (buffer->acquire(array, PyBUF_RECORDS_RO)) {
    dtype = from_format(view.format, view.itemsize);
    big_endian = view.format[0] == '>' || view.format[0] == '!';
  } else if (nb::str(array.attr("dtype")).equal(nb::str("bfloat16")) &&
             buffer->acquire(array, PyBUF_STRIDES)) {
    dtype = DataType::BFloat16;  // The buffer protocol has no format for it.
  }
  if (!dtype) unsupported_type(array);
  return view_or_copy({.dtype = *dtype,
                       .shape = {view.shape, view.shape + view.ndim},
                       .strides = {view.strides, view.strides + view.ndim},
                       .data = view.buf,
                       .big_endian = big_endian},
                      buffer);
}

Tensor from_dlpack_producer(nb::handle array) {
  const auto imported = std::make_shared<nb::ndarray<nb::ro>>();
  if (!nb::try_cast(array, *imported, false)) {
    fail("this {} cannot be shared through DLPack", nb::inst_name(array).c_str());
  }
  if (imported->device_type() != nb::device::cpu::value &&
      imported->device_type() != nb::device::cuda_host::value) {
    fail("the array is not in the CPU's memory");
  }
  const std::optional<DataType> dtype = from_dlpack(imported->dtype());
  if (!dtype) unsupported_type(array);
  io::StridedArray layout{.dtype = *dtype, .data = imported->data()};
  for (size_t axis = 0; axis < imported->ndim(); ++axis) {
    layout.shape.push_back(imported->shape_ptr()[axis]);
    layout.strides.push_back(imported->stride(axis) * size_of(*dtype));
  }
  return view_or_copy(std::move(layout), imported);
}

/// Lets NumPy convert a scalar, a list or any other buffer. It views a buffer without a copy.
Tensor from_array_like(nb::handle object) {
  try {
    const nb::object array = numpy.attr("asarray")(object);
    if (!nb::cast<bool>(array.attr("dtype").attr("hasobject"))) return from_numpy(array);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError)) throw;
  }
  fail("this {} is not an array", nb::inst_name(object).c_str());
}

}  // namespace

void import_numpy() {
  numpy = nb::module_::import_("numpy").release();
  numpy_array_type = nb::object(numpy.attr("ndarray")).release();
}

Tensor to_tensor(nb::handle array) {
  if (nb::isinstance(array, numpy_array_type)) return from_numpy(array);
  return nb::hasattr(array, "__dlpack__") ? from_dlpack_producer(array) : from_array_like(array);
}

NamedTensors to_named_tensors(nb::handle arrays) {
  const bool is_dict = nb::isinstance<nb::dict>(arrays);
  if (!is_dict && !nb::hasattr(arrays, "keys")) {
    fail("the inputs must be a dict of names and arrays, not {}", nb::inst_name(arrays).c_str());
  }
  const auto dict = nb::borrow<nb::dict>(is_dict ? nb::borrow(arrays) : nb::dict().type()(arrays));
  NamedTensors tensors;
  for (const auto [key, array] : dict) {
    std::string name;
    if (!nb::try_cast(key, name))
      fail("an input's name must be a str, not {}", nb::repr(key).c_str());
    try {
      tensors.emplace(name, to_tensor(array));
    } catch (const Error& error) {
      fail("input '{}': {}", name, error.what());
    }
  }
  return tensors;
}

std::vector<Tensor> to_tensors(const nb::args& arrays) {
  std::vector<Tensor> tensors;
  try {
    for (const nb::handle array : arrays) tensors.push_back(to_tensor(array));
  } catch (const Error& error) {
    fail("input {}: {}", tensors.size(), error.what());
  }
  return tensors;
}

NumpyArray to_array(Tensor tensor) {
  // DLPack, by which NumPy takes the memory, cannot bring it a bfloat16.
  const bool is_bfloat = tensor.dtype() == DataType::BFloat16;
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  auto* owned = new Tensor(std::move(tensor));
  const nb::capsule owner(owned, [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const nb::object array =
      nb::ndarray<nb::numpy>(owned->data(), shape.size(), shape.data(), owner, nullptr,
                             to_dlpack(is_bfloat ? DataType::UInt16 : owned->dtype()))
          .cast();
  return NumpyArray(is_bfloat ? array.attr("view")(to_numpy_dtype(DataType::BFloat16)) : array);
}

NumpyArrays to_arrays(std::vector<Tensor> tensors) {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(to_array(std::move(tensor)));
  return arrays;
}

NumpyDtype to_numpy_dtype(DataType dtype) {
  // Importing ml_dtypes registers bfloat16 with NumPy.
  if (dtype == DataType::BFloat16) nb::module_::import_("ml_dtypes");
  return NumpyDtype(numpy.attr("dtype")(std::string(name_of(dtype))));
}

PyShapes to_tuples(const std::map<std::string, Shape>& shapes) {
  nb::dict tuples;
  for (const auto& [name, shape] : shapes) tuples[nb::cast(name)] = nb::tuple(nb::cast(shape));
  return PyShapes(tuples);
}

}  // namespace minitvm::python
