#pragma once

// The loops of the algorithms. A step is told its position as a Dim, so that it can slice with it.
// The same code then serves a tiny matrix, for which the steps are written out with constant
// positions, and any other, for which the step is built once and runs in a loop.

#include <functional>

#include "graph/linalg/matrix.h"

namespace minitvm::nn::linalg {

/// A panel of this many rows makes products that run near the processor's peak, and is still small
/// enough to stay in cache while it is worked on row by row.
inline constexpr int64_t kPanel = 32;

using Step = std::function<Arrays(const Dim& position, const Arrays& state)>;
using PanelStep = std::function<Arrays(const Span& panel, const Arrays& state)>;

/// Takes the state through the positions from 0 to count - 1.
Arrays for_steps(const Dim& count, const Arrays& first, const Step& step);

/// Takes the state through the panels that cover an extent. The last may be smaller than `size`.
Arrays for_panels(const Dim& extent, int64_t size, const Arrays& first, const PanelStep& step);

/// Gives the size of panel for an algorithm that treats each panel by calling itself. It is 1 for
/// an extent that is no more than a panel.
int64_t panel_size(const Dim& extent);

/// Repeats a step at least once, and at most `most` times. The step gives a bool scalar that says
/// whether another is needed, followed by the next state.
Arrays until_settled(int64_t most, const Arrays& first,
                     const std::function<Arrays(const Arrays& state)>& step);

}  // namespace minitvm::nn::linalg
