// The bindings of mixed precision.

#include <nanobind/stl/map.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "jobs/precision/in_precision.h"
#include "support/base/data_type.h"
#include "support/base/error.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace precision;

using Converter = MixedPrecisionConverter;

// Types pass to and from Python by name, since NumPy has no bfloat16.
DataType to_type(std::string_view name) {
  const std::optional<DataType> type = parse_data_type(name);
  if (!type) fail("'{}' is not a data type", name);
  return *type;
}

using Hints = std::map<std::string, std::string>;

Hints named(const std::map<std::string, DataType>& types) {
  Hints hints;
  for (const auto& [key, type] : types) hints.emplace(key, name_of(type));
  return hints;
}

std::map<std::string, DataType> typed(const Hints& hints) {
  std::map<std::string, DataType> types;
  for (const auto& [key, name] : hints) types.emplace(key, to_type(name));
  return types;
}

void bind_config(nb::module_& module) {
  using Config = PrecisionConfig;
  nb::enum_<PrecisionPolicy>(module, "PrecisionPolicy", "What decides the type of each node.")
      .value("FP32_ONLY", PrecisionPolicy::FP32_ONLY)
      .value("MIXED_FP16", PrecisionPolicy::MIXED_FP16)
      .value("AUTO_MIXED", PrecisionPolicy::AUTO_MIXED)
      .value("DYNAMIC_MIXED", PrecisionPolicy::DYNAMIC_MIXED)
      .value("INT8_QUANTIZED", PrecisionPolicy::INT8_QUANTIZED);

  nb::class_<Config>(module, "PrecisionConfig")
      .def(nb::init())
      .def_static("named", &Config::named)
      .def_rw("policy", &Config::policy)
      .def_prop_rw(
          "narrow_type", [](const Config& config) { return name_of(config.narrow_type); },
          [](Config& config, std::string_view name) { config.narrow_type = to_type(name); })
      .def_rw("narrow_ops", &Config::narrow_ops)
      .def_rw("wide_ops", &Config::wide_ops)
      .def_prop_rw(
          "node_hints", [](const Config& config) { return named(config.node_hints); },
          [](Config& config, const Hints& hints) { config.node_hints = typed(hints); })
      .def_prop_rw(
          "operation_hints", [](const Config& config) { return named(config.operation_hints); },
          [](Config& config, const Hints& hints) { config.operation_hints = typed(hints); })
      .def_rw("master_weights", &Config::master_weights)
      .def_rw("loss_scale", &Config::loss_scale)
      .def_rw("dynamic_loss_scale", &Config::dynamic_loss_scale)
      .def_rw("tolerance", &Config::tolerance)
      .def("set_target", [](Config& config, std::string_view name) { config.target = name; })
      .def("add_sample", [](Config& config, const PyNamedArrays& arrays) {
        config.samples.push_back(to_named_tensors(arrays));
      });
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
           [](Converter& converter, const std::string& operation, std::string_view type) {
             converter.set_operation_precision(operation, to_type(type));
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

}  // namespace

void bind_precision(nb::module_& module) {
  bind_config(module);
  bind_converter(module);
  module.def("in_precision", [](const Graph& graph, const PrecisionConfig& config,
                                const CompileOptions& options, const PyNamedArrays& arrays) {
    const NamedTensors inputs = to_named_tensors(arrays);
    const nb::gil_scoped_release released;
    return jobs::in_precision(graph, config, options, inputs);
  });
}

}  // namespace minitvm::python
