#include "jobs/train/sequences.h"

#include <cstring>

#include "jobs/train/losses.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "support/io/data_set.h"

namespace minitvm::training {
namespace {

/// Makes an array with the shapes of `like`, whose samples a function computes.
io::LazyArray computed(io::LazyArray like, DataType dtype, std::function<Tensor(int64_t)> sample) {
  like.dtype = dtype;
  like.read = [sample = std::move(sample)](int64_t which, std::byte* target) {
    const Tensor one = sample(which);
    std::memcpy(target, one.data(), one.bytes());
  };
  return like;
}

/// Gives the inputs that the data has, and whose second axis has the same name as the mask's.
std::vector<TensorInfo> masked_inputs(const io::LazyArrays& arrays, const Recipe& recipe,
                                      const TensorInfo& mask) {
  std::vector<TensorInfo> inputs = recipe.inputs;
  std::erase_if(inputs, [&](const TensorInfo& input) {
    return input.shape.size() < 2 || input.shape[1] != mask.shape[1] ||
           !arrays.contains(input.name);
  });
  return inputs;
}

void add_mask(io::LazyArrays& arrays, Recipe& recipe, const TensorInfo& mask) {
  for (const TensorInfo& input : masked_inputs(arrays, recipe, mask)) {
    io::LazyArray like = arrays.at(input.name);
    if (like.shape.size() < 2) continue;
    if (like.ragged.empty())
      recipe.note(
          fmt::format("the data has no '{}', so none of it is taken for padding", recipe.mask));
    like.shape.resize(2);
    for (Shape& shape : like.ragged) shape.resize(1);
    const Scalar one = Scalar::from_int(mask.dtype, 1);
    arrays[recipe.mask] = computed(
        like, mask.dtype, [like, one](int64_t i) { return filled(like.shape_of(i), one); });
    return;
  }
}

void expect_rows_of_tokens(const io::LazyArrays& arrays, const Recipe& recipe) {
  if (!arrays.contains(recipe.tokens))
    fail("the data has no array '{}', from which next-token takes the tokens", recipe.tokens);
  const io::LazyArray& tokens = arrays.at(recipe.tokens);
  if (tokens.shape.size() != 2) {
    fail("'{}' is {}{}, and must have a row for each sample", recipe.tokens, name_of(tokens.dtype),
         to_string(tokens.shape));
  }
}

void expect_lengths_of_mask(const io::LazyArrays& arrays, const Recipe& recipe,
                            const TensorInfo& info) {
  const io::LazyArray& mask = arrays.at(recipe.mask);
  for (const TensorInfo& input : masked_inputs(arrays, recipe, info)) {
    const io::LazyArray& array = arrays.at(input.name);
    if (mask.shape.size() != 2 || array.shape.size() != input.shape.size()) continue;
    for (int64_t i = 0; i < std::min(mask.shape[0], array.shape[0]); ++i) {
      if (array.shape_of(i)[0] == mask.shape_of(i)[0]) continue;
      fail("sample {} has {} tokens in '{}', and {} in '{}'", i, array.shape_of(i)[0], input.name,
           mask.shape_of(i)[0], recipe.mask);
    }
  }
}

void add_next_token_labels(io::LazyArrays& arrays, const Recipe& recipe) {
  const io::LazyArray& tokens = arrays.at(recipe.tokens);
  for (const std::string& name : {std::string(io::kLabels), recipe.mask}) {
    if (!arrays.contains(name)) continue;
    if (arrays.at(name).shape != tokens.shape || arrays.at(name).ragged != tokens.ragged)
      fail("for next-token, '{}' must have the shape of '{}'", name, recipe.tokens);
  }
  const io::LazyArray labels = arrays.try_emplace(io::kLabels, tokens).first->second;
  if (is_float(labels.dtype))
    fail("next-token takes integers for tokens and labels, not {}", name_of(labels.dtype));
  if (!arrays.contains(recipe.mask)) return;
  const auto masked = [labels, mask = arrays.at(recipe.mask), ignored = recipe.options.ignore_index,
                       is_mask_unused = recipe.decoder.has_value()](int64_t sample) {
    Tensor row = converted(labels.sample(sample), DataType::Int64);
    const Tensor flags = mask.sample(sample);
    bool follows_padding = false;
    for (int64_t i = 0; i < row.size(); ++i) {
      const bool is_padding = element(flags, i).to_double() == 0;
      // Later tokens are hidden from earlier ones, so only padding at the end needs no mask.
      if (is_mask_unused && follows_padding && !is_padding)
        fail("sample {} has a token after padding; a decoder's samples are padded at the end",
             sample);
      if (is_padding || follows_padding) row.values<int64_t>()[i] = ignored;
      follows_padding = is_padding;
    }
    return row;
  };
  arrays[io::kLabels] = computed(labels, DataType::Int64, masked);
}

Ints first_extents(const io::LazyArray& array) {
  return map_each(array.ragged, [](const Shape& shape) { return shape[0]; });
}

bool differs_only_in_length(const io::LazyArray& array) {
  return std::ranges::all_of(
      array.ragged, [&](const Shape& shape) { return part(shape, 1) == part(array.ragged[0], 1); });
}

Tensor read_padded(const io::LazyArray& array, std::span<const int64_t> samples, int64_t length,
                   Scalar fill) {
  Shape shape = array.shape_of(samples[0]);
  if (!array.ragged.empty()) {
    for (const int64_t sample : samples) length = std::max(length, array.ragged[sample][0]);
    shape[0] = length;
  }
  Tensor batch = filled(joined({std::ssize(samples)}, shape), fill);
  auto* row = static_cast<std::byte*>(batch.data());
  for (const int64_t sample : samples) {
    const Tensor one = converted(array.sample(sample), batch.dtype());
    if (one.size() > 0) std::memcpy(row, one.data(), one.bytes());
    row += batch.bytes() / std::ssize(samples);
  }
  return batch;
}

}  // namespace

std::string attention_mask_of(const std::vector<TensorInfo>& inputs) {
  std::vector<TensorInfo> masks = inputs;
  std::erase_if(masks, [](const TensorInfo& input) {
    const auto says = [&](const char* word) { return input.name.find(word) != std::string::npos; };
    // In PyTorch's own layers, a mask of bools marks what is hidden.
    const bool is_of_numbers = input.name == "mask" && is_integer(input.dtype);
    return input.shape.size() != 2 ||
           !(says("attention_mask") || says("input_mask") || is_of_numbers);
  });
  return masks.size() == 1 ? masks[0].name : "";
}

void complete_sequences(io::LazyArrays& arrays, Recipe& recipe) {
  if (!recipe.tokens.empty()) expect_rows_of_tokens(arrays, recipe);
  const auto mask = std::ranges::find(recipe.inputs, recipe.mask, &TensorInfo::name);
  if (mask != recipe.inputs.end()) {
    if (arrays.contains(recipe.mask)) {
      expect_lengths_of_mask(arrays, recipe, *mask);
    } else {
      add_mask(arrays, recipe, *mask);
    }
  }
  if (!recipe.tokens.empty()) add_next_token_labels(arrays, recipe);
}

Ints lengths_of(const Recipe& recipe, const io::LazyArrays& arrays) {
  return first_extents(arrays.at(recipe.tokens.empty() ? recipe.mask : recipe.tokens));
}

bool may_pad(const Recipe& recipe, const io::LazyArrays& arrays) {
  // Batch normalisation would count the padding in its statistics.
  if ((recipe.tokens.empty() && recipe.mask.empty()) || recipe.fixed_batch ||
      !recipe.statistics.empty())
    return false;
  const Ints lengths = lengths_of(recipe, arrays);
  return std::ranges::all_of(sequence(0, recipe.arrays.size()), [&](int64_t i) {
    const io::LazyArray& array = arrays.at(recipe.arrays[i]);
    if (array.ragged.empty()) return true;
    const bool is_ignorable = is_cross_entropy(recipe.options.loss) && array.shape.size() == 2;
    return (i < std::ssize(recipe.inputs) || is_ignorable) &&
           !recipe.unbatched.contains(recipe.arrays[i]) && first_extents(array) == lengths &&
           differs_only_in_length(array);
  });
}

NamedTensors read_padded(const Recipe& recipe, const io::LazyArrays& arrays,
                         std::span<const int64_t> samples, int64_t least_length) {
  NamedTensors batch;
  for (const std::string& name : recipe.arrays) {
    const io::LazyArray& array = arrays.at(name);
    Scalar fill = Scalar::from_int(array.dtype, 0);
    if (name == io::kLabels && !array.ragged.empty() && is_cross_entropy(recipe.options.loss)) {
      const DataType wide = is_float(array.dtype) ? DataType::Float64 : DataType::Int64;
      fill = Scalar::from_int(wide, recipe.options.ignore_index);
    }
    batch[name] = read_padded(array, samples, least_length, fill);
  }
  return batch;
}

}  // namespace minitvm::training
