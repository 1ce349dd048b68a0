#pragma once

// What each transform does to a plan. docs/schedules.md describes them for users. Each function
// throws Illegal if the transform cannot be applied.

#include "backend/schedule/plan.h"

namespace minitvm::schedule::transforms {

// ---- These rearrange, annotate and place loops, and are in loops.cpp.

void split(StagePlan& stage, const Name& loop, int64_t factor);
void fuse(Plan& plan, StagePlan& stage, const Name& outer_loop, const Name& inner_loop);
void reorder(StagePlan& stage, const Names& order);
void tile(StagePlan& stage, const Names& loops, const Ints& sizes);
void parallel(StagePlan& stage, const Name& loop);
void vectorize(StagePlan& stage, const Name& loop, int64_t width);
void unroll(StagePlan& stage, const Name& loop, int64_t factor);
void bind_to(StagePlan& stage, const Name& loop, const Name& index);
void compute_at(const Plan& plan, StagePlan& stage, const LoopRef& place);
void store_at(const Plan& plan, StagePlan& stage, const LoopRef& place);
void prefetch(Plan& plan, const StagePlan& stage, const Name& loop, const Name& buffer);

// ---- These add or remove stages. The last two have files of their own, and the rest are in
// stages.cpp.

void cache_read(Plan& plan, StagePlan& reader, const Name& buffer);
void cache_write(Plan& plan, StagePlan& writer);
void compute_inline(Plan& plan, const StagePlan& producer);
/// The new stage has the axes [other spatial axes, panel, reduction axes, width], which is the
/// order in which tiles of `width` along the axis read it.
void pack(Plan& plan, StagePlan& reader, const Name& axis_name, int64_t load_number, int64_t width);
/// The new stage's last spatial axis is inner(loop). With a width of 0 that axis is the whole loop,
/// and it comes first if the loop does.
void rfactor(Plan& plan, StagePlan& reduction, const Name& loop_name, int64_t width);
void winograd(Plan& plan, StagePlan& convolution, int64_t tile_size);
void tensorize(Plan& plan, StagePlan& sum, const Name& loop, const Name& name);

// ---- The transforms share these.

void expect_factor(int64_t factor);
/// If the index depends on the axis only through floordiv(axis, n), as that of grouped heads does,
/// gives n.
std::optional<Dim> sharing_factor(const Dims& index, const kernel::Axis& axis);
/// The parts of a domain that depend on no index but these axes.
Condition part_within(const Condition& domain, const kernel::Axes& axes);
/// Gives the axes symbols of their own, for a stage that is made from another.
kernel::Stage with_own_axes(kernel::Stage stage);
/// A stage that computes the same as this one, into new Local buffers over its spatial axes.
kernel::Stage as_local(const Name& name, const kernel::Stage& stage);
/// The substitution that evaluates a Local stage's expressions at an index of its buffer.
Substitution at_index(const kernel::Stage& stage, const Dims& index);

}  // namespace minitvm::schedule::transforms
