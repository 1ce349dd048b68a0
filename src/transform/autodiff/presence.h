#pragma once

// Which derivatives are sure to be present when the program runs.
//
// In straight-line code, a value that nothing uses gets no cotangent, and its operation no work. A
// branch, a loop, a call and a record must hand on a tensor either way, so they write zeros for a
// derivative that is absent. Such a zero times an infinite slope would be NaN. The rules guard
// against that wherever these analyses cannot rule it out, and so cost nothing elsewhere.

#include <vector>

#include "transform/autodiff/activity.h"

namespace minitvm::autodiff {

class Presence {
 public:
  /// The analysis for reverse mode. `seeded` are the values that are sure to be given a cotangent.
  static Presence of_cotangents(const ir::Function& function, const ir::Values& seeded,
                                const Activity& active, const SharedRules& rules);
  /// The analysis for forward mode. `seeded` are the values that are sure to be given a tangent.
  static Presence of_tangents(const ir::Function& function, const ir::Values& seeded,
                              const Activity& active);

  bool operator()(ir::Value value) const { return present_[ir::id(value)]; }
  std::vector<bool> of(const ir::Values& values) const {
    return map_each(values, std::cref(*this));
  }
  bool any(const ir::Values& values) const { return contains(of(values), true); }

 private:
  class Analysis;

  explicit Presence(size_t values) : present_(values) {}

  std::vector<bool> present_;
};

}  // namespace minitvm::autodiff
