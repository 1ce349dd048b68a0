#pragma once

// Batching: a computation that is written for one example runs on many at once.

#include <minitvm/graph_builder.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace minitvm {

/// For each value, the axis along which its examples lie, or none if they all share the value. An
/// empty list stands for the first axis of each.
using MappedAxes = std::vector<std::optional<int64_t>>;

struct VmapOptions {
  MappedAxes in_axes = {};
  MappedAxes out_axes = {};
  /// The number of examples. It is needed only if no operand is mapped.
  std::optional<Extent> size = {};
};

/// Gives the body each example of the operands, and stacks its results. The body is built once, and
/// may use the values around it.
Values vmap(GraphBuilder& builder, const Values& operands, const GraphBuilder::Body& body,
            const VmapOptions& options = {});

struct GraphVmapOptions {
  /// The extent of the new axis: a number, or a name that the model does not use yet.
  Extent size = std::string("batch");
  /// The inputs that all examples share, which keep their shapes.
  std::vector<std::string> shared = {};
};

/// Returns the model with a new first axis on its inputs and outputs, and the same weights.
Graph vmap(const Graph& graph, const GraphVmapOptions& options = {});

}  // namespace minitvm
