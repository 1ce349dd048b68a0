#include "backend/schedule/domain.h"

#include <algorithm>
#include <map>

namespace minitvm::schedule {

using namespace kernel;

Domain infer_domain(const StagePlan& plan, const Dims& axis_extents) {
  std::map<Name, Dim> extents;
  for (size_t i = 0; i < axis_extents.size(); ++i)
    extents[plan.stage.axes[i].name()] = axis_extents[i];
  std::vector<Dims> before;  // the extents that each relation replaced
  for (const auto& [change, kind] : plan.relations) {
    if (const auto* split = std::get_if<LoopRelation::Split>(&change)) {
      const Dim whole = extents.at(split->loop);
      const int64_t factor = std::clamp<int64_t>(whole.range().high, 1, split->factor);
      extents[outer(split->loop)] = ceildiv(whole, factor);
      extents[inner(split->loop)] = factor;
      before.push_back({whole, factor});
    } else {
      const auto& fuse = std::get<LoopRelation::Fuse>(change);
      before.push_back({extents.at(fuse.outer), extents.at(fuse.inner)});
      extents[fuse.outer] = product(before.back());
    }
  }

  Domain domain;
  std::map<Name, Dim> values;
  for (const Loop& loop : plan.loops) {
    const Symbol variable = Symbol::index(plan.stage.name() + "." + loop.name, extents[loop.name]);
    domain.leaves.push_back({loop, variable});
    values[loop.name] = variable.extent() == 1 ? 0 : Dim(variable);
  }
  for (size_t i = plan.relations.size(); i-- > 0;) {
    if (const auto* split = std::get_if<LoopRelation::Split>(&plan.relations[i].change)) {
      const Dim whole =
          values.at(outer(split->loop)) * before[i][1] + values.at(inner(split->loop));
      values[split->loop] = whole;
      const bool divides = mod(before[i][0], before[i][1]) == 0;
      if (!divides) append(domain.guards, open_parts(at_most(whole, before[i][0] - 1)));
    } else {
      const auto& fuse = std::get<LoopRelation::Fuse>(plan.relations[i].change);
      const Dims coordinates = unflatten(values.at(fuse.outer), before[i]);
      values[fuse.outer] = coordinates[0];
      values[fuse.inner] = coordinates[1];
    }
  }
  domain.offsets = map_each(plan.stage.axes, [&](const Axis& a) { return values.at(a.name()); });
  return domain;
}

}  // namespace minitvm::schedule
