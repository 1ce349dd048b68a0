#pragma once

// Jobs work on arrays that have the samples along their first axis. But not every input has such an
// axis: a voice takes `scales` of the shape [3], and a rate may be a scalar. The data then gives
// one value for all the samples, or one for each, along an axis that the input does not have.

#include <minitvm/graph.h>

#include <optional>
#include <set>

#include "support/io/lazy_array.h"

namespace minitvm::training {

using InputNames = std::set<std::string>;

/// Gives the inputs that have no axis of samples, as far as the model and the arrays' shapes tell.
InputNames unbatched_inputs(const std::vector<TensorInfo>& inputs, const io::LazyArrays& arrays);

/// Gives the only number of samples that the model can take at a time, if there is one.
std::optional<int64_t> fixed_batch_of(const std::vector<TensorInfo>& inputs,
                                      const InputNames& unbatched);

/// Joins the arrays NAME/0, NAME/1 and so on into one array NAME, whose samples may differ in
/// shape.
void join_samples(io::LazyArrays& arrays, const std::vector<TensorInfo>& inputs,
                  const std::vector<std::string>& names);

/// Repeats each value that is given once for all the samples, so that every array has their axis.
void repeat_shared_values(io::LazyArrays& arrays, const std::vector<TensorInfo>& inputs,
                          const InputNames& unbatched, const std::vector<std::string>& names);

/// Throws Error if an array could be either one value for all the samples, or a part for each.
void expect_clear_sample_axes(const std::vector<TensorInfo>& inputs, const io::LazyArrays& arrays);

}  // namespace minitvm::training
