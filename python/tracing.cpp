// The bindings of GraphBuilder, its operations and its derivatives, for minitvm/_tracing and _ops.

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
#include "graph/nn/math.h"
#include "support/base/error.h"
#include "transform/autodiff/derive.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/autodiff_api/custom_rule.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;

using Body = GraphBuilder::Body;
using Extents = std::vector<Extent>;
using OptionalValues = std::vector<std::optional<Value>>;

DataType data_type_named(std::string_view name) {
  if (const auto dtype = parse_data_type(name)) return *dtype;
  fail("arrays of {} are not supported", name);
}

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
  module.def("custom_vjp_without_rule", &autodiff::with_rule_left_out);
}

// Operations of one signature are looked up by name, so that each signature is bound once.

Value unary(const std::string& name, const Value& x) {
  static const std::map<std::string, Value (*)(const Value&)> known{
      {"negative", operator- }, {"invert",         operator~},
                                 {"abs", abs},     {"sign", sign},
                                 {"floor", floor}, {"ceil", ceil},
                                 {"round", round}, {"sqrt", sqrt},
                                 {"exp", exp},     {"expm1", expm1},
                                 {"log", log},     {"log1p", log1p},
                                 {"sin", sin},     {"cos", cos},
                                 {"tan", tan},     {"arcsin", asin},
                                 {"arccos", acos}, {"arctan", atan},
                                 {"sinh", sinh},   {"cosh", cosh},
                                 {"tanh", tanh},   {"erf", erf},
                                 {"relu", relu},   {"sigmoid", sigmoid},
                                 {"gelu", gelu},   {"softplus", softplus},
                                 {"iota", iota},   {"nonzero", nonzero}};
  return known.at(name)(x);
}

Value clamped(const Value& x, const Value& limit, decltype(nn::clamp_min) clamp) {
  builder::Frame& frame = *state_of(x).frame;
  const nn::Arrays operands = nn::arrays_of(frame.builder, frame.unwrap(Values{x, limit}));
  return frame.wrap(clamp(operands[0], operands[1]).value());
}

Value binary(const std::string& name, const Value& a, const Value& b) {
  static const std::map<std::string, Value (*)(const Operand&, const Operand&)> known{
      {"add", operator+ },
       {"subtract", operator- },
        {"multiply", operator* },
         {"divide", operator/ },
          {"fmod", operator% },
           {"bitwise_and", operator& },
            {"bitwise_or", operator| },
             {"bitwise_xor", operator^ },
              {"equal", equal},
              {"not_equal", not_equal},
              {"less", less},
              {"less_equal", less_equal},
              {"greater", greater},
              {"greater_equal", greater_equal},
              {"minimum", minimum},
              {"maximum", maximum},
              {"power", pow},
              {"arctan2", atan2}};
  if (name == "clamp_min") return clamped(a, b, nn::clamp_min);
  if (name == "clamp_max") return clamped(a, b, nn::clamp_max);
  if (name == "remainder") return floor_mod(a, b);
  if (name == "matmul") return matmul(a, b);
  if (name == "cross_entropy") return cross_entropy(a, b);
  return known.at(name)(a, b);
}

Value along_axis(const std::string& name, const Value& x, int64_t axis) {
  static const std::map<std::string, Value (*)(const Value&, int64_t)> known{
      {"length", length}, {"argmin", argmin},   {"argmax", argmax},
      {"cumsum", cumsum}, {"softmax", softmax}, {"log_softmax", log_softmax}};
  return known.at(name)(x, axis);
}

Value reduce(const std::string& name, const Value& x, const Ints& axes, bool keep_axes) {
  static const std::map<std::string, Value (*)(const Value&, const Ints&, bool)> known{
      {"sum", sum},  {"mean", mean}, {"prod", prod},
      {"min", amin}, {"max", amax},  {"logsumexp", log_sum_exp}};
  return known.at(name)(x, axes, keep_axes);
}

void bind_operations(nb::module_& module) {
  module.def("unary", unary);
  module.def("binary", binary);
  module.def("along_axis", along_axis);
  module.def("reduce", reduce);
  module.def("where",
             [](const Value& test, const Value& a, const Value& b) { return where(test, a, b); });
  module.def("power", [](const Value& x, double exponent) { return pow(x, exponent); });
  module.def("cast",
             [](const Value& x, std::string_view to) { return cast(x, data_type_named(to)); });
  module.def("reshape", &reshape);
  module.def("broadcast_to", &broadcast_to);
  module.def("transpose", &transpose);
  module.def("slice", &slice, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  module.def("select", &select);
  module.def("concat", &concat);
  module.def("gather", &gather_nd);
  module.def("scatter", &scatter);
  module.def("scatter_add", &scatter_add);
  module.def("einsum", &einsum);
}

/// Reads an optional operand, which is the last in its list if it is there.
std::optional<Value> optional_at(const Values& operands, size_t i) {
  return i < operands.size() ? std::optional(operands[i]) : std::nullopt;
}

void bind_layers(nb::module_& module) {
  module.def("elu", &elu);
  module.def("layer_norm", [](const Values& x, double epsilon) {
    return layer_norm(x.at(0), x.at(1), optional_at(x, 2), epsilon);
  });
  module.def("conv",
             [](const Values& x, Ints strides, Ints padding, Ints dilations, int64_t groups) {
               return conv(x.at(0), x.at(1), optional_at(x, 2),
                           {std::move(strides), std::move(padding), std::move(dilations), groups});
             });
  module.def("pool", [](bool is_max, const Value& x, const Ints& window, Ints strides,
                        Ints padding) {
    return (is_max ? max_pool : average_pool)(x, window, {std::move(strides), std::move(padding)});
  });
  module.def(
      "attention",
      [](const Values& x, bool causal, std::optional<double> scale) {
        return attention(x.at(0), x.at(1), x.at(2), {optional_at(x, 3), causal, scale});
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace

void bind_tracing(nb::module_& module) {
  nb::module_ tracing = module.def_submodule("tracing");
  bind_builder(tracing);
  bind_derivatives(tracing);
  bind_operations(tracing);
  bind_layers(tracing);
}

}  // namespace minitvm::python
