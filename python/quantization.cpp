// The bindings of quantization.

#include <minitvm/quantization.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "compile/pipeline/options.h"
#include "gil.h"
#include "interruptible.h"
#include "jobs/quantize/options.h"
#include "jobs/quantize/settings.h"
#include "options.h"
#include "support/io/data_set.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace precision;

using Config = QuantizationConfig;
using Params = QuantizationParams;
using Report = QuantizationReport;

std::optional<Data> data_if_any(nb::handle data, const Graph& model, const Config& config) {
  if (data.is_none()) return std::nullopt;
  auto needed = map_each(model.inputs(), std::mem_fn(&TensorInfo::name));
  if (quantize::relies_on_labels(config)) needed.emplace_back(io::kLabels);
  return to_data(data, needed);
}

void bind_quantization_config(nb::module_& module) {
  bind_options<Config>(module, "QuantizationConfig", [](Config& config) {
    return options_of(config) + options_of(config.compile);
  });

  nb::class_<Params>(module, "QuantizationParams",
                     "A real number is (integer - zero_point) * scale.")
      .def(
          "__init__",
          [](Params* self, double scale, int64_t zero_point, const DtypeLike& dtype) {
            const DataType type = to_data_type(dtype);
            quantize::expect_byte_type(type);
            new (self) Params{.scale = scale, .zero_point = zero_point, .dtype = type};
          },
          "scale"_a, "zero_point"_a = 0, "dtype"_a = "int8")
      .def_ro("scale", &Params::scale)
      .def_ro("zero_point", &Params::zero_point)
      .def_ro("minimum", &Params::minimum)
      .def_ro("maximum", &Params::maximum)
      .def_prop_ro("dtype", [](const Params& self) { return name_of(self.dtype); })
      .def("__repr__", [](const Params& self) {
        return nb::str("QuantizationParams({}, {}, '{}')")
            .format(self.scale, self.zero_point, name_of(self.dtype));
      });
}

void bind_report(nb::module_& module) {
  nb::class_<QuantizedLayer>(module, "QuantizedLayer", "What became of a layer, and why.")
      .def_ro("node", &QuantizedLayer::node)
      .def_ro("operation", &QuantizedLayer::operation)
      .def_ro("type", &QuantizedLayer::type)
      .def_ro("reason", &QuantizedLayer::reason)
      .def_ro("signal_to_noise", &QuantizedLayer::signal_to_noise)
      .def_ro("seconds_before", &QuantizedLayer::seconds_before)
      .def_ro("seconds_after", &QuantizedLayer::seconds_after);
  nb::class_<Report::Figures>(module, "QuantizationFigures", "A model's size, time and accuracy.")
      .def_ro("bytes", &Report::Figures::bytes)
      .def_ro("seconds", &Report::Figures::seconds)
      .def_ro("accuracy", &Report::Figures::accuracy)
      .def_ro("perplexity", &Report::Figures::perplexity);
  nb::class_<Report>(module, "QuantizationReport", "A quantized model, and what it cost.")
      .def_ro("graph", &Report::graph, nb::rv_policy::copy)
      .def_ro("is_within_budget", &Report::is_within_budget)
      .def_ro("layers", &Report::layers, nb::rv_policy::copy)
      .def_ro("before", &Report::before)
      .def_ro("after", &Report::after)
      .def_ro("agreement", &Report::agreement)
      .def_ro("divergence", &Report::divergence)
      .def_ro("calibration_samples", &Report::calibration_samples)
      .def_ro("judged_samples", &Report::judged_samples)
      .def_ro("notes", &Report::notes)
      .def("html", &Report::html)
      .def("text", &Report::text)
      .def("__str__", &Report::text);
}

/// Wraps a method of a model and data so that it takes Python's data, and runs without the GIL.
template <class Result>
auto on_data(Result (Quantization::*method)(const Graph&, const std::optional<Data>&) const) {
  return [method](const Quantization& self, const Graph& model, const PyData& arrays) {
    const std::optional<Data> data = data_if_any(arrays, model, self.config());
    const Interruptible interruptible;
    return (self.*method)(model, data);
  };
}

auto on_tensor(Tensor (*function)(const Tensor&, const Params&)) {
  return [function](const PyArray& array, const Params& params) {
    return to_array(function(to_tensor(array), params));
  };
}

}  // namespace

void bind_quantization(nb::module_& module) {
  bind_quantization_config(module);
  bind_report(module);
  nb::class_<Quantization>(module, "Quantization")
      .def("__init__",
           [](Quantization* self, Config config) {
             config.progress = report_progress;
             new (self) Quantization(std::move(config));
           })
      .def("quantize", on_data(&Quantization::quantize), "model"_a, "data"_a.none())
      .def("convert_graph", on_data(&Quantization::convert_graph), "model"_a, "data"_a.none())
      .def("post_training_quantize", on_data(&Quantization::post_training_quantize), "model"_a,
           "data"_a.none())
      .def(
          "prepare",
          [](const Quantization& self, const Graph& model, const PyData& arrays) {
            const Data data = data_if_any(arrays, model, self.config()).value_or(NamedTensors());
            const Interruptible interruptible;
            return self.quantization_aware_training_prepare(model, data);
          },
          "model"_a, "data"_a.none())
      .def_static("convert", &Quantization::quantization_aware_training_convert, WithoutGil())
      .def("calibrate_tensor",
           [](const Quantization& self, const PyArray& array) {
             return self.calibrate_tensor(to_tensor(array));
           })
      .def_static("quantize_tensor", on_tensor(&Quantization::quantize_tensor))
      .def_static("dequantize_tensor", on_tensor(&Quantization::dequantize_tensor));
}

}  // namespace minitvm::python
