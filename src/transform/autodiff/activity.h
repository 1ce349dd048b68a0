#pragma once

#include <string>
#include <vector>

#include "transform/autodiff/functions.h"

namespace minitvm::autodiff {

/// How a node is differentiated.
enum class Treatment : uint8_t {
  Blocked,    // nothing flows through it
  Primitive,  // by its own rule
  Body,       // a composite, through its region
  Barrier,
  Stable,      // a composite with a rule that is steadier or cheaper than its body's
  Registered,  // by a user's Rule
  CustomVjp,
  Checkpoint,
  Control,
};

/// The user's rule for the operation, or null if there is none.
const Rule* registered_rule(const ir::Op& op, const SharedRules& rules);
Treatment treatment_of(const ir::Node& node, const SharedRules& rules);

/// Whether the type holds a float or a pack.
bool is_differentiable(const ir::Type& type);

/// Activity analysis. A value is active if it depends on a source and a target depends on it. Only
/// active values get derivatives.
class Activity {
 public:
  Activity(const ir::Function& function, const ir::Values& sources, const ir::Values& targets,
           const SharedRules& rules);

  bool operator()(ir::Value value) const { return active_[ir::id(value)]; }
  std::vector<bool> of(const ir::Values& values) const;
  bool any(const ir::Values& values) const { return contains(of(values), true); }

 private:
  std::vector<bool> active_;
};

/// The operations between the sources and the targets that have no derivative.
std::vector<std::string> find_missing(const ir::Function& function, const ir::Values& sources,
                                      const ir::Values& targets, const SharedRules& rules);
/// Throws Error with the result of `find_missing`, unless that is empty.
void expect_none_missing(const ir::Function& function, const ir::Values& sources,
                         const ir::Values& targets, const SharedRules& rules);

/// The values whose flag is set.
ir::Values chosen(const ir::Values& values, const std::vector<bool>& flags);

}  // namespace minitvm::autodiff
