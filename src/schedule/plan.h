#pragma once

#include <fmt/core.h>

#include <list>
#include <optional>
#include <stdexcept>
#include <variant>
#include <vector>

#include "schedule/steps.h"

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

/// It has no extent yet, since that depends on where its stage is computed.
struct Loop {
  Name name;
  kernel::AxisKind kind = kernel::AxisKind::Spatial;
  kernel::LoopMode mode = kernel::LoopMode::Serial;
};

struct StagePlan {
  explicit StagePlan(kernel::Stage definition);

  kernel::Stage stage;
  /// Outermost first.
  std::vector<Loop> loops;
  /// How the loops came from the axes.
  std::vector<std::variant<Split, Fuse>> history;
  /// At the root if empty.
  std::optional<ComputeAt> place;

  /// Throws Illegal if there is no such loop.
  size_t position(const Name& loop) const;
};

/// A kernel with some steps applied. Each step is checked as far as can be without extents.
class Plan {
 public:
  explicit Plan(const kernel::Kernel& kernel);

  /// Throws Illegal.
  void apply(const Step& step);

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
  void run(const CacheWrite& step);
  void run(const ComputeAt& step);
  void run(const Pack& step);
  void run(const Rfactor& step);
  void run(const Prefetch& step) const;

  std::list<StagePlan>::iterator find(const Name& stage);
  StagePlan& untouched(const Name& stage);
  void add_producer(const Name& consumer, kernel::Stage producer);
  void merge_axes(StagePlan& plan, size_t first);

  std::list<StagePlan> stages_;
  Schedule steps_;
};

}  // namespace minitvm::schedule
