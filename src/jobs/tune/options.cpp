#include "jobs/tune/options.h"

#include "compile/pipeline/options.h"
#include "jobs/search/options.h"
#include "support/base/containers.h"

namespace minitvm {

OptionTable search_options(TuneOptions& o) {
  return {{"budget",
           &o.budget,
           "The seconds for everything, compiling included",
           {.placeholder = "TIME"}},
          {"trials", &o.trials, "The most candidates to measure", {.range = at_least(0)}},
          {"algorithm", &o.algorithm,
           "The search algorithm: " + join(autoschedule::search_algorithm_names())},
          autoschedule::effort_option(o.effort),
          {"seed", &o.seed, "The seed of the search"},
          {"options",
           &o.options,
           "The algorithm's parameters, and repeats",
           {.flag = "--option", .placeholder = "NAME=VALUE"}},
          {"distributed",
           &o.distributed,
           "Divide the work among the ranks that mpirun started",
           {.has_flag = false}}};
}

OptionTable options_of(TuneOptions& o) { return search_options(o) + model_options(o); }

OptionTable autoschedule::options_of(MeasureOptions& o) {
  return kernel_options(o) +
         OptionTable{{"inputs", custom(o.inputs), "Sets of inputs; without any, two are generated"},
                     {"dims", &o.dims, "The named sizes of generated inputs"},
                     {"repeats", &o.repeats, "The number of timed runs of each candidate"},
                     {"cold_constants", &o.cold_constants,
                      "Read constants from main memory on each run, as a large model does"},
                     {"patience", &o.patience,
                      "A candidate is stopped at this many times the best time so far"}};
}

}  // namespace minitvm
