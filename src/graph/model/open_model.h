#pragma once

// Specializing open models, which source.h defines. An open model's graph is only a placeholder, so
// a job must specialize the model before it can work on the nodes.

#include <minitvm/graph.h>

#include <functional>
#include <map>
#include <string>

#include "graph/model/source.h"

namespace minitvm {

bool is_open(const Graph& graph);
/// Throws Error if the model is open, and says which input the user must fix.
void expect_not_open(const Graph& graph);

/// Whether some input has an extent with this name.
bool has_size_named(const Graph& graph, const std::string& name);

/// Specializes an open model for these inputs. The result may still be open. The sizes that the
/// inputs fix lose their names in it, and are removed from `dims`.
Graph specialized_for_inputs(const Graph& graph, const FixedInputs& fixed,
                             std::map<std::string, int64_t>& dims);

/// Specializes an open model for a job's `shapes` and `dims`. Nothing changes if the model is not
/// open, or if it would still be open afterwards.
Graph specialized_for_sizes(const Graph& graph, const std::map<std::string, Shape>& shapes,
                            std::map<std::string, int64_t>& dims);

/// Transforms a model now, or if it is open, each time that it is fully specialized.
Graph when_specialized(const Graph& graph, const std::function<Graph(const Graph&)>& transform);

}  // namespace minitvm
