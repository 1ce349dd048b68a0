// The bindings of the search algorithms, and the support for writing one in Python.

#include <minitvm/search_algorithms.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "annotations.h"
#include "bindings.h"
#include "gil.h"
#include "jobs/search/options.h"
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

using Cost = std::function<double(const Point&)>;
using PyCost = nb::typed<nb::callable, double(nb::typed<nb::list, int>)>;
using Status =
    Annotated<const_name("typing.Literal['valid', 'refused', 'compile failed', 'crashed', 'timed "
                         "out', 'wrong result']")>;

/// Python gets this in place of the session, since it may keep it after the search has ended.
struct SessionHandle {
  SearchSession* session;

  SearchSession& get() const {
    if (session == nullptr) fail("the search has ended");
    return *session;
  }
};

/// Turns a method of the session into a method of its handle. Results are copied.
template <class... Arguments, class Method>
auto forwarded(Method method) {
  return [method](const SessionHandle& handle, const Arguments&... arguments) {
    return (handle.get().*method)(arguments...);
  };
}

class PythonAlgorithm : public SearchAlgorithm {
 public:
  using SearchAlgorithm::SearchAlgorithm;

 private:
  void run(SearchSession& session) override {
    const nb::gil_scoped_acquire acquired;
    const nb::object self = nb::find(static_cast<SearchAlgorithm*>(this));
    if (!nb::hasattr(self, "run")) fail("a search algorithm must define run(self, session)");
    const nb::object handle = nb::cast(SessionHandle{&session});
    const std::shared_ptr<SessionHandle> ends(nb::inst_ptr<SessionHandle>(handle),
                                              [](SessionHandle* held) { held->session = nullptr; });
    self.attr("run")(handle);
  }
};

class CostFunction : public SearchProblem {
 public:
  CostFunction(std::vector<Choice> choices, Cost cost)
      : choices_(std::move(choices)), cost_(std::move(cost)) {}

  std::vector<Choice> choices() const override { return choices_; }
  std::vector<Measurement> measure(const std::vector<Point>& points) override {
    return map_each(points, [&](const Point& point) -> Measurement {
      const double cost = cost_(point);
      if (std::isfinite(cost)) return {.seconds = cost};
      return {.status = Measurement::Status::Refused, .cause = "its cost is not finite"};
    });
  }

 private:
  std::vector<Choice> choices_;
  Cost cost_;
};

void bind_results(nb::module_& module) {
  nb::class_<Choice> choice(module, "Choice", "One slot of a point, from 0 to count - 1.");
  nb::enum_<Choice::Kind>(choice, "Kind")
      .value("ORDERED", Choice::Kind::Ordered)
      .value("FLAG", Choice::Kind::Flag)
      .value("ENUMERATION", Choice::Kind::Enumeration);
  choice.def(nb::init<std::string, Choice::Kind, int64_t>(), "name"_a, "kind"_a, "count"_a)
      .def_ro("name", &Choice::name)
      .def_ro("kind", &Choice::kind)
      .def_ro("count", &Choice::count)
      .def("__repr__",
           [](const Choice& one) { return fmt::format("<{}: {}>", one.name, one.count); });

  nb::class_<Measurement>(module, "Measurement", "One candidate's time, or why it has none.")
      .def_prop_ro(
          "status",
          [](const Measurement& found) { return Status(nb::cast(to_string(found.status))); })
      .def_prop_ro("is_valid", &Measurement::is_valid)
      .def_ro("seconds", &Measurement::seconds)
      .def_ro("cause", &Measurement::cause)
      .def_ro("compile_seconds", &Measurement::compile_seconds)
      .def("__repr__", nb::overload_cast<const Measurement&>(&report::summary));

  nb::class_<Trial>(module, "Trial", "A point and its measurement, `at` seconds into the search.")
      .def_ro("point", &Trial::point)
      .def_ro("measurement", &Trial::measurement)
      .def_ro("at", &Trial::at)
      .def("__repr__", [](const Trial& trial) {
        return fmt::format("<{}: {}>", to_string(trial.point), report::summary(trial.measurement));
      });

  nb::class_<SearchStats>(module, "SearchStats", "What one search did.")
      .def_ro("algorithm", &SearchStats::algorithm)
      .def_ro("trials", &SearchStats::trials)
      .def_ro("valid_trials", &SearchStats::valid_trials)
      .def_ro("best", &SearchStats::best)
      .def_ro("history", &SearchStats::history)
      .def_ro("seconds", &SearchStats::seconds)
      .def("__repr__", nb::overload_cast<const SearchStats&>(&report::summary));
}

void bind_session(nb::module_& module) {
  using Session = SearchSession;
  using Points = std::vector<Point>;
  nb::class_<SessionHandle>(module, "SearchSession", "An algorithm's view of one search.")
      .def_prop_ro("choices", forwarded(&Session::choices))
      .def_prop_ro("batch_size", forwarded(&Session::batch_size))
      .def_prop_ro("default_point", forwarded(&Session::default_point))
      .def_prop_ro("seeds", forwarded(&Session::seeds))
      .def_prop_ro("stored", forwarded(&Session::stored))
      .def_prop_ro("known", forwarded(&Session::known))
      .def_prop_ro("best", forwarded(&Session::best))
      .def_prop_ro("trials", forwarded(&Session::trials))
      .def_prop_ro("trials_left", forwarded(&Session::trials_left))
      .def("is_done", forwarded(&Session::is_done))
      .def("estimate", forwarded<Point>(&Session::estimate), "point"_a)
      .def("measure", forwarded<Point>(&Session::measure), "point"_a, WithoutGil())
      .def("measure_batch", forwarded<Points>(&Session::measure_batch), "points"_a, WithoutGil())
      .def("retime", forwarded<Points>(&Session::retime), "points"_a, WithoutGil())
      .def("find", forwarded<Point>(&Session::find), "point"_a)
      .def("choose", forwarded<Point>(&Session::choose), "point"_a)
      .def("log", forwarded<std::string>(&Session::log), "line"_a)
      .def("random_point", [](const SessionHandle& handle) {
        return handle.get().random().point(handle.get().choices());
      });
}

/// The constructor takes the algorithm's options as keywords. Its signature shows no defaults for
/// them, since they depend on the effort.
template <class Algorithm, class Options>
void bind_algorithm(nb::module_& module, const char* type, const char* name) {
  Options defaults;
  const std::string declaration = fmt::format("@typing.final\nclass {}(SearchAlgorithm)", type);
  const std::string constructor = fmt::format(
      "def __init__(self, *, effort: typing.Literal['quick', 'full'] = 'full', seed: int = 42, "
      "{}) -> None",
      parameters_text(without(options_of(defaults), {"seed"}), false));
  nb::class_<Algorithm, SearchAlgorithm>(module, type, nb::is_final(), nb::sig(declaration.c_str()))
      .def(
          "__init__",
          [name](Algorithm* self, const std::string& effort, uint64_t seed,
                 const nb::kwargs& options) {
            const auto made =
                make_search_algorithm(name, parse_effort(effort), seed, option_texts(options));
            const auto* algorithm = dynamic_cast<const Algorithm*>(made.get());
            if (algorithm == nullptr)
              fail("an algorithm's effort is quick or full, not '{}'", effort);
            new (self) Algorithm(*algorithm);
          },
          nb::kw_only(), "effort"_a = "full", "seed"_a = 42, "options"_a,
          nb::sig(constructor.c_str()));
}

void bind_algorithms(nb::module_& module) {
  const SearchLimits defaults;
  nb::class_<SearchAlgorithm, PythonAlgorithm>(
      module, "SearchAlgorithm", "To plug in an algorithm of your own, define run(self, session).")
      .def(nb::init<std::string, uint64_t>(), "name"_a = "custom", "seed"_a = 42)
      .def_prop_ro("name", &SearchAlgorithm::name)
      .def("get_stats", &SearchAlgorithm::get_stats, nb::rv_policy::copy)
      .def(
          "search",
          [](SearchAlgorithm& algorithm, std::vector<Choice> choices, const PyCost& cost,
             int64_t trials, double seconds) {
            CostFunction problem(std::move(choices), nb::cast<Cost>(cost));
            const Signals signals;
            return signals.run([&] {
              return algorithm.search(
                  problem,
                  {.trials = trials, .seconds = seconds, .should_stop = signals.should_stop()});
            });
          },
          "choices"_a, "cost"_a, nb::kw_only(), "trials"_a = defaults.trials,
          "seconds"_a = defaults.seconds,
          "Looks for the point of least cost. A cost is above 0, and infinite if it is illegal.");

  bind_algorithm<RandomSearch, RandomSearchOptions>(module, "RandomSearch", "random");
  bind_algorithm<GridSearch, GridSearchOptions>(module, "GridSearch", "grid");
  bind_algorithm<SimulatedAnnealing, AnnealingOptions>(module, "SimulatedAnnealing", "annealing");
  bind_algorithm<GeneticAlgorithm, GeneticOptions>(module, "GeneticAlgorithm", "genetic");
  bind_algorithm<BayesianOptimization, BayesianOptions>(module, "BayesianOptimization", "bayesian");
  bind_algorithm<DifferentialEvolutionSearch, DifferentialEvolutionOptions>(
      module, "DifferentialEvolutionSearch", "differential-evolution");
  bind_algorithm<CostModelSearch, CostModelOptions>(module, "CostModelSearch", "auto");
}

}  // namespace

std::map<std::string, std::string> option_texts(const nb::dict& options) {
  std::map<std::string, std::string> texts;
  for (const auto [name, value] : options) {
    const bool is_flag = nb::isinstance<nb::bool_>(value);
    texts[nb::str(name).c_str()] =
        is_flag ? fmt::format("{}", nb::cast<bool>(value)) : nb::str(value).c_str();
  }
  return texts;
}

void bind_search(nb::module_& module) {
  bind_results(module);
  bind_session(module);
  bind_algorithms(module);
}

}  // namespace minitvm::python
