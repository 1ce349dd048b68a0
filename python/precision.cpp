// The bindings of mixed precision.

#include <minitvm/measured_precision.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "interruptible.h"
#include "jobs/precision/in_precision.h"
#include "jobs/precision/options.h"
#include "options.h"
#include "support/base/data_type.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace precision;

using Converter = MixedPrecisionConverter;

void bind_config(nb::module_& module) {
  using Config = PrecisionConfig;
  nb::enum_<PrecisionPolicy>(module, "PrecisionPolicy", "What decides the type of each node.")
      .value("FP32_ONLY", PrecisionPolicy::FP32_ONLY)
      .value("MIXED_FP16", PrecisionPolicy::MIXED_FP16)
      .value("AUTO_MIXED", PrecisionPolicy::AUTO_MIXED)
      .value("DYNAMIC_MIXED", PrecisionPolicy::DYNAMIC_MIXED)
      .value("INT8_QUANTIZED", PrecisionPolicy::INT8_QUANTIZED);

  bind_options<Config>(module, "PrecisionConfig")
      .def_static("named", &Config::named)
      .def_rw("master_weights", &Config::master_weights);
}

void bind_converter(nb::module_& module) {
  nb::class_<NodePrecision>(module, "NodePrecision", "What a conversion does with one node.")
      .def_ro("node", &NodePrecision::node)
      .def_ro("operation", &NodePrecision::operation)
      .def_prop_ro("weights", [](const NodePrecision& node) { return name_of(node.weights); })
      .def_prop_ro("activations",
                   [](const NodePrecision& node) { return name_of(node.activations); })
      .def_ro("reason", &NodePrecision::reason)
      .def("__repr__", [](const NodePrecision& node) {
        return fmt::format("<{} '{}': {} weights, {} activations: {}>", node.operation, node.node,
                           name_of(node.weights), name_of(node.activations), node.reason);
      });

  nb::class_<Converter>(module, "MixedPrecisionConverter")
      .def(nb::init<PrecisionConfig>())
      .def_prop_ro("config", &Converter::config)
      .def("set_operation_precision",
           [](Converter& converter, const std::string& operation, const DtypeLike& type) {
             converter.set_operation_precision(operation, to_data_type(type));
           })
      .def("is_fp16_safe", &Converter::is_fp16_safe)
      .def("of_operation",
           [](const Converter& converter, std::string_view operation) {
             return name_of(converter.get_recommended_precision(operation));
           })
      .def(
          "of_node",
          [](const Converter& converter, const Graph& graph, std::string_view node) {
            return name_of(converter.get_recommended_precision(graph, node));
          },
          WithoutGil())
      .def("explain", &Converter::explain, WithoutGil())
      .def("convert_graph", &Converter::convert_graph, WithoutGil());
}

void bind_measuring(nb::module_& module) {
  nb::class_<MeasuredLayer, NodePrecision>(module, "MeasuredLayer",
                                           "A layer's arithmetic, and why.")
      .def_ro("arithmetic", &MeasuredLayer::arithmetic)
      .def_ro("seconds_before", &MeasuredLayer::seconds_before)
      .def_ro("seconds_after", &MeasuredLayer::seconds_after)
      .def_ro("error", &MeasuredLayer::error);

  nb::class_<MeasuredPoint>(module, "MeasuredPoint", "A model that was compiled and tried.")
      .def_ro("description", &MeasuredPoint::description)
      .def_ro("error", &MeasuredPoint::error)
      .def_ro("seconds", &MeasuredPoint::seconds);

  using Report = MeasuredReport;
  nb::class_<Report>(module, "MeasuredReport", "The fastest model within a tolerance.")
      .def_ro("graph", &Report::graph, nb::rv_policy::copy)
      .def_ro("tolerance", &Report::tolerance)
      .def_ro("layers", &Report::layers, nb::rv_policy::copy)
      .def_ro("points", &Report::points, nb::rv_policy::copy)
      .def_ro("chosen", &Report::chosen)
      .def_ro("fitted_samples", &Report::fitted_samples)
      .def_ro("held_out_samples", &Report::held_out_samples)
      .def_ro("notes", &Report::notes)
      .def("html", &Report::html)
      .def("text", &Report::text)
      .def("__str__", &Report::text);

  module.def("measure_precision",
             [](const Graph& graph, const PrecisionConfig& config, const CompileOptions& options) {
               const Interruptible interruptible;
               return measure(graph, config, options);
             });
}

}  // namespace

void bind_precision(nb::module_& module) {
  bind_config(module);
  bind_converter(module);
  bind_measuring(module);
  module.def("in_precision", [](const Graph& graph, const PrecisionConfig& config,
                                const CompileOptions& options, const PyNamedArrays& arrays) {
    const NamedTensors inputs = to_named_tensors(arrays);
    const nb::gil_scoped_release released;
    return jobs::in_precision(graph, config, options, inputs);
  });
}

}  // namespace minitvm::python
