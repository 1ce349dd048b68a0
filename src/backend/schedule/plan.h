#pragma once

// A plan is a kernel part of the way through its schedule: its stages, the loops of each, and where
// each is computed. The functions in transforms/ edit a plan, and apply.h turns it into loop nests.

#include <fmt/core.h>

#include <list>
#include <optional>
#include <stdexcept>
#include <variant>
#include <vector>

#include "backend/ir/loops.h"
#include "backend/schedule/names.h"

namespace minitvm::schedule {

/// Says why a schedule is illegal. Callers outside this folder get a Refusal instead.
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

/// A loop of a plan has no extent yet, since that depends on where its stage is computed.
struct Loop {
  Name name;
  kernel::AxisKind kind = kernel::AxisKind::Spatial;
  kernel::LoopMode mode = kernel::LoopMode::Serial;
  /// The GPU index that the loop is bound to, such as "block.x", or else empty.
  Name binding;
};

/// Records that a loop was split or two were fused, so that their extents can be found later.
struct LoopRelation {
  struct Split {
    Name loop;
    int64_t factor;
  };
  /// The fused loop keeps the outer one's name.
  struct Fuse {
    Name outer;
    Name inner;
  };

  std::variant<Split, Fuse> change;
  /// All the loops in a relation are of this kind.
  kernel::AxisKind kind;
};

struct StagePlan {
  explicit StagePlan(kernel::Stage definition);

  kernel::Stage stage;
  /// The outermost loop comes first.
  std::vector<Loop> loops;
  /// The splits and fuses that made the loops from the axes, in order.
  std::vector<LoopRelation> relations;
  /// The consumer's loop in which the stage is computed. Without one it is computed at the root.
  std::optional<LoopRef> place;
  /// If the stage keeps its buffer from one iteration of that loop to the next, this is the loop
  /// for whose iteration the buffer lasts.
  std::optional<LoopRef> store_place;
  /// Whether any transform has been applied to the stage.
  bool is_transformed = false;
  /// Whether the stage computes the partial results of an rfactor.
  bool is_partial = false;
  /// Whether the stage is an online reduction whose terms are whole blocks.
  bool is_blockwise = false;

  const Name& name() const { return stage.name(); }
  Names loop_names() const;
  /// These two throw Illegal if there is no such loop or axis.
  size_t position(const Name& loop) const;
  size_t axis_position(const Name& axis) const;
};

struct Plan {
  explicit Plan(const kernel::Kernel& kernel);

  /// Producers come first. It is a list so that references stay valid when stages are added.
  std::list<StagePlan> stages;
  /// Two transforms take effect only once the loops exist. These hold each loop that is to prefetch
  /// with its buffer, and each loop that is given to tensor cores with its instruction.
  std::vector<std::pair<LoopRef, Name>> prefetches;
  std::vector<std::pair<LoopRef, const kernel::Instruction*>> tensorized;

  /// Finds a stage by the name of any of its results. Throws Illegal if there is none.
  const StagePlan& operator[](const Name& stage) const;
  StagePlan& operator[](const Name& stage);
  /// The stages that read this one.
  Names consumers(const Name& stage) const;
  /// Whether the buffer's elements can be computed at compile time.
  bool is_constant(const kernel::Buffer& buffer) const;

  /// Inserts a stage just before its consumer. Throws Illegal if its name is taken.
  StagePlan& add_producer(const StagePlan& consumer, kernel::Stage producer);
  /// Replaces every stage's loads of the buffer by what `element` makes of their indices.
  void replace_reads(const kernel::Buffer& buffer,
                     const std::function<kernel::Expr(const Dims& index)>& element);
};

/// Throws Illegal if two of the stage's loops, or two of its axes, have the same name.
void expect_distinct_names(const StagePlan& plan);

}  // namespace minitvm::schedule
