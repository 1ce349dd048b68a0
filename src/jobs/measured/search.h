#pragma once

#include <minitvm/measured_precision.h>

namespace minitvm::precision {

/// Whether the config asks for the search below. DYNAMIC_MIXED does not if it is for training, for
/// a GPU, or must round what the lists say.
bool searches_for_speed(const PrecisionConfig& config);

/// Chooses each layer's arithmetic. With `for_plot`, it also tries models for other tolerances.
MeasuredReport search_arithmetic(const Graph& model, const PrecisionConfig& config,
                                 const CompileOptions& options, bool for_plot = false);

/// Gives the graph that the search chooses. An open model is searched once it is specialized.
Graph fastest_model(const Graph& model, const PrecisionConfig& config,
                    const CompileOptions& options);

}  // namespace minitvm::precision
