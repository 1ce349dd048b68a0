#pragma once

// Reading and writing by int64 indices. As with the primitives, an index that is negative or out of
// range reads zeros and writes nothing; `checked_indices` makes it an error instead.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Indices of any integer type as int64, with negative ones counted from the end. The run fails,
/// naming the index, unless all lie in [-extent, extent).
Array checked_indices(const Array& indices, const Dim& extent);
/// Likewise, but a negative one fails too.
Array checked_positions(const Array& indices, const Dim& extent);
/// As `checked_indices`, for one.
Dim checked_index(ir::Builder& builder, const Dim& index, const Dim& extent);
/// index + extent if the index is negative, or else the index.
Dim wrap_index(const Dim& index, const Dim& extent);

/// Each element's position along `axis`, in a shape that broadcasts to `shape`.
Array coordinate(ir::Builder& builder, const Dims& shape, int64_t axis);

/// x[i, j, ...], where the indices broadcast.
Array gather(const Array& x, const Arrays& indices);
Array scatter(const Array& x, const Arrays& indices, const Array& updates,
              std::optional<ScalarOp> combiner = std::nullopt);

/// As in NumPy.
Array take(const Array& x, const Array& indices, int64_t axis);
Array take_along_axis(const Array& x, const Array& indices, int64_t axis);
Array put_along_axis(const Array& x, const Array& indices, const Array& updates, int64_t axis,
                     std::optional<ScalarOp> combiner = std::nullopt);

/// The positions at which a bool vector is true. Their number is a new symbol.
Array true_positions(const Array& mask);
/// The slices along `axis` for which the bool vector is true.
Array compress(const Array& x, const Array& mask, int64_t axis);
/// [rank, count]: the coordinates of the elements that are not zero, in row-major order.
Array nonzero(const Array& x);

/// ir::Scan, with a body from the carries and one slice of each sequence to the next carries and
/// the slices to stack.
Arrays scan(const ir::Scan& op, const Arrays& operands,
            const std::function<Arrays(const Arrays&)>& body);

enum class Order : uint8_t { Ascending, Descending };

/// The indices that sort along `axis`. Equal elements keep their order, and NaN is the greatest.
Array argsort(const Array& x, int64_t axis, Order order = Order::Ascending);

}  // namespace minitvm::nn
