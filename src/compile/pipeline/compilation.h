#pragma once

#include <optional>
#include <set>

#include "backend/lower/lower.h"
#include "compile/library/executable.h"
#include "compile/records/records.h"

namespace minitvm {

/// A model with its sizes and weights bound. It can be built under several sets of schedules, and
/// is optimized at most once.
class Compilation {
 public:
  /// `kept` names the weights that callers pass. Donations count the inputs that are then left.
  Compilation(const Graph& graph, CompileOptions options, const std::set<std::string>& kept = {},
              lower::Donations donations = {});

  const Graph& bound() const { return bound_; }
  const ir::Module& optimized();
  /// What the options and the tuning records ask for.
  lower::ChosenSchedules chosen() const;
  lower::Lowered lower(const lower::ChosenSchedules& chosen);
  /// From the cache, if it is there.
  std::shared_ptr<ExecutableState> build(const lower::ChosenSchedules& chosen);

 private:
  CompileOptions options_;
  Graph bound_;
  lower::Donations donations_;
  std::optional<ir::Module> optimized_;
};

/// The count itself, or for 0, that of the cores which the process may use.
int threads_used(int threads);
Setting setting_of(const Target& target, int threads);

}  // namespace minitvm
