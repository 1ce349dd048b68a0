#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <string>
#include <string_view>

#include "backend/ir/kernel.h"

namespace minitvm::kernel {

/// Reads the index notation of docs/schedules.md. The parameters are the inputs, the constants and
/// the outputs, and every load is in bounds. Only the constants' types and shapes are used. Throws
/// Error, with the line and column.
Kernel parse_notation(std::string_view text, const std::map<std::string, Tensor>& constants = {});

}  // namespace minitvm::kernel
