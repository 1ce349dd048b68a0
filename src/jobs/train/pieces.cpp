#include "jobs/train/pieces.h"

#include <cmath>

#include "jobs/train/sequences.h"
#include "support/io/data_set.h"

namespace minitvm::training {
namespace {

/// Gives nothing if no sample that is short has a finite loss.
std::optional<bool> ignores_padding(TrainerState& state, const io::LazyArrays& arrays) {
  constexpr double kTolerance = 1e-3;
  UsualShape& usual = state.runners.usual(StepKind::Evaluate);
  if (!usual.is_decided()) usual = UsualShape::none();
  const Ints lengths = lengths_of(state.recipe, arrays);
  const int64_t longest = std::ranges::max(lengths);
  Ints order = sequence(0, lengths.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(lengths[i], i); });
  for (const int64_t sample : order) {
    if (lengths[sample] == 0 || lengths[sample] == longest) continue;
    const auto loss_at = [&](int64_t length) {
      const NamedTensors piece = read_padded(state.recipe, arrays, Ints{sample}, length);
      return state.measure({&piece, 1}, sample).metrics().loss;
    };
    const double alone = loss_at(0);
    if (std::isfinite(alone))
      return std::abs(loss_at(longest) - alone) <= kTolerance * (std::abs(alone) + kTolerance);
  }
  return std::nullopt;
}

}  // namespace

bool is_padded(TrainerState& state, const io::LazyArrays& arrays) {
  if (!may_pad(state.recipe, arrays)) return false;
  // A token cannot see the ones after it, or there would be nothing to predict.
  if (!state.recipe.tokens.empty()) return true;
  if (!state.ignores_padding) state.ignores_padding = ignores_padding(state, arrays);
  return state.ignores_padding.value_or(false);
}

std::vector<NamedTensors> read_pieces(const Recipe& recipe, const io::LazyArrays& arrays,
                                      std::span<const int64_t> samples, bool pads) {
  if (pads) return {read_padded(recipe, arrays, samples)};
  return map_each(samples, [&](int64_t i) { return read_padded(recipe, arrays, Ints{i}); });
}

std::vector<NamedTensors> pieces_of(TrainerState& state, StepKind kind, const NamedTensors& batch) {
  Recipe& recipe = state.recipe;
  const auto is_given = [&](const std::string& name) { return batch.contains(name); };
  if (!recipe.fixed_batch && recipe.unbatched.empty() && recipe.tokens.empty() &&
      std::ranges::all_of(recipe.arrays, is_given))
    return {};
  io::LazyArrays arrays;
  for (const auto& [name, tensor] : batch) arrays[name] = io::LazyArray::of(tensor);
  join_samples(arrays, recipe.inputs, recipe.readable_arrays());
  complete_data(arrays, recipe);
  learn_sample_axes(recipe, arrays);
  repeat_shared_values(arrays, recipe.inputs, recipe.unbatched, recipe.arrays);
  const Ints samples = sequence(0, io::sample_count(arrays, recipe.arrays));
  const auto is_even = [&](const std::string& name) { return arrays.at(name).ragged.empty(); };
  if (std::ranges::all_of(recipe.arrays, is_even)) {
    NamedTensors whole;
    for (const std::string& name : recipe.arrays) whole[name] = arrays.at(name).whole();
    return {whole};
  }
  UsualShape& usual = state.runners.usual(kind);
  if (!usual.is_decided()) usual = UsualShape::none();
  return read_pieces(recipe, arrays, samples, is_padded(state, arrays));
}

}  // namespace minitvm::training
