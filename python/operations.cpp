// The bindings of the operations on values, for minitvm/_ops.

#include <minitvm/graph_builder.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "graph/builder/frame.h"
#include "graph/nn/math.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;

// Operations of one signature are looked up by name, so that each signature is bound once.

Value unary(const std::string& name, const Value& x) {
  static const std::map<std::string, Value (*)(const Value&)> known{
      {"abs", abs},       {"sign", sign},         {"floor", floor},     {"ceil", ceil},
      {"round", round},   {"sqrt", sqrt},         {"cbrt", cbrt},       {"exp", exp},
      {"expm1", expm1},   {"log", log},           {"log1p", log1p},     {"log2", log2},
      {"log10", log10},   {"sin", sin},           {"cos", cos},         {"tan", tan},
      {"sinh", sinh},     {"cosh", cosh},         {"tanh", tanh},       {"erf", erf},
      {"erfc", erfc},     {"erfinv", erfinv},     {"erfcinv", erfcinv}, {"digamma", digamma},
      {"logit", logit},   {"sinc", sinc},         {"relu", relu},       {"sigmoid", sigmoid},
      {"gelu", gelu},     {"softplus", softplus}, {"iota", iota},       {"nonzero", nonzero},
      {"arcsin", asin},   {"arccos", acos},       {"arctan", atan},     {"arcsinh", asinh},
      {"arccosh", acosh}, {"arctanh", atanh},     {"gammaln", lgamma},  {"signbit", sign_bit}};
  if (name == "negative") return -x;
  if (name == "invert") return ~x;
  return known.at(name)(x);
}

Value clamped(const Value& x, const Value& limit, decltype(nn::clamp_min) clamp) {
  builder::Frame& frame = *state_of(x).frame;
  const nn::Arrays operands = nn::arrays_of(frame.builder, frame.unwrap(Values{x, limit}));
  return frame.wrap(clamp(operands[0], operands[1]).value());
}

/// Picks the operation on values from among functions of one name.
auto as_binary(Value (*operation)(const Operand&, const Operand&)) { return operation; }

Value binary(const std::string& name, const Value& a, const Value& b) {
  static const std::map<std::string, std::function<Value(const Value&, const Value&)>> known{
      {"add", std::plus()},
      {"subtract", std::minus()},
      {"multiply", std::multiplies()},
      {"divide", std::divides()},
      {"fmod", std::modulus()},
      {"bitwise_and", std::bit_and()},
      {"bitwise_or", std::bit_or()},
      {"bitwise_xor", std::bit_xor()},
      {"remainder", floor_mod},
      {"logaddexp", log_add_exp},
      {"nextafter", next_after},
      {"arctan2", as_binary(atan2)},
      {"power", as_binary(pow)},
      {"equal", as_binary(equal)},
      {"not_equal", not_equal},
      {"less", less},
      {"less_equal", less_equal},
      {"greater", greater},
      {"greater_equal", greater_equal},
      {"minimum", minimum},
      {"maximum", maximum},
      {"matmul", matmul},
  };
  if (name == "left_shift") return a << b;
  if (name == "right_shift") return a >> b;
  if (name == "hypot") return hypot(a, b);
  if (name == "clamp_min") return clamped(a, b, nn::clamp_min);
  if (name == "clamp_max") return clamped(a, b, nn::clamp_max);
  return known.at(name)(a, b);
}

Value along_axis(const std::string& name, const Value& x, int64_t axis) {
  static const std::map<std::string, Value (*)(const Value&, int64_t)> known{
      {"length", length}, {"argmin", argmin},   {"argmax", argmax},
      {"cumsum", cumsum}, {"cumprod", cumprod}, {"cummin", cummin},
      {"cummax", cummax}, {"softmax", softmax}, {"log_softmax", log_softmax}};
  return known.at(name)(x, axis);
}

Value reduce(const std::string& name, const Value& x, const Ints& axes, bool keep_axes) {
  static const std::map<std::string, Value (*)(const Value&, const Ints&, bool)> known{
      {"sum", sum},  {"mean", mean}, {"prod", prod},
      {"min", amin}, {"max", amax},  {"logsumexp", log_sum_exp}};
  return known.at(name)(x, axes, keep_axes);
}

void bind_array_functions(nb::module_& module) {
  module.def("unary", unary);
  module.def("binary", binary);
  module.def("along_axis", along_axis);
  module.def("cross_entropy", cross_entropy);
  module.def("reduce", reduce);
  module.def("where",
             [](const Value& test, const Value& a, const Value& b) { return where(test, a, b); });
  module.def("power", [](const Value& x, int64_t exponent) { return pow(x, exponent); });
  module.def("power", [](const Value& x, double exponent) { return pow(x, exponent); });
  module.def("cast",
             [](const Value& x, std::string_view to) { return cast(x, data_type_named(to)); });
  module.def("reshape", &reshape);
  module.def("broadcast_to", &broadcast_to);
  module.def("transpose", &transpose);
  using Range = std::tuple<int64_t, std::optional<int64_t>, std::optional<int64_t>, int64_t>;
  module.def("slice", [](const Value& x, const std::vector<Range>& ranges) {
    return slice(x, map_each(ranges, [](const Range& range) {
                   const auto& [axis, start, stop, step] = range;
                   return SliceRange{axis, start, stop, step};
                 }));
  });
  module.def("select", &select);
  module.def("concat", &concat);
  module.def("pad", &pad);
  module.def("einsum", &einsum);
}

void bind_indexing(nb::module_& module) {
  nb::enum_<OutOfRange>(module, "OutOfRange")
      .value("FAIL", OutOfRange::Fail)
      .value("SKIP", OutOfRange::Skip);
  nb::enum_<Combine>(module, "Combine")
      .value("REPLACE", Combine::Replace)
      .value("ADD", Combine::Add)
      .value("MULTIPLY", Combine::Multiply)
      .value("MINIMUM", Combine::Minimum)
      .value("MAXIMUM", Combine::Maximum);
  module.def("gather", &gather_nd, nb::arg(), nb::arg(), nb::arg("policy") = OutOfRange::Fail);
  module.def("scatter", &scatter, nb::arg(), nb::arg(), nb::arg(),
             nb::arg("combine") = Combine::Replace, nb::arg("policy") = OutOfRange::Fail);
  module.def("update_slice", &update_slice);
  module.def("repeat", &repeat, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

void bind_searching(nb::module_& module) {
  module.def("sort", &sort, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("argsort", &argsort, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("search_sorted", &search_sorted);
  module.def(
      "unique",
      [](const Value& x, const std::optional<Extent>& count) {
        const auto [values, indices, inverse, counts] = unique(x, count);
        return Values{values, indices, inverse, counts};
      },
      nb::arg(), nb::arg().none());
  module.def("interpolate", &interpolate);
  nb::enum_<ConvolveMode>(module, "ConvolveMode")
      .value("FULL", ConvolveMode::Full)
      .value("SAME", ConvolveMode::Same)
      .value("VALID", ConvolveMode::Valid);
  module.def("convolve", &convolve);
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

void bind_operations(nb::module_& module) {
  bind_array_functions(module);
  bind_indexing(module);
  bind_searching(module);
  bind_layers(module);
}

}  // namespace minitvm::python
