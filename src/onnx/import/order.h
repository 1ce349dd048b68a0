#pragma once

#include "onnx/proto.h"

namespace minitvm::onnx {

/// Gives the positions of a graph's nodes in an order in which each follows those that it reads.
/// ONNX asks for that order, but some converters append their nodes. A graph that has it keeps it.
Ints topological_order(const proto::Graph& graph);

}  // namespace minitvm::onnx
