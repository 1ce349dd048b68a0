#include <algorithm>
#include <deque>

#include "schedule/decisions.h"
#include "schedule/defaults.h"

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
  SearchSpace space;
  for (const Decision& decision : decisions) {
    space.add_choice(decision.name, decision.kind, decision.options);
  }
  space.set_default_point(map_each(decisions, [](const Decision& decision) {
    return static_cast<int64_t>(index_of(decision.options, decision.usual));
  }));
  space.add_rule([=](const Point& point) {
    SearchSpace::Values given;
    for (size_t i = 0; i < decisions.size(); ++i) {
      given[decisions[i].name] = decisions[i].options[point[i]];
    }
    return config_of(follow_rules(kernel, machine, with_winograd, given).steps);
  });
  return space;
}

}  // namespace minitvm::schedule
