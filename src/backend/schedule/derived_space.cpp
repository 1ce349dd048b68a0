#include <algorithm>
#include <deque>

#include "backend/schedule/decisions.h"
#include "backend/schedule/defaults.h"
#include "support/base/handle.h"

namespace minitvm::schedule {
namespace {

using autoschedule::Choice;
using autoschedule::Point;
using autoschedule::SearchSpace;

/// Some decisions arise only after another has gone a certain way, so each way is followed once.
std::vector<Decision> all_decisions(const kernel::Kernel& kernel, const Machine& machine,
                                    bool with_winograd) {
  std::vector<Decision> all;
  for (std::deque<SearchSpace::Values> paths(1); !paths.empty(); paths.pop_front()) {
    const Outcome outcome = follow_rules(kernel, machine, with_winograd, paths.front());
    for (const Decision& decision : outcome.decisions) {
      if (std::ranges::count(all, decision.name, &Decision::name) != 0) continue;
      all.push_back(decision);
      for (const int64_t option : decision.options) {
        if (decision.kind == Choice::Kind::Ordered || option == decision.usual) continue;
        paths.emplace_back(paths.front())[decision.name] = option;
      }
    }
  }
  return all;
}

}  // namespace

SearchSpace derive_space(const kernel::Kernel& kernel, const Machine& machine, bool with_winograd) {
  const std::vector<Decision> decisions = all_decisions(kernel, machine, with_winograd);
  std::vector<Choice> choices;
  Point usual;
  for (const Decision& decision : decisions) {
    choices.push_back({decision.name, decision.kind, std::ssize(decision.options)});
    usual.push_back(static_cast<int64_t>(index_of(decision.options, decision.usual)));
  }
  const auto rule = [=](const Point& point) {
    SearchSpace::Values given;
    for (size_t i = 0; i < decisions.size(); ++i) {
      given[decisions[i].name] = decisions[i].options[point[i]];
    }
    return config_of(follow_rules(kernel, machine, with_winograd, given).steps);
  };
  return handle_to<SearchSpace>(choices, map_each(decisions, std::mem_fn(&Decision::options)),
                                usual, rule);
}

}  // namespace minitvm::schedule
