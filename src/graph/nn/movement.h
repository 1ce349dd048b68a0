#pragma once

// These operations only move elements. One that would change nothing adds no node.

#include "graph/nn/array.h"

namespace minitvm::nn {

Array reshape(const Array& x, const Dims& shape);
/// `axes` are the places of the new axes in the result.
Array unsqueeze(const Array& x, const Ints& axes);
Array squeeze(const Array& x, const Ints& axes);
/// Reshapes a vector to broadcast along one axis of a tensor of the given rank.
Array along(const Array& vector, int64_t axis, size_t rank);

Array transpose(const Array& x, const Ints& order);
Array move_axis(const Array& x, int64_t from, int64_t to);

Array slice(const Array& x, int64_t axis, const Dim& start, const Dim& size, int64_t step = 1);
/// Gives x[..., index, ...], without that axis.
Array select(const Array& x, int64_t axis, const Dim& index);
Array flip(const Array& x, const Ints& axes);
Array concat(const Arrays& parts, int64_t axis);
/// Joins the parts along a new axis.
Array stack(const Arrays& parts, int64_t axis);

/// Negative amounts cut elements off.
Array pad(const Array& x, const Dims& low, const Dims& high, const Array& fill);
Array pad(const Array& x, int64_t axis, const Dim& low, const Dim& high, const Array& fill);

/// Lays whole copies of x one after another, as many along each axis as `repeats` says.
Array tile(const Array& x, const Dims& repeats);
/// Repeats each element `times` times in a row.
Array repeat(const Array& x, int64_t axis, const Dim& times);

}  // namespace minitvm::nn
