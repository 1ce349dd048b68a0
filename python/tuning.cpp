// The bindings of measuring and tuning, for one kernel and for whole models.

#include <minitvm/tune.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "gil.h"
#include "interruptible.h"
#include "jobs/tune/options.h"
#include "options.h"
#include "report/tuning.h"
#include "signals.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace autoschedule;

using Path = std::filesystem::path;
using Algorithm = std::variant<std::string, std::shared_ptr<SearchAlgorithm>>;

std::shared_ptr<SearchAlgorithm> resolved(const Algorithm& algorithm) {
  const auto* name = std::get_if<std::string>(&algorithm);
  return name != nullptr ? make_search_algorithm(*name) : std::get<1>(algorithm);
}

void bind_measurer(nb::module_& module) {
  MeasureOptions defaults;
  const std::string signature =
      fmt::format("def __init__(self, *, {}) -> None", parameters_text(options_of(defaults)));
  nb::class_<MeasureOptions>(module, "MeasureOptions", "How candidates are run.")
      .def(
          "__init__",
          [](MeasureOptions* self, const nb::kwargs& keywords) {
            MeasureOptions options;
            const OptionTable table = options_of(options);
            expect_known_keywords(PyKeywords(keywords), PyKeywords(describe(table)));
            assign(table, keywords);
            new (self) MeasureOptions(std::move(options));
          },
          nb::sig(signature.c_str()));

  using Measurer = PerformanceMeasurer;
  using Configs = std::vector<ScheduleConfig>;
  nb::class_<Measurer>(module, "PerformanceMeasurer",
                       "Checks and times schedules in worker processes.")
      .def(
          "__init__",
          [](Measurer* measurer, const Kernel& kernel,
             const std::optional<MeasureOptions>& options) {
            const nb::gil_scoped_release released;
            new (measurer) Measurer(kernel, options.value_or(MeasureOptions()));
          },
          "kernel"_a, "options"_a = nb::none())
      .def("measure", nb::overload_cast<const ScheduleConfig&>(&Measurer::measure), "config"_a,
           WithoutGil())
      .def("measure", nb::overload_cast<const Configs&>(&Measurer::measure), "configs"_a,
           WithoutGil())
      .def("estimate", &Measurer::estimate, "config"_a)
      .def("default_seconds", &Measurer::default_seconds, WithoutGil());
}

struct Scheduler : AutoScheduler {
  Signals signals;
};

void bind_scheduler(nb::module_& module) {
  const AutoScheduleOptions defaults;
  nb::class_<Scheduler>(module, "AutoScheduler", "Searches for one kernel's best schedule.")
      .def(
          "__init__",
          [](Scheduler* self, const Algorithm& algorithm, int64_t trials, double seconds,
             const std::optional<MeasureOptions>& measure, const std::vector<ScheduleConfig>& seeds,
             bool start_from_default, const std::optional<Path>& database) {
            const Signals signals;
            AutoScheduler scheduler({.measure = measure.value_or(MeasureOptions()),
                                     .limits = {.trials = trials,
                                                .seconds = seconds,
                                                .should_stop = signals.should_stop()},
                                     .seeds = seeds,
                                     .start_from_default = start_from_default,
                                     .database = database.value_or("")});
            scheduler.set_algorithm(resolved(algorithm));
            new (self) Scheduler{std::move(scheduler), signals};
          },
          "algorithm"_a = "auto", nb::kw_only(), "trials"_a = defaults.limits.trials,
          "seconds"_a = defaults.limits.seconds, "measure"_a = nb::none(), "seeds"_a = nb::tuple(),
          "start_from_default"_a = defaults.start_from_default, "database"_a = nb::none())
      .def(
          "set_algorithm",
          [](Scheduler& self, const Algorithm& algorithm) {
            self.set_algorithm(resolved(algorithm));
          },
          "algorithm"_a)
      .def("analyze_and_create_search_space", &Scheduler::analyze_and_create_search_space,
           "kernel"_a)
      .def(
          "auto_schedule",
          [](Scheduler& self, const Kernel& kernel, const std::optional<SearchSpace>& space) {
            return self.signals.run([&] {
              return space ? self.auto_schedule(kernel, *space) : self.auto_schedule(kernel);
            });
          },
          "kernel"_a, "space"_a = nb::none())
      .def("get_stats", &Scheduler::get_stats, nb::rv_policy::copy)
      .def("suggest_schedules", &Scheduler::suggest_schedules, "kernel"_a, "count"_a = 5,
           WithoutGil());
}

void bind_tuning_results(nb::module_& module) {
  nb::class_<TuneProgress>(module, "TuneProgress", "How far tuning has come.")
      .def_ro("activity", &TuneProgress::activity)
      .def_ro("seconds", &TuneProgress::seconds)
      .def_ro("done", &TuneProgress::done)
      .def_ro("trials", &TuneProgress::trials)
      .def_ro("speedup", &TuneProgress::speedup);

  nb::class_<TunedKernel>(module, "TunedKernel",
                          "One kernel, before and after. Times are of one call.")
      .def_ro("name", &TunedKernel::name)
      .def_ro("sources", &TunedKernel::sources)
      .def_ro("calls", &TunedKernel::calls)
      .def_ro("flops", &TunedKernel::flops)
      .def_ro("seconds_before", &TunedKernel::seconds_before)
      .def_ro("seconds_after", &TunedKernel::seconds_after)
      .def_ro("schedule_before", &TunedKernel::schedule_before, nb::rv_policy::copy)
      .def_ro("schedule_after", &TunedKernel::schedule_after, nb::rv_policy::copy)
      .def_ro("default_seconds", &TunedKernel::default_seconds)
      .def_ro("search", &TunedKernel::search);

  nb::class_<TuneResult>(module, "TuneResult", "What tuning did, and what it gained.")
      .def_ro("target", &TuneResult::target)
      .def_ro("threads", &TuneResult::threads)
      .def_prop_ro("input_shapes", input_shapes<TuneResult>)
      .def_ro("seconds_before", &TuneResult::seconds_before)
      .def_ro("seconds_after", &TuneResult::seconds_after)
      .def_prop_ro("speedup", &TuneResult::speedup)
      .def_ro("improved", &TuneResult::improved)
      .def_ro("trials", &TuneResult::trials)
      .def_ro("valid_trials", &TuneResult::valid_trials)
      .def_ro("seconds", &TuneResult::seconds)
      .def_ro("kernels", &TuneResult::kernels)
      .def("html", &TuneResult::html, "Returns a self-contained page, with convergence curves.")
      .def("__repr__", nb::overload_cast<const TuneResult&>(&report::summary));
}

TuneResult tune_model(const Graph& graph, TuneOptions options,
                      const std::shared_ptr<SearchAlgorithm>& algorithm,
                      const std::function<void(TuneProgress)>& on_progress,
                      const std::function<void(const std::string&)>& log) {
  const Signals signals;
  options.custom_algorithm = algorithm;
  options.on_progress = on_progress;
  options.log = log;
  options.should_stop = signals.should_stop();
  report::ProgressBar bar = delayed_bar();
  if (!on_progress && !log) {
    options.on_progress = [&](const TuneProgress& progress) {
      bar.update(progress.done, report::status_text(progress));
    };
  }
  return signals.run([&] { return tune(graph, options); });
}

}  // namespace

void bind_tuning(nb::module_& module) {
  nb::module_ schedules = module.def_submodule("autoschedule");
  bind_search(schedules);
  bind_schedules(schedules);
  bind_measurer(schedules);
  bind_scheduler(schedules);

  bind_tuning_results(module);
  module.def("kernels_of", &kernels_of, WithoutGil());
  bind_options<TuneOptions>(module, "TuneOptions");
  module.def("tune", tune_model, "graph"_a, "options"_a, "algorithm"_a.none(),
             "on_progress"_a.none(), "log"_a.none());
  module.def("export_records", &export_records, WithoutGil());
  module.def("import_records", &import_records, WithoutGil());
}

}  // namespace minitvm::python
