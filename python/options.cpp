#include "options.h"

#include <minitvm/precision.h>
#include <minitvm/train.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "support/base/containers.h"
#include "support/base/data_type.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;

using Path = std::filesystem::path;
using Hints = std::map<std::string, DataType>;
using Samples = std::vector<NamedTensors>;

nb::dict to_dict(nb::handle mapping) { return nb::borrow<nb::dict>(nb::dict().type()(mapping)); }

template <class T, class Visit>
bool visit_as(const CustomMember& custom, const Visit& visit) {
  T* const* address = std::any_cast<T*>(&custom.address);
  if (address != nullptr) visit(**address);
  return address != nullptr;
}

/// Calls `visit` with the option's member if Python has a form for its type. Otherwise it passes
/// the option itself, and Python uses the member's text.
template <class Visit>
void visit_member(const Option& option, const Visit& visit) {
  const auto visit_custom = [&](const CustomMember& custom) {
    const bool has_form = visit_as<DataType>(custom, visit) || visit_as<Hints>(custom, visit) ||
                          visit_as<Samples>(custom, visit) || visit_as<Loss>(custom, visit) ||
                          visit_as<autoschedule::Schedules>(custom, visit) ||
                          visit_as<precision::PrecisionPolicy>(custom, visit);
    if (!has_form) visit(option);
  };
  std::visit(Overloaded{visit_custom, [&](auto* member) { visit(*member); }}, option.member);
}

// ---- Each `from_python` sets a member, and throws nb::cast_error for a value of the wrong type.

template <class T>
void from_python(nb::handle value, T& member) {
  if (std::is_integral_v<T> && !PyIndex_Check(value.ptr())) throw nb::cast_error();
  member = nb::cast<T>(value);
}

void from_python(nb::handle value, bool& member) {
  if (!PyNumber_Check(value.ptr())) throw nb::cast_error();
  member = static_cast<bool>(nb::bool_(value));
}

template <class T>
void from_python(nb::handle value, std::optional<T>& member) {
  member.reset();
  if (!value.is_none()) from_python(value, member.emplace());
}

/// A lone string is one name, and not a sequence of letters.
void from_python(nb::handle value, std::vector<std::string>& names) {
  const nb::object all = nb::isinstance<nb::str>(value) ? nb::make_tuple(value) : nb::tuple(value);
  names = nb::cast<std::vector<std::string>>(all);
}

void from_python(nb::handle value, std::set<std::string>& names) {
  std::vector<std::string> listed;
  from_python(value, listed);
  names = {listed.begin(), listed.end()};
}

void from_python(nb::handle value, std::map<std::string, std::string>& texts) {
  texts = option_texts(to_dict(value));
}

void from_python(nb::handle value, DataType& type) { type = to_data_type(value); }

void from_python(nb::handle value, Hints& hints) {
  hints.clear();
  for (const auto [name, type] : to_dict(value))
    hints[nb::cast<std::string>(name)] = to_data_type(type);
}

void from_python(nb::handle value, Samples& samples) {
  samples.clear();
  const nb::object all = nb::hasattr(value, "keys") ? nb::make_tuple(value) : nb::tuple(value);
  for (const nb::handle sample : all) samples.push_back(to_named_tensors(sample));
}

/// A callable traces a Python loss into a graph, given the types of an output and of the labels.
void from_python(nb::handle value, Loss& loss) {
  if (nb::isinstance<nb::str>(value)) {
    loss = nb::cast<std::string>(value);
  } else if (nb::isinstance<Graph>(value)) {
    loss = nb::cast<Graph>(value);
  } else {
    const auto trace = nb::cast<std::function<Graph(TensorInfo, TensorInfo)>>(value);
    loss = [trace](GraphBuilder& builder, const Value& output, const Value& labels) {
      const Graph graph = trace({"output", output.dtype(), output.shape()},
                                {"labels", labels.dtype(), labels.shape()});
      return builder.call(graph, {output, labels}).at(0);
    };
  }
}

void from_python(nb::handle value, const Option& option) {
  option.set(nb::cast<std::string>(value), option.name);
}

// ---- Each `to_python` gives the annotation of a member's type, and the member's value.

struct Described {
  std::string annotation;
  nb::object value = nb::none();
};

template <class Number>
  requires std::is_arithmetic_v<Number>
Described to_python(Number number) {
  const char* type = std::is_same_v<Number, bool> ? "bool"
                     : std::is_integral_v<Number> ? "int"
                                                  : "float";
  return {type, nb::cast(number)};
}

Described to_python(const std::string& text) { return {"str", nb::cast(text)}; }

Described to_python(const Path& path) {
  return {"minitvm._common.types.Path", path.empty() ? nb::none() : nb::cast(path)};
}

template <class T>
Described to_python(const std::optional<T>& value) {
  const Described held = to_python(value.value_or(T()));
  return {held.annotation + " | None", value ? held.value : nb::none()};
}

Described to_python(const std::vector<std::string>& names) {
  return {"minitvm._common.types.Names", nb::tuple(nb::cast(names))};
}
Described to_python(const std::set<std::string>& names) {
  return {"minitvm._common.types.Names", nb::cast(names)};
}
Described to_python(const std::vector<double>& numbers) {
  return {"collections.abc.Sequence[float]", nb::tuple(nb::cast(numbers))};
}
Described to_python(DataType type) { return {"numpy.typing.DTypeLike", nb::cast(name_of(type))}; }
Described to_python(precision::PrecisionPolicy policy) {
  return {"minitvm._core.PrecisionPolicy", nb::cast(policy)};
}
Described to_python(const Loss& loss) {
  return {"str | minitvm._core.Graph", nb::cast(std::get<std::string>(loss))};
}

Described to_python(const Hints& hints) {
  nb::dict names;
  for (const auto& [key, type] : hints) names[nb::cast(key)] = name_of(type);
  return {"dict[str, numpy.typing.DTypeLike]", names};
}

// Only the defaults of these types are ever described, and they are empty.
Described to_python(const Samples&) {
  return {"collections.abc.Sequence[minitvm._common.types.NamedArrays]", nb::tuple()};
}
Described to_python(const std::map<std::string, int64_t>&) {
  return {"minitvm._common.types.Dims"};
}
Described to_python(const std::map<std::string, Shape>&) {
  return {"minitvm._common.types.Shapes"};
}
Described to_python(const std::map<std::string, std::string>&) {
  return {"collections.abc.Mapping[str, str | float]"};
}
Described to_python(const autoschedule::Schedules&) {
  return {"collections.abc.Mapping[str, minitvm._core.autoschedule.ScheduleConfig]"};
}

Described to_python(const Option& option) {
  const std::vector<std::string> words = option.words();
  return {words.empty() ? "str" : "typing.Literal['" + join(words, "', '") + "']",
          nb::cast(option.text())};
}

Described described(const Option& option) {
  Described result;
  visit_member(option, [&](const auto& member) { result = to_python(member); });
  if (option.help_states_default()) result.value = nb::none();
  if (result.value.is_none() && !result.annotation.ends_with("None"))
    result.annotation += " | None";
  return result;
}

}  // namespace

void assign(const OptionTable& table, nb::handle keywords) {
  const nb::dict given = to_dict(keywords);
  for (const Option& option : table) {
    if (!given.contains(option.name.c_str())) continue;
    const nb::object value = given[option.name.c_str()];
    const auto refuse = [&] { fail("{} cannot be {}", option.name, nb::repr(value).c_str()); };
    try {
      visit_member(option, [&](auto& member) {
        if (!value.is_none() || requires { member.has_value(); }) from_python(value, member);
      });
    } catch (const nb::cast_error&) {
      refuse();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
      refuse();
    }
    option.check();
  }
}

PyKeywordTable describe(const OptionTable& table) {
  nb::dict rows;
  for (const Option& option : table) {
    const auto [annotation, value] = described(option);
    rows[option.name.c_str()] = nb::make_tuple(annotation, value, option.help);
  }
  return PyKeywordTable(rows);
}

void expect_known_keywords(const PyKeywords& keywords, const PyKeywords& known) {
  const auto names = nb::cast<std::vector<std::string>>(nb::list(known));
  for (const auto& name : nb::cast<std::vector<std::string>>(nb::list(keywords))) {
    if (!contains(names, name)) fail("there is no setting '{}'{}", name, suggestion(name, names));
  }
}

std::string parameters_text(const OptionTable& table, bool shows_defaults) {
  return join(map_each(table, [&](const Option& option) {
    const auto [annotation, value] = described(option);
    return fmt::format("{}: {} = {}", option.name, annotation,
                       shows_defaults ? nb::repr(value).c_str() : "...");
  }));
}

DataType to_data_type(nb::handle dtype) {
  std::string name;
  try {
    if (!nb::try_cast(dtype, name)) {
      name = nb::cast<std::string>(nb::module_::import_("numpy").attr("dtype")(dtype).attr("name"));
    }
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  const std::optional<DataType> type = parse_data_type(name);
  if (!type) fail("{} is not a data type", nb::repr(dtype).c_str());
  return *type;
}

}  // namespace minitvm::python
