#pragma once

// Sorting, selection and compaction. Each is a composite whose definition has only whole-array
// steps, which suits a GPU and the ONNX exporter. A CPU runs a routine of the runtime instead.

#include <optional>

#include "graph/nn/array.h"

namespace minitvm::nn {

enum class Order : uint8_t { Ascending, Descending };

/// Whether a comes strictly before b in a sort.
Array sorts_before(const Array& a, const Array& b, Order order = Order::Ascending);

/// Gives the indices that sort along `axis`, or only the first `count` of them. Equal elements keep
/// their order, and NaN is the greatest.
Array argsort(const Array& x, int64_t axis, Order order = Order::Ascending,
              const std::optional<Dim>& count = std::nullopt);

/// Gives the positions at which a bool vector is true. Their number is a new symbol.
Array true_positions(const Array& mask);
/// Gives the slices along `axis` for which the bool vector is true.
Array compress(const Array& x, const Array& mask, int64_t axis);
/// Gives the coordinates of the elements that are not zero, as [rank, count], in row-major order.
Array nonzero(const Array& x);

/// Non-maximum suppression goes through a class's boxes from the best score down. It keeps each
/// unless its intersection over union with a kept one is above `most_overlap`.
///
/// `corners` is [batch, boxes, 4], with the low corner first, and `scores` is [batch, classes,
/// boxes]. Only scores above `least_score` count, unless that is NaN. The result is [batch,
/// classes, min(most, boxes)], and has the positions of the kept boxes, followed by -1.
Array suppress(const Array& corners, const Array& scores, const Array& most_overlap,
               const Array& least_score, const Dim& most);

}  // namespace minitvm::nn
