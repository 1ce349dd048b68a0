#pragma once

#include <optional>
#include <set>

#include "backend/lower/lower.h"
#include "compile/library/compiled_model.h"
#include "compile/records/records.h"

namespace minitvm {

/// A model with its sizes and weights bound. It can be lowered under several sets of schedules, and
/// is optimized at most once.
class Compilation {
 public:
  /// `kept` names the weights that stay inputs, and all others become constants. A donation gives
  /// its input's position among the inputs that are then left.
  Compilation(const Graph& graph, CompileOptions options, const std::set<std::string>& kept = {},
              lower::Donations donations = {});
  /// Compiles a model that keeps state, if `state` asks for any.
  static Compilation with_state(const Graph& graph, const CompileOptions& options,
                                const StateOptions& state);

  const Graph& bound() const { return bound_; }
  const ir::Module& optimized();
  /// The schedules that the options and the tuning records ask for.
  lower::ChosenSchedules chosen() const;
  lower::Lowered lower(const lower::ChosenSchedules& chosen);
  /// Loads the library from the cache, and compiles it first if it is not there.
  std::shared_ptr<CompiledModel> build() { return build(chosen()); }
  std::shared_ptr<CompiledModel> build(const lower::ChosenSchedules& chosen);

 private:
  lower::Lowered lower(const ir::Module& module, const Machine& machine,
                       const lower::ChosenSchedules& chosen, lower::SharedConstants* shared) const;
  codegen::ObjectCode build_portable(const lower::ChosenSchedules& chosen) const;

  CompileOptions options_;
  Graph bound_;
  lower::Donations donations_;
  std::vector<mt_resized_input> resized_;
  std::optional<mt_decoder> decoder_;
  std::optional<ir::Module> optimized_;
};

inline bool keeps_state(const StateOptions& options) {
  return !options.state.empty() || options.language_model || options.max_length;
}

/// The winners in the tuning records that a compile with these options would use.
autoschedule::Schedules recorded_schedules(const CompileOptions& options);

/// Returns `threads`, or if that is 0, the number of cores that the process may use.
int threads_used(int threads);
Platform platform_of(const Target& target, int threads);

}  // namespace minitvm
