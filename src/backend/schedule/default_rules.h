#pragma once

// The parts of the default schedule, one file for each shape of computation. They take each
// decision through the Draft, and so define the space that the tuner searches too.

#include <set>

#include "backend/schedule/decisions.h"
#include "backend/schedule/plan.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// A plan that is being filled in, from the last stage to the first.
struct Draft {
  Plan plan;
  const Machine& machine;
  bool with_winograd;
  const autoschedule::SearchSpace::Values& given;
  std::set<Name> scheduled;
  std::vector<Decision> decisions;
  /// Of a product that is computed inside another stage: how many rows at a time.
  std::map<Name, int64_t> rows_at_a_time;

  /// Each gives `usual`, unless a search has asked for something else.
  int64_t decide(const Name& stage, Decision decision);
  int64_t number(const Name& stage, const Name& what, int64_t usual, Ints options);
  bool flag(const Name& stage, const Name& what, bool usual);

  const kernel::Stage& stage(const Name& name) const { return plan[name].stage; }
  /// A stage that is computed inside another gets no parallel loops.
  void annotate(const Name& stage, const Names& loops, kernel::LoopMode mode);
  /// How many elements of the stage's widest type a vector holds.
  int64_t lanes(const Name& name) const;
  /// The Local stages, not yet scheduled, that only this one reads.
  Names private_producers(const Name& name) const;
  /// Whether its elements can be had at compile time.
  bool is_constant(const kernel::Buffer& buffer) const;
};

Names names_of(const kernel::Axes& axes);
bool reads_point_for_point(const kernel::Stage& consumer, const kernel::Stage& producer);
/// Whether the two have their first `depth` axes in common.
bool reads_own_row(const kernel::Stage& consumer, const kernel::Stage& producer, size_t depth);
/// The axes of this kind that are longer than 1.
kernel::Axes long_axes(const kernel::Stage& stage, kernel::AxisKind kind);

/// Whether `dim` runs through two axes as through one.
bool runs_through(const Dim& dim, const kernel::Axis& a, const kernel::Axis& b);

/// Fuses neighbouring axes of one kind, from axis `first` on, wherever each of `dims` runs through
/// the two as through one. The Dims are in terms of the stage's axes.
void fuse_contiguous(Draft& draft, const Name& stage, size_t first, kernel::AxisKind kind,
                     const std::function<Dims()>& dims);

/// Whether a reduction's vectors should lie along its last reduction axis, as for the sum of a
/// row, rather than across its last spatial axis.
bool reduces_along_vectors(const Draft& draft, const Name& name);

/// Vectorizes a stage that is computed inside another, leaving its first `fixed` axes alone.
void schedule_inside(Draft& draft, const ComputeAt& place, size_t fixed);

/// If the stage is made row by row from a product, that product, or else its epilogue.
std::optional<Name> source_of_rows(const Draft& draft, const Name& name);

/// A root stage, row by row, with the producers that work on the same rows.
void schedule_rows(Draft& draft, const Name& root);

/// `root` reads the reduction `sum` point for point, and gets it in register tiles. The first is
/// for a sum of products in which one factor is shared along the vector, and says whether it is
/// one.
bool try_schedule_product(Draft& draft, const Name& root, const Name& sum);
void schedule_windows(Draft& draft, const Name& root, const Name& sum);

/// For a sum of products of bytes, picks the target's instruction, if it has one.
std::optional<kernel::Dot::Instruction> try_tensorize(Draft& draft, const Name& sum);

/// Says whether Winograd's method is chosen for the convolution `sum`, which is `root` or is
/// read by it point for point. If so, it leaves only the products to be scheduled.
bool try_schedule_winograd(Draft& draft, const Name& root, const Name& sum);

/// Moves the work to partial(sum), whose first axis runs over parts of the loop, each this long.
void cut_reduction(Draft& draft, const Name& sum, const Name& loop, int64_t length);

/// Decides on at most `most` equal parts of the first reduction axis, usually the most up to
/// `wanted`, and says whether that cuts it.
bool try_cut_evenly(Draft& draft, const Name& sum, int64_t most, int64_t wanted);

/// The likely value of an extent, and at least 1.
int64_t typical(const Dim& extent);

/// 1, 2, 3, 4, 6, 8, 12 and so on, as far as the first that reaches `limit`.
Ints ladder(int64_t limit);

/// The size, at most `limit`, that cuts `count` into the fewest and most even parts.
int64_t even_part(int64_t count, int64_t limit);

}  // namespace minitvm::schedule
