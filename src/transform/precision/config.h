#pragma once

#include <minitvm/precision.h>

#include <string_view>

#include "graph/ir/ir.h"

namespace minitvm::precision {

// Each of these throws an Error that says what is wrong.
void expect_valid(const PrecisionConfig& config);
void expect_hint(std::string_view name, DataType type);
void expect_node(const ir::Module& module, std::string_view name);

/// Whether the config leaves every node in float32.
bool changes_nothing(const PrecisionConfig& config);

}  // namespace minitvm::precision
