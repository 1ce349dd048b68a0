#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <string>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// Runs the entry function, simply and slowly. This defines the meaning of a graph, and compiled
/// code is tested against it. It shares only type inference and scalar arithmetic with the
/// compiler. Weights that are not given take their defaults.
std::vector<Tensor> evaluate(const Module& module, const std::map<std::string, Tensor>& inputs);

}  // namespace minitvm::ir
