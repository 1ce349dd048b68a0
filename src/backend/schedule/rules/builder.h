#pragma once

// The default rules write a schedule through a ScheduleBuilder, with the same transforms as a user
// has. The builder applies each to a plan at once, so a rule sees the stages and loops as they now
// stand.
//
// Where a rule could go several ways, it asks the builder, giving its usual answer and the others
// that would do. Running the rules with other answers yields the tuner's search space, so that
// needs no description of its own. Tuning records store the names of these decisions, such as
// "slab" and "tiles go down", so the names must not change.

#include <minitvm/search_space.h>

#include <map>
#include <set>

#include "backend/schedule/analysis.h"
#include "backend/schedule/transforms/table.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// Something that a rule could have done otherwise.
struct Decision {
  Name name;
  autoschedule::Choice::Kind kind;
  /// The possible answers, in rising order.
  Ints options;
  int64_t usual;
};

class ScheduleBuilder {
 public:
  using Answers = autoschedule::SearchSpace::Values;

  /// A decision that is not among the `answers` goes its usual way.
  ScheduleBuilder(const kernel::Kernel& kernel, const Machine& machine, Answers answers = {})
      : machine(machine), plan_(kernel), answers_(std::move(answers)) {}

  const Plan& plan() const { return plan_; }
  /// The transforms so far, without those that were skipped.
  const autoschedule::ScheduleConfig& config() const { return config_; }
  /// The decisions so far that the tuner could take differently.
  const std::vector<Decision>& decisions() const { return decisions_; }

  /// Why each skipped transform was illegal.
  const std::vector<std::string>& skipped() const { return skipped_; }

  // ---- Adding transforms. One that is illegal is skipped, and the rule goes on without it.

  void apply(const Name& stage, Param param);
  void apply(const Name& stage, const Name& loop, Param param);

  /// These are shorthands for `apply`.
  void split(const Name& stage, const Name& loop, int64_t factor);
  void reorder(const Name& stage, const Names& loops);
  /// Fuses neighbouring loops into one, and gives its name.
  Name fuse(const Name& stage, const Names& loops);
  /// Does nothing to a stage that is computed inside another, whose consumer has the threads.
  void parallel(const Name& stage, const Names& loops);
  void unroll(const Name& stage, const Names& loops);
  void vectorize(const Name& stage, const Name& loop);
  void bind(const Name& stage, const Name& loop, const Name& index);
  void compute_at(const Name& stage, const LoopRef& place);

  // ---- Taking decisions. Each of these gives `usual`, unless a search has asked otherwise.

  int64_t choose_number(const Name& stage, const Name& what, int64_t usual, Ints options);
  bool choose_flag(const Name& stage, const Name& what, bool usual);
  /// The options here are only labels, so a search takes none to be nearer than another.
  int64_t choose_among(const Name& stage, const Name& what, int64_t usual, Ints options);

  // ---- Questions about the plan

  const kernel::Stage& stage(const Name& name) const { return plan_[name].stage; }
  /// Whether the stage is computed inside another, rather than at the root.
  bool is_nested(const Name& name) const { return plan_[name].place.has_value(); }
  /// How many elements of the stage's widest type a vector holds.
  int64_t lanes(const Name& name) const;
  /// The Local stages, not yet scheduled, that only this one reads.
  Names private_producers(const Name& name) const;
  /// Whether the stage reads one of those elementwise, and that one is a reduction.
  bool is_epilogue(const Name& name) const;

  const Machine& machine;
  /// The stages that some rule has already dealt with.
  std::set<Name> scheduled;

 private:
  int64_t decide(const Name& stage, Decision decision);

  Plan plan_;
  autoschedule::ScheduleConfig config_;
  Answers answers_;
  std::vector<Decision> decisions_;
  std::vector<std::string> skipped_;
};

/// Fuses neighbouring axes of one kind, from axis `first` on, wherever each of `dims` is contiguous
/// over the two. Without `dims`, every index in the stage must be.
void fuse_contiguous(ScheduleBuilder& builder, const Name& stage, size_t first,
                     kernel::AxisKind kind, const std::function<Dims()>& dims = nullptr);

/// Leaves out the leading rows of which a nested stage computes just one at a time.
kernel::Axes rows_computed_together(const ScheduleBuilder& builder, const Name& stage,
                                    kernel::Axes rows);

/// Splits a reduction loop into parts of `length`, which different tasks can then compute. The work
/// moves to the stage partial(sum), whose first axis runs over the parts.
void split_k(ScheduleBuilder& builder, const Name& sum, const Name& loop, int64_t length);

/// Decides on a split-K of the first reduction axis into at most `most` equal parts, usually as
/// many as possible up to `wanted`. Says whether there is more than one part.
bool try_split_k(ScheduleBuilder& builder, const Name& sum, int64_t most, int64_t wanted);

/// The sizes that a search tries: 1, 2, 3, 4, 6, 8, 12 and so on, until one reaches `limit`.
Ints candidate_sizes(int64_t limit);

}  // namespace minitvm::schedule
