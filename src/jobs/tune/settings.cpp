#include "jobs/tune/settings.h"

#include <cmath>

#include "support/base/error.h"
#include "support/base/option.h"

namespace minitvm::tuning {

Settings settings_of(const TuneOptions& options) {
  if (!std::isfinite(options.budget) || options.budget <= 0) {
    fail("the budget must be more than 0 seconds, not {}", options.budget);
  }
  if (options.trials.value_or(0) < 0) fail("trials must be 0 or more, not {}", *options.trials);

  Settings settings;
  std::map<std::string, std::string> rest = options.options;
  if (const auto entry = rest.extract("repeats")) {
    const std::string& text = entry.mapped();
    if (!Option{"repeats", &settings.repeats, "", {.range = at_least(1)}}.try_set(text)) {
      fail("repeats must be a whole number from 1 up, not '{}'", text);
    }
  }
  if (options.custom_algorithm && !rest.empty()) {
    fail("the option '{}' is for an algorithm that is chosen by name", rest.begin()->first);
  }
  settings.algorithm = options.custom_algorithm
                           ? options.custom_algorithm
                           : autoschedule::make_search_algorithm(options.algorithm, options.effort,
                                                                 options.seed, rest);
  return settings;
}

}  // namespace minitvm::tuning
