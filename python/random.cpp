// The bindings of random numbers, for minitvm/_ops/random.py.

#include <minitvm/random.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace minitvm::python {

void bind_random(nanobind::module_& module) {
  namespace nb = nanobind;
  using random::Shape;
  using Name = std::string_view;

  module.def("random_split", &random::split);
  module.def("random_fold_in",
             [](const Value& key, const Value& data) { return random::fold_in(key, data); });
  module.def("random_standard",
             [](const std::string& name, const Value& key, const Shape& shape, Name dtype) {
               static const std::map<std::string, decltype(&random::bits)> known{
                   {"bits", random::bits},     {"exponential", random::exponential},
                   {"normal", random::normal}, {"laplace", random::laplace},
                   {"gumbel", random::gumbel}, {"logistic", random::logistic},
                   {"cauchy", random::cauchy}};
               return known.at(name)(key, shape, data_type_named(dtype));
             });
  module.def("random_uniform", [](const Value& key, const Shape& shape, Name dtype,
                                  const Value& low, const Value& high) {
    return random::uniform(key, shape, data_type_named(dtype), low, high);
  });
  module.def("random_randint", [](const Value& key, const Shape& shape, Name dtype,
                                  const Value& low, const Value& high) {
    return random::randint(key, shape, low, high, data_type_named(dtype));
  });
  module.def("random_truncated_normal", [](const Value& key, const Shape& shape, Name dtype,
                                           const Value& lower, const Value& upper) {
    return random::truncated_normal(key, lower, upper, shape, data_type_named(dtype));
  });
  module.def("random_bernoulli", [](const Value& key, const Shape& shape, const Value& p) {
    return random::bernoulli(key, p, shape);
  });
  module.def("random_categorical", &random::categorical, nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg());
  module.def("random_permutation", &random::permutation);
  module.def(
      "random_choice",
      [](const Value& key, const Value& x, const Shape& shape, bool replace,
         const std::optional<Value>& p,
         int64_t axis) { return random::choice(key, x, shape, {replace, p, axis}); },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace minitvm::python
