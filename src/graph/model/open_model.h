#pragma once

// An open model is one in which a rank or an axis depends on the inputs. Its graph only stands in
// for it, so a job has to settle the model before it can work on the nodes.

#include <minitvm/graph.h>

#include <functional>
#include <map>
#include <string>

#include "graph/model/source.h"

namespace minitvm {

bool is_open(const Graph& graph);
/// Throws Error if the model is open, saying what would settle it.
void expect_settled(const Graph& graph);

/// An open model for these inputs, which may be open still. The sizes that they fix are no longer
/// named in it, and are removed from `dims`.
Graph specialized(const Graph& graph, const FixedInputs& fixed,
                  std::map<std::string, int64_t>& dims);

/// Specializes an open model for a job's `shapes` and `dims`. If the model is not open, or they are
/// too few to settle it, nothing changes.
Graph settled(const Graph& graph, const std::map<std::string, Shape>& shapes,
              std::map<std::string, int64_t>& dims);

/// Transforms a model now, or if it is open, whenever it is settled.
Graph when_settled(const Graph& graph, const std::function<Graph(const Graph&)>& transform);

}  // namespace minitvm
