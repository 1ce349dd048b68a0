// The bindings of kernels, their schedules and spaces of schedules.

#include <minitvm/autoschedule.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace autoschedule;

using Name = const std::string&;
using LoopNames = const std::vector<std::string>&;
using Threads = std::optional<int>;

/// Python compares any two objects, so the stubs must not narrow the argument.
constexpr const char* kEquality = "def __eq__(self, arg: object, /) -> bool";

using Self = Annotated<const_name("typing.Self")>;

/// Wraps a method that returns its object, so that Python gets back the very object that it called.
template <class T, class... Arguments>
auto chained(T& (T::*method)(Arguments...)) {
  return [method](T& self, Arguments... arguments) {
    return Self(nb::find((self.*method)(std::forward<Arguments>(arguments)...)));
  };
}

/// Binds each transform twice: `ScheduleParam.NAME(...)` makes it, and
/// `ScheduleConfig.NAME(loop, ...)` adds it to a schedule.
class TransformBinder {
 public:
  TransformBinder(nb::class_<ScheduleParam>& params, nb::class_<ScheduleConfig>& configs)
      : params_(params), configs_(configs) {}

  template <class... Arguments, class... Labels>
  void add(const char* name, const char* subject, ScheduleParam (*make)(Arguments...),
           const Labels&... labels) {
    params_.def_static(name, make, labels...);
    const auto add_one = [make](ScheduleConfig& config, Name loop, Arguments... arguments) {
      return Self(nb::find(config.add_transform(loop, make(arguments...))));
    };
    configs_.def(name, add_one, nb::arg(subject), labels...);
  }

 private:
  nb::class_<ScheduleParam>& params_;
  nb::class_<ScheduleConfig>& configs_;
};

void bind_transforms(nb::class_<ScheduleParam>& params, nb::class_<ScheduleConfig>& configs) {
  TransformBinder binder(params, configs);
  binder.add("split", "loop", ScheduleParam::split, "factor"_a);
  binder.add("fuse", "loop", ScheduleParam::fuse, "inner"_a);
  binder.add("parallel", "loop", ScheduleParam::parallel);
  binder.add("vectorize", "loop", ScheduleParam::vectorize, "width"_a = 0);
  binder.add("unroll", "loop", ScheduleParam::unroll, "factor"_a = 0);
  binder.add("bind", "loop", ScheduleParam::bind, "index"_a);
  binder.add("cache_read", "stage", ScheduleParam::cache_read, "buffer"_a);
  binder.add("cache_write", "stage", ScheduleParam::cache_write);
  binder.add("compute_at", "stage", ScheduleParam::compute_at, "loop"_a);
  binder.add("store_at", "stage", ScheduleParam::store_at, "loop"_a);
  binder.add("compute_inline", "stage", ScheduleParam::compute_inline);
  binder.add("compute_root", "stage", ScheduleParam::compute_root);
  binder.add("rfactor", "loop", ScheduleParam::rfactor, "width"_a = 0);
  binder.add("pack", "loop", ScheduleParam::pack, "load"_a, "width"_a);
  binder.add("prefetch", "loop", ScheduleParam::prefetch, "buffer"_a);
  binder.add("winograd", "stage", ScheduleParam::winograd, "tile"_a);
  binder.add("blockwise", "loop", ScheduleParam::blockwise, "length"_a);
  binder.add("tensorize", "loop", ScheduleParam::tensorize, "instruction"_a);

  // ScheduleConfig's reorder and tile take all their loops in one list.
  const auto first = [](LoopNames loops) {
    if (loops.empty()) fail("the list of loops is empty");
    return loops[0];
  };
  params.def_static("reorder", ScheduleParam::reorder, "others"_a)
      .def_static("tile", ScheduleParam::tile, "others"_a, "sizes"_a);
  configs
      .def(
          "reorder",
          [=](ScheduleConfig& config, LoopNames loops) {
            const std::string loop = first(loops);
            return Self(
                nb::find(config.add_transform(loop, ScheduleParam::reorder(part(loops, 1)))));
          },
          "loops"_a)
      .def(
          "tile",
          [=](ScheduleConfig& config, LoopNames loops, const Ints& sizes) {
            const std::string loop = first(loops);
            return Self(
                nb::find(config.add_transform(loop, ScheduleParam::tile(part(loops, 1), sizes))));
          },
          "loops"_a, "sizes"_a);
}

void bind_configs(nb::module_& module) {
  nb::enum_<ScheduleTransform> transforms(module, "ScheduleTransform");
  for (int i = 0; i <= static_cast<int>(ScheduleTransform::Blockwise); ++i) {
    const auto transform = static_cast<ScheduleTransform>(i);
    transforms.value(nb::str(nb::cast(to_string(transform)).attr("upper")()).c_str(), transform);
  }

  nb::class_<ScheduleQuality>(module, "ScheduleQuality", "Estimates, each from 0 to 1.")
      .def_ro("estimated_speed", &ScheduleQuality::estimated_speed)
      .def_ro("memory_efficiency", &ScheduleQuality::memory_efficiency)
      .def_ro("parallelism", &ScheduleQuality::parallelism)
      .def_ro("overall", &ScheduleQuality::overall)
      .def("__repr__", [](const ScheduleQuality& quality) {
        return fmt::format("<speed {:.2f}, memory {:.2f}, parallelism {:.2f}, overall {:.2f}>",
                           quality.estimated_speed, quality.memory_efficiency, quality.parallelism,
                           quality.overall);
      });

  nb::class_<ScheduleParam> params(module, "ScheduleParam", "What to do to a loop or a stage.");
  params
      .def(nb::init<ScheduleTransform, Ints, std::vector<std::string>>(), "transform"_a,
           "factors"_a = nb::tuple(), "names"_a = nb::tuple())
      .def_ro("transform", &ScheduleParam::transform)
      .def_ro("factors", &ScheduleParam::factors)
      .def_ro("names", &ScheduleParam::names)
      .def("__eq__", &ScheduleParam::operator==, nb::is_operator(), nb::sig(kEquality))
      .def("__repr__", [](const ScheduleParam& param) {
        return fmt::format("<{} {} [{}]>", to_string(param.transform), to_string(param.factors),
                           join(param.names));
      });

  nb::class_<ScheduleConfig> configs(
      module, "ScheduleConfig",
      "How a kernel runs. Each method that is named after a transform adds one, and returns self.");
  configs.def(nb::init<>())
      .def("add_transform", chained(&ScheduleConfig::add_transform), "loop"_a, "param"_a)
      .def("add_compute_at", chained(&ScheduleConfig::add_compute_at), "stage"_a, "loop"_a)
      .def("append", chained(&ScheduleConfig::append), "more"_a)
      .def("copy", [](const ScheduleConfig& config) { return config; })
      .def_prop_ro("transforms",
                   [](const ScheduleConfig& config) {
                     return map_each(config.transforms(), [](const ScheduleConfig::Entry& entry) {
                       return std::pair(entry.loop, entry.param);
                     });
                   })
      .def("text", &ScheduleConfig::text)
      .def("to_json", &ScheduleConfig::to_json)
      .def_static("from_json", &ScheduleConfig::from_json, "json"_a)
      .def(
          "evaluate_quality",
          [](const ScheduleConfig& config, const Kernel& kernel, Name target, Threads threads) {
            return config.evaluate_quality(kernel, target, threads.value_or(0));
          },
          "kernel"_a, "target"_a = "native", "threads"_a = nb::none())
      .def("__eq__", &ScheduleConfig::operator==, nb::is_operator(), nb::sig(kEquality))
      .def("__repr__", &ScheduleConfig::text);
  bind_transforms(params, configs);
}

void bind_kernel(nb::module_& module) {
  using Schedule = const std::optional<ScheduleConfig>&;
  nb::class_<Kernel>(module, "Kernel", nb::dynamic_attr(),
                     "What to compute, with nothing about how.")
      .def(
          "__init__",
          [](Kernel* kernel, Name definition, const PyNamedArrays& constants) {
            new (kernel) Kernel(definition,
                                constants.is_none() ? NamedTensors() : to_named_tensors(constants));
          },
          "definition"_a, "constants"_a = nb::none())
      .def_prop_ro("name", &Kernel::name)
      .def_prop_ro("key", &Kernel::key)
      .def_prop_ro("sources", &Kernel::sources)
      .def_prop_ro("loops", &Kernel::loops)
      .def("text", &Kernel::text)
      .def(
          "compile",
          [](const Kernel& kernel, Schedule schedule, Name target, Threads threads) {
            const ScheduleApplier applier(target, threads.value_or(0));
            return applier.apply_schedule(kernel,
                                          schedule ? *schedule : applier.default_schedule(kernel));
          },
          "schedule"_a = nb::none(), nb::kw_only(), "target"_a = "native", "threads"_a = nb::none(),
          WithoutGil(), "Compiles the kernel under this schedule, or its default one.")
      .def(
          "loop_nests",
          [](const Kernel& kernel, Schedule schedule) {
            const ScheduleApplier applier;
            return applier.loop_nests(kernel,
                                      schedule ? *schedule : applier.default_schedule(kernel));
          },
          "schedule"_a = nb::none(), "Returns the loops under this schedule, or the default one.")
      .def(
          "__call__",
          [](nb::handle_t<Kernel> self, const nb::args& arrays) {
            if (!nb::hasattr(self, "_compiled")) self.attr("_compiled") = self.attr("compile")();
            return self.attr("_compiled")(*arrays);
          },
          nb::sig("def __call__(self, *args: minitvm._common.types.Array) -> "
                  "list[numpy.typing.NDArray[typing.Any]]"),
          "Runs the kernel under its default schedule, and returns the list of its outputs.")
      .def("__repr__", &Kernel::text);
}

void bind_applier(nb::module_& module) {
  nb::class_<Validation>(module, "Validation", "A result that is true if a schedule is legal.")
      .def_ro("reason", &Validation::reason)
      .def("__bool__", &Validation::operator bool)
      .def("__repr__",
           [](const Validation& found) { return found ? "legal" : "illegal: " + found.reason; });

  nb::class_<ScheduleApplier>(module, "ScheduleApplier", "Checks and compiles schedules.")
      .def(
          "__init__",
          [](ScheduleApplier* applier, Name target, Threads threads) {
            new (applier) ScheduleApplier(target, threads.value_or(0));
          },
          "target"_a = "native", "threads"_a = nb::none())
      .def("apply_schedule", &ScheduleApplier::apply_schedule, "kernel"_a, "config"_a, WithoutGil())
      .def("validate_schedule", &ScheduleApplier::validate_schedule, "kernel"_a, "config"_a)
      .def("loop_nests", &ScheduleApplier::loop_nests, "kernel"_a, "config"_a)
      .def("default_schedule", &ScheduleApplier::default_schedule, "kernel"_a);
}

void bind_space(nb::module_& module) {
  nb::class_<SearchSpace>(module, "SearchSpace", "A set of schedules, one for each point.")
      .def(nb::init<>())
      .def("add_transform", chained(&SearchSpace::add_transform), "loop"_a, "param"_a)
      .def("add_split", chained(&SearchSpace::add_split), "loop"_a, "factors"_a)
      .def("add_tile", chained(&SearchSpace::add_tile), "loops"_a, "sizes"_a)
      .def("add_flag", chained(&SearchSpace::add_flag), "loop"_a, "param"_a)
      .def("add_enumeration", chained(&SearchSpace::add_enumeration), "name"_a, "options"_a)
      .def("add_order", chained(&SearchSpace::add_order), "loops"_a)
      .def_prop_ro("choices", &SearchSpace::choices, nb::rv_policy::copy)
      .def_prop_ro("default_point", &SearchSpace::default_point)
      .def("size", [](const SearchSpace& space) { return nb::int_(nb::float_(space.size())); })
      .def("sample", &SearchSpace::sample, "count"_a, "seed"_a = 42)
      .def("enumerate", &SearchSpace::enumerate, "limit"_a = 100000)
      .def("neighbours", &SearchSpace::neighbours, "point"_a)
      .def("config", &SearchSpace::config, "point"_a)
      .def("values", &SearchSpace::values, "point"_a)
      .def("nearest", &SearchSpace::nearest, "values"_a);
}

}  // namespace

void bind_schedules(nb::module_& module) {
  bind_configs(module);
  bind_kernel(module);
  bind_applier(module);
  bind_space(module);
}

}  // namespace minitvm::python
