// The bindings of Fourier transforms, for minitvm/_ops/fourier.py.

#include <minitvm/fft.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "support/base/error.h"

namespace minitvm::python {
namespace {

fft::Norm fourier_norm_named(const std::string& name) {
  if (name == "backward") return fft::Norm::Backward;
  if (name == "ortho") return fft::Norm::Ortho;
  if (name == "forward") return fft::Norm::Forward;
  fail("the norm must be 'backward', 'ortho' or 'forward', not '{}'", name);
}

/// The operand and the result are each one real tensor, or the two parts of a complex one.
Values fourier(const std::string& name, const Values& parts, const std::vector<int64_t>& axes,
               const std::vector<std::optional<Extent>>& lengths, const std::string& norm) {
  const fft::Options options{axes, lengths, fourier_norm_named(norm)};
  const auto split = [](const fft::Complex& z) { return Values{z.real, z.imag}; };
  if (name == "rfft") return split(fft::rfft(parts.at(0), options));
  if (name == "ihfft") return split(fft::ihfft(parts.at(0), options));
  const fft::Complex z{parts.at(0), parts.at(1)};
  if (name == "irfft") return {fft::irfft(z, options)};
  if (name == "hfft") return {fft::hfft(z, options)};
  return split(name == "fft" ? fft::fft(z, options) : fft::ifft(z, options));
}

}  // namespace

void bind_fourier(nanobind::module_& module) {
  module.def("fourier", fourier);
  module.def("fftshift", &fft::fftshift);
  module.def("ifftshift", &fft::ifftshift);
  module.def("fftfreq", &fft::fftfreq);
  module.def("rfftfreq", &fft::rfftfreq);
}

}  // namespace minitvm::python
