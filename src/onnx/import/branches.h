#pragma once

// ONNX checks types only as a model runs. So the two sides of a branch may give tensors of
// different ranks, and a side that is never taken need not make sense. The graph IR allows neither.

#include <functional>

#include "onnx/import/forms.h"
#include "onnx/import/scope.h"

namespace minitvm::onnx {

using Side = std::function<nn::Arrays()>;
/// Is told the types that the two sides give, if they differ in rank. It may throw.
using OnMismatch = std::function<void(const ir::Types&, const ir::Types&)>;

/// Adds a branch, whose results are variants where the sides differ. If one side cannot be built,
/// only the other is added, and a run that would take the first ends with the reason.
nn::Arrays either(Context& context, const nn::Array& condition, const Side& if_true,
                  const Side& if_false, Lengths lengths, const OnMismatch& on_mismatch = nullptr);

/// Builds something once for each value from `first` to `last` that an int64 scalar may have. Any
/// other value ends the run, with a message about `what`.
nn::Arrays for_each_value(Context& context, const nn::Array& number, int64_t first, int64_t last,
                          std::string_view what, const std::function<nn::Arrays(int64_t)>& build);

/// Builds something once for each tensor that the variants among `values` may hold.
nn::Arrays for_each_variant(Context& context, const nn::Arrays& values,
                            const std::function<nn::Arrays(const nn::Arrays&)>& build);

}  // namespace minitvm::onnx
