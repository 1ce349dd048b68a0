#pragma once

#include <fmt/core.h>

#include <list>
#include <optional>
#include <stdexcept>
#include <variant>
#include <vector>

#include "backend/schedule/steps.h"

namespace minitvm::schedule {

/// Why a step or a schedule is illegal. It does not leave this folder: see `apply`.
class Illegal : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Illegal(fmt::format(format, std::forward<Args>(args)...));
}

/// No vector loop is longer than this.
inline constexpr int64_t kMaxLanes = 128;

void expect_factor(int64_t factor);

/// It has no extent yet, since that depends on where its stage is computed.
struct Loop {
  Name name;
  kernel::AxisKind kind = kernel::AxisKind::Spatial;
  kernel::LoopMode mode = kernel::LoopMode::Serial;
  /// The index of a grid that it is bound to, if any.
  Name binding;
};

/// A change to a stage's loops, all of which are of one kind.
struct Reshaping {
  std::variant<Split, Fuse> step;
  kernel::AxisKind kind;
};

struct StagePlan {
  explicit StagePlan(kernel::Stage definition);

  kernel::Stage stage;
  /// Outermost first.
  std::vector<Loop> loops;
  /// How the loops came from the axes.
  std::vector<Reshaping> history;
  /// At the root if empty.
  std::optional<ComputeAt> place;

  /// Throws Illegal if there is no such loop.
  size_t position(const Name& loop) const;
  size_t axis_position(const Name& axis) const;
};

/// A kernel with some steps applied. Each step is checked as far as can be without extents.
class Plan {
 public:
  explicit Plan(const kernel::Kernel& kernel);

  /// Throws Illegal. The plan then holds the step, and is of no further use.
  void apply(const Step& step);
  void apply(const autoschedule::ScheduleConfig& config);

  /// Producers first. References stay valid across steps.
  const std::list<StagePlan>& stages() const { return stages_; }
  const StagePlan& operator[](const Name& stage) const;
  const Schedule& steps() const { return steps_; }

  /// The stages that read this one.
  Names consumers(const Name& stage) const;

 private:
  void run(const Split& step);
  void run(const Fuse& step);
  void run(const Reorder& step);
  void run(const Annotate& step);
  void run(const Bind& step);
  void run(const ComputeAt& step);
  void run(const ComputeRoot& step);
  void run(const Prefetch& step) const;
  // These add or remove stages.
  void run(const CacheRead& step);
  void run(const CacheWrite& step);
  void run(const ComputeInline& step);
  void run(const Pack& step);
  void run(const Rfactor& step);
  void run(const Winograd& step);
  void run(const Tensorize& step);

  std::list<StagePlan>::iterator find(const Name& stage);
  StagePlan& add_producer(const Name& consumer, kernel::Stage producer);
  void merge_axes(StagePlan& plan, size_t first);
  void replace_reads(const kernel::Buffer& buffer,
                     const std::function<kernel::Expr(const Dims& index)>& element);

  std::list<StagePlan> stages_;
  Schedule steps_;
};

}  // namespace minitvm::schedule
