#pragma once

#include <nanobind/nanobind.h>

#include <utility>

namespace minitvm::python {

using nanobind::detail::const_name;

/// Any Python object, which the generated stubs annotate with the given text.
template <auto kAnnotation>
struct Annotated : nanobind::object {
  static constexpr auto Name = kAnnotation;  // NOLINT(readability-identifier-naming): nanobind's

  using nanobind::object::object;
  using nanobind::object::operator=;
  explicit Annotated(nanobind::object value) : nanobind::object(std::move(value)) {}
};

using PyArray = Annotated<const_name("minitvm._common.types.Array")>;
using PyNamedArrays = Annotated<const_name("minitvm._common.types.NamedArrays")>;
using PyData = Annotated<const_name("minitvm._common.types.Data")>;
using NumpyArray = Annotated<const_name("numpy.typing.NDArray[typing.Any]")>;
using NumpyArrays = nanobind::typed<nanobind::list, NumpyArray>;
using NumpyDtype = Annotated<const_name("numpy.dtype[typing.Any]")>;
using DtypeLike = Annotated<const_name("numpy.typing.DTypeLike")>;
using PyShapes = Annotated<const_name("dict[str, tuple[int, ...]]")>;

}  // namespace minitvm::python
