// The bindings of linear algebra, for minitvm/linalg.py. Several results come back as a list.

#include <minitvm/linalg.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace minitvm::python {

void bind_linalg(nanobind::module_& module) {
  namespace nb = nanobind;
  using linalg::Symmetry;
  nb::enum_<Symmetry>(module, "Symmetry")
      .value("Mean", Symmetry::Mean)
      .value("Lower", Symmetry::Lower)
      .value("Upper", Symmetry::Upper);

  module.def("solve", &linalg::solve);
  module.def("inv", &linalg::inv);
  module.def("matrix_power", &linalg::matrix_power);
  module.def("solve_triangular",
             [](const Value& a, const Value& b, bool lower, bool transposed, bool unit_diagonal) {
               return linalg::solve_triangular(a, b, {lower, transposed, unit_diagonal});
             });
  module.def("cho_solve", &linalg::cho_solve);
  module.def("det", &linalg::det);
  module.def("slogdet", [](const Value& a) {
    const auto [sign, log_abs] = linalg::slogdet(a);
    return Values{sign, log_abs};
  });
  module.def("cholesky", &linalg::cholesky);
  module.def("lu", [](const Value& a) {
    const auto [p, l, u] = linalg::lu(a);
    return Values{p, l, u};
  });
  module.def("qr", [](const Value& a, bool complete) {
    const auto [q, r] = linalg::qr(a, complete);
    return Values{q, r};
  });
  module.def("eigh", [](const Value& a, Symmetry symmetry) {
    const auto [values, vectors] = linalg::eigh(a, symmetry);
    return Values{values, vectors};
  });
  module.def("svd", [](const Value& a, bool complete) {
    const auto [u, s, vh] = linalg::svd(a, complete);
    return Values{u, s, vh};
  });
  module.def(
      "lstsq",
      [](const Value& a, const Value& b, const std::optional<Value>& cutoff) {
        const auto [x, residuals, rank, singular_values] = linalg::lstsq(a, b, cutoff);
        return Values{x, residuals, rank, singular_values};
      },
      nb::arg(), nb::arg(), nb::arg().none());
  module.def("pinv", &linalg::pinv, nb::arg(), nb::arg().none());
  module.def("matrix_rank", &linalg::matrix_rank, nb::arg(), nb::arg().none());
  module.def("vector_norm", &linalg::vector_norm);
  module.def("matrix_norm", &linalg::matrix_norm);
}

}  // namespace minitvm::python
