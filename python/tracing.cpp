// The bindings of GraphBuilder and its transformations, for minitvm/_tracing.

#include <minitvm/graph_builder.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "support/base/error.h"
#include "transform/autodiff/derive.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/autodiff_api/custom_rule.h"
#include "transform/autodiff_api/jacobian.h"
#include "transform/batching/vmap.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;

using Body = GraphBuilder::Body;
using Extents = std::vector<Extent>;
using OptionalValues = std::vector<std::optional<Value>>;

builder::Frame& frame_of(GraphBuilder& builder) { return *state_of(builder).frame; }

void bind_builder(nb::module_& module) {
  nb::class_<ValueType>(module, "Type")
      .def_static("tensor",
                  [](std::string_view dtype, Extents shape) {
                    return ValueType::tensor(data_type_named(dtype), std::move(shape));
                  })
      .def_static("pack", &ValueType::pack);

  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](const Value& x) { return name_of(x.dtype()); })
      .def_prop_ro("shape", &Value::shape);

  nb::class_<GraphBuilder>(module, "Builder")
      .def(nb::init())
      .def("input", [](GraphBuilder& b, const std::string& name,
                       const ValueType& type) { return b.input(name, type.dtype, type.shape); })
      .def("output", &GraphBuilder::output)
      .def("build", &GraphBuilder::build)
      .def("constant",
           [](GraphBuilder& b, const PyArray& array) { return b.constant(to_tensor(array)); })
      .def("iota", &GraphBuilder::iota)
      .def("cond", &GraphBuilder::cond)
      .def("while_loop", &GraphBuilder::while_loop)
      .def("scan", &GraphBuilder::scan)
      .def("function", &GraphBuilder::function, nb::arg(), nb::arg().none(), nb::arg())
      .def("closure", &GraphBuilder::closure)
      .def("apply", &GraphBuilder::apply)
      .def("call",
           [](GraphBuilder& b, const Graph& graph, const Values& inputs,
              const std::map<std::string, Value>& weights) {
             return b.call(graph, inputs, weights);
           })
      .def("pack", &GraphBuilder::pack)
      .def("unpack", &GraphBuilder::unpack)
      .def("is_null", &GraphBuilder::is_null);
}

/// This and `forward` return the outputs of the differentiated run, and then the derivatives.
std::pair<Values, Values> reverse(GraphBuilder& builder, const Values& outputs,
                                  const OptionalValues& cotangents, const Values& wrt) {
  builder::Frame& frame = frame_of(builder);
  const autodiff::Optionals given = map_each(cotangents, [&](const std::optional<Value>& x) {
    return x ? std::optional(frame.unwrap(*x)) : std::nullopt;
  });
  const autodiff::Derived derived =
      autodiff::reverse(frame.builder, autodiff::functions_of(builder), frame.unwrap(outputs),
                        given, frame.unwrap(wrt));
  return {frame.wrap(derived.outputs), frame.wrap(derived.derivatives)};
}

std::pair<Values, Values> forward(GraphBuilder& builder, const Values& outputs, const Values& wrt,
                                  const Values& tangents) {
  builder::Frame& frame = frame_of(builder);
  const autodiff::Derived derived =
      autodiff::forward(frame.builder, autodiff::functions_of(builder), frame.unwrap(outputs),
                        frame.unwrap(wrt), frame.unwrap(tangents));
  return {frame.wrap(derived.outputs), frame.wrap(derived.derivatives)};
}

std::vector<Values> jacobian(GraphBuilder& builder, const Values& outputs, const Values& wrt,
                             autodiff::Direction direction) {
  builder::Frame& frame = frame_of(builder);
  const autodiff::JacobianContext context{frame.builder, autodiff::functions_of(builder),
                                          batching::library_of(state_of(builder))};
  return map_each(autodiff::jacobian(context, frame.unwrap(outputs), frame.unwrap(wrt), direction),
                  [&](const ir::Values& blocks) { return frame.wrap(blocks); });
}

template <ir::Value (*Mark)(ir::Builder&, ir::Value)>
Value marked(const Value& x) {
  builder::Frame& frame = *state_of(x).frame;
  return frame.wrap(Mark(frame.builder, frame.unwrap(x)));
}

void bind_derivatives(nb::module_& module) {
  module.def("reverse", reverse);
  module.def("forward", forward);
  module.def("alias", marked<autodiff::alias>);
  module.def("stop_gradient", marked<autodiff::stop_gradient>);
  module.def("checkpoint", [](GraphBuilder& builder, const Values& operands, const Body& body) {
    builder::Frame& frame = frame_of(builder);
    return frame.wrap(autodiff::checkpoint(frame.builder, frame.unwrap(operands),
                                           state_of(builder).adapted(body)));
  });
  module.def("custom_vjp", &autodiff::with_custom_rule);
  module.def("custom_jvp", &autodiff::with_custom_jvp);
  module.def("custom_without_rule", &autodiff::with_rule_left_out);
  nb::enum_<autodiff::Direction>(module, "Direction")
      .value("FORWARD", autodiff::Direction::Forward)
      .value("REVERSE", autodiff::Direction::Reverse)
      .value("CHEAPER", autodiff::Direction::Cheaper);
  module.def("jacobian", jacobian);
}

void bind_batching(nb::module_& module) {
  module.def("vmap", &batching::vmap, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg());
  module.def("vmap_graph", [](const Graph& graph, Extent size, std::vector<std::string> shared) {
    return vmap(graph, {std::move(size), std::move(shared)});
  });
}

}  // namespace

DataType data_type_named(std::string_view name) {
  if (const auto dtype = parse_data_type(name)) return *dtype;
  fail("arrays of {} are not supported", name);
}

void bind_tracing(nb::module_& module) {
  nb::module_ tracing = module.def_submodule("tracing");
  bind_builder(tracing);
  bind_derivatives(tracing);
  bind_batching(tracing);
  bind_operations(tracing);
  bind_linalg(tracing);
  bind_random(tracing);
  bind_fourier(tracing);
  bind_debug(tracing);
  bind_aten(tracing);
}

}  // namespace minitvm::python
