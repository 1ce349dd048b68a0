#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// What type inference needs to know of a region.
struct RegionType {
  Types params;
  Symbols binds;
  Types results;
};

/// Receives each condition on extents that an operation needs.
using RequirementSink = std::function<void(const Require&)>;

/// The types of an operation's results. Throws Error for operands of the wrong number, kind, type
/// or rank. `in_scope` tells the symbols around the node from those bound in its regions.
Types infer(const Op& op, const Types& operands, const std::vector<RegionType>& regions,
            const std::function<bool(const Symbol&)>& in_scope, const RequirementSink& require);

/// The requirement that two lists of extents, of one length, are equal. `message` has a "{}" for
/// each list.
Require equal_extents(const Dims& a, const Dims& b, std::string_view message);

/// Returns the requirement's message, with its placeholders filled in.
std::string describe(const Require& requirement);

/// The extent of an axis after Pad, and the number of positions of a Window along one.
Dim padded_extent(const Dim& extent, const Dim& low, const Dim& high, int64_t dilation);
Dim window_positions(const Dim& extent, const Dim& size, int64_t stride, int64_t dilation);

}  // namespace minitvm::ir
