#pragma once

// Python's keyword arguments, derived from the tables that support/base/option.h describes.

#include <nanobind/nanobind.h>

#include <string>

#include "annotations.h"
#include "support/base/option.h"

namespace minitvm::python {

using PyKeywords = Annotated<const_name("collections.abc.Mapping[str, typing.Any]")>;
/// Each keyword's annotation, value and help, by name.
using PyKeywordTable = Annotated<const_name("dict[str, tuple[str, typing.Any, str]]")>;

/// Sets the options that `keywords` names, and ignores its other entries, so that several tables
/// can read one dict. None stands for the default of an option that cannot be None.
void assign(const OptionTable& table, nanobind::handle keywords);

PyKeywordTable describe(const OptionTable& table);

/// Throws Error, with a suggestion, for the first keyword that is not a key of `known`.
void expect_known_keywords(const PyKeywords& keywords, const PyKeywords& known);

/// Returns "NAME: TYPE = DEFAULT, ..." for a signature. Without `shows_defaults` each one is "...".
std::string parameters_text(const OptionTable& table, bool shows_defaults = true);

/// Converts a data type's name or a NumPy type. Names are needed since NumPy has no bfloat16.
DataType to_data_type(nanobind::handle dtype);

/// Binds an options struct as a class that is made from a dict of keywords.
template <class Options>
nanobind::class_<Options> bind_options(
    nanobind::module_& module, const char* name,
    OptionTable (*table)(Options&) = [](Options& options) { return options_of(options); }) {
  const auto make = [table](Options* self, const PyKeywords& keywords) {
    Options options;
    assign(table(options), keywords);
    new (self) Options(std::move(options));
  };
  return nanobind::class_<Options>(module, name)
      .def("__init__", make)
      .def("describe", [table](Options& options) { return describe(table(options)); });
}

}  // namespace minitvm::python
