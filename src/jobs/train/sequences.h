#pragma once

// Samples that are sequences: their masks, the labels of a language model, and padding.

#include <span>

#include "jobs/train/recipe.h"
#include "support/io/lazy_array.h"

namespace minitvm::training {

/// Gives the input of the shape [batch, tokens] that is 1 at a token and 0 at padding, or "" unless
/// the model has exactly one. As in transformers and BERT, its name says what it is.
std::string attention_mask_of(const std::vector<TensorInfo>& inputs);

/// Adds what the data may leave out: a mask that shows every token, and for `next-token` the
/// labels. That loss also ignores the labels that the mask hides.
void complete_sequences(io::LazyArrays& arrays, Recipe& recipe);

/// Whether the model and the loss have the means to ignore padding in all the arrays whose samples
/// differ in shape.
bool may_pad(const Recipe& recipe, const io::LazyArrays& arrays);

/// The length of each sample, of data that may be padded.
Ints lengths_of(const Recipe& recipe, const io::LazyArrays& arrays);

/// Reads the recipe's arrays for these samples. Short ones are padded at their ends, to the length
/// of the longest or to `least_length`. Labels are padded with `ignore_index`, and the rest with 0.
NamedTensors read_padded(const Recipe& recipe, const io::LazyArrays& arrays,
                         std::span<const int64_t> samples, int64_t least_length = 0);

}  // namespace minitvm::training
