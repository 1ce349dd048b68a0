#pragma once

// These functions read and write by int64 indices. As with the primitives, an index that is
// negative or out of range reads zeros and writes nothing; `checked_indices` makes it an error
// instead.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

/// Gives indices of any integer type as int64, with negative ones counted from the end. The run
/// fails, naming the index, unless all lie in [-extent, extent).
Array checked_indices(const Array& indices, const Dim& extent);
/// This is like `checked_indices`, but a negative index fails the run too.
Array checked_positions(const Array& indices, const Dim& extent);
/// This is `checked_indices` for a single index.
Dim checked_index(ir::Builder& builder, const Dim& index, const Dim& extent);
/// Gives index + extent if the index is negative, or else the index.
Dim wrap_index(const Dim& index, const Dim& extent);

/// Gives each element's position along `axis`, in a shape that broadcasts to `shape`.
Array coordinate(ir::Builder& builder, const Dims& shape, int64_t axis);

/// Gives x[i, j, ...], where the indices broadcast.
Array gather(const Array& x, const Arrays& indices);
Array scatter(const Array& x, const Arrays& indices, const Array& updates,
              std::optional<ScalarOp> combiner = std::nullopt);

/// These three follow NumPy's functions of the same names.
Array take(const Array& x, const Array& indices, int64_t axis);
Array take_along_axis(const Array& x, const Array& indices, int64_t axis);
Array put_along_axis(const Array& x, const Array& indices, const Array& updates, int64_t axis,
                     std::optional<ScalarOp> combiner = std::nullopt);

/// Adds an ir::Scan. The body maps the carries and one slice of each sequence to the next carries
/// and the slices to stack.
Arrays scan(const ir::Scan& op, const Arrays& operands,
            const std::function<Arrays(const Arrays&)>& body);

}  // namespace minitvm::nn
