#pragma once

// Questions about a stage's axes and accesses, which both the transforms and the rules ask.

#include "backend/ir/kernel.h"
#include "backend/schedule/names.h"

namespace minitvm::schedule {

Names names_of(const kernel::Axes& axes);
kernel::Axes spatial_axes(const kernel::Stage& stage);
kernel::Axes reduction_axes(const kernel::Stage& stage);
/// The axes of this kind whose extent is not 1.
kernel::Axes non_unit_axes(const kernel::Stage& stage, kernel::AxisKind kind);
bool has_only_spatial_axes(const kernel::Stage& stage);

/// Whether the position of the access depends on the axis.
bool depends_on(const kernel::Access& access, const kernel::Axis& axis);
bool has_unit_stride(const kernel::Access& access, const kernel::Axis& axis);
/// Whether vectors along the axis need no gather, since every load has a stride of 0 or 1.
bool loads_vectorize_along(const kernel::Stage& stage, const kernel::Axis& axis);
/// Whether `dim` would still have one constant stride if axis `a` and the next, `b`, were fused.
bool is_contiguous_over(const Dim& dim, const kernel::Axis& a, const kernel::Axis& b);

/// Whether the consumer has the producer's spatial axes, and reads it only at its own point.
bool reads_elementwise(const kernel::Stage& consumer, const kernel::Stage& producer);
/// Whether the two have their first `depth` axes in common, so that each row of the consumer reads
/// only the same row of the producer.
bool reads_own_row(const kernel::Stage& consumer, const kernel::Stage& producer, size_t depth);

/// The buffer's first axis along which the consumer's sliding window moves, if it has one.
std::optional<size_t> window_axis(const kernel::Stage& consumer, const kernel::Buffer& buffer);

/// The likely value of an extent, which may be symbolic. It is at least 1.
int64_t typical(const Dim& extent);
/// The likely number of points that the axes span.
int64_t typical_points(const kernel::Axes& axes);
/// Whether `a` is likely to span more points than `b`. Each open extent counts as several. By
/// `typical_points`, a network's coarsest pixels are fewer than its batch, which is often 1.
bool spans_more(const kernel::Axes& a, const kernel::Axes& b);

/// The split factor, at most `limit`, that cuts `count` into the fewest and most equal parts. For
/// 100 and 64 it is 50.
int64_t balanced_factor(int64_t count, int64_t limit);

}  // namespace minitvm::schedule
