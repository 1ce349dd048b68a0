#pragma once

// Products with, and lookups in, constant matrices that are quantized in blocks. These functions
// return nothing for operands that they cannot handle.

#include "support/base/machine.h"
#include "transform/optimize/integer_products.h"

namespace minitvm::optimize {

/// Multiplies floats by weights whose blocks lie along the depth.
std::optional<nn::Array> block_product(const ir::Op& op, const nn::Array& x,
                                       const Quantized& weights, const Machine& machine);

/// Gathers from a table whose blocks lie along its rows, and decodes just the rows that it takes.
std::optional<nn::Array> block_lookup(const Quantized& table, const nn::Array& indices,
                                      const Machine& machine);

}  // namespace minitvm::optimize
