#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// Runs the entry function, simply and slowly: the meaning of a graph, which compiled code is held
/// against. It shares no code with the compiler. Weights that are not given take their defaults.
std::vector<Tensor> evaluate(const Module& module, const std::map<std::string, Tensor>& inputs);

}  // namespace minitvm::ir
