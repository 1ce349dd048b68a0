#include "onnx/import/ops/search_rules.h"

#include <limits>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

/// As in ONNX Runtime, a banned token's score is finite.
constexpr double kBanned = std::numeric_limits<float>::lowest();

Array banning(const Array& scores, const Array& is_banned) {
  return where(is_banned, kBanned, scores);
}

Array with_repetition_penalty(const Array& scores, const Array& sequences, const Array& penalty) {
  ir::Builder& builder = scores.builder();
  const Dim is_positive = builder.read(cast(greater(penalty, 0), DataType::Int64).value(), {0, 1});
  builder.require({equal(is_positive, 1), "the repetition_penalty must be above 0"});
  const Arrays places{nn::coordinate(builder, sequences.shape(), 0), sequences};
  const Array old = gather(scores, places);
  return scatter(scores, places, where(less(old, 0), old * penalty, old / penalty));
}

/// Bans each token that would complete a run of `size` tokens which the row already has.
Array without_repeated_ngrams(const Array& scores, const Array& sequences, int64_t size) {
  ir::Builder& builder = scores.builder();
  const Dim last = sequences.extent(1) - (size - 1);
  const Array starts = nn::iota(builder, max(last, 0));
  Array banned = take(sequences, starts + (size - 1), 1);
  if (size > 1) {
    const Array offsets = unsqueeze(nn::iota(builder, size - 1), {0});
    const Array same = equal(take(sequences, unsqueeze(starts, {1}) + offsets, 1),
                             take(sequences, offsets + last, 1));
    banned = where(reduce(ScalarOp::And, same, {2}), banned, -1);
  }
  return scatter(scores, {nn::coordinate(builder, banned.shape(), 0), banned},
                 nn::full(builder, banned.shape(), Scalar::from_double(scores.dtype(), kBanned)));
}

/// Whisper's timestamps are the tokens from some number on. After the first they come in pairs,
/// which end one stretch of speech and begin the next, and they never go back in time.
Array with_timestamp_rules(const Node& n, Array scores, const Array& sequences) {
  ir::Builder& builder = n.builder();
  // Files from before these attributes existed rely on the order of Whisper's vocabulary.
  const int64_t end = n.get<int64_t>("eos_token_id");
  const int64_t zero_time = n.integer("beginning_timestamp_token_id", end + 107);
  const Array token = nn::iota(builder, scores.extent(1));
  const auto is = [&](std::string_view name, int64_t after_end) {
    return equal(token, n.integer(name, end + after_end));
  };
  const Array is_time = greater_equal(token, zero_time);

  const Dim& length = sequences.extent(1);
  const Array was_time = greater_equal(sequences, zero_time);
  const Array place = nn::iota(builder, length);
  const auto time_among = [&](const Array& places) {
    return reduce(ScalarOp::Or, was_time & places, {1}, nn::Keep::Axes);
  };
  const Array has_begun = time_among(less(place, length - 1));
  const Array ends_in_time = time_among(equal(place, length - 1));
  const Array is_unpaired = ends_in_time & has_begun & ~time_among(equal(place, length - 2));
  const Array latest = take_along_axis(
      sequences, reduce(ScalarOp::Max, where(was_time, place, -1), {1}, nn::Keep::Axes), 1);
  constexpr int64_t kLatestStart = 50;  // one second

  const Array is_never_said = is("no_timestamps_token_id", 106) | is("start_of_lm_token_id", 103);
  const Array is_for_prompts = is("decoder_start_token_id", 1) | is("translate_token_id", 101) |
                               is("transcribe_token_id", 102);
  const Array is_too_early = less(token, where(is_unpaired, latest, latest + 1));
  scores = banning(scores, is_never_said | (has_begun & is_for_prompts) |
                               (is_unpaired & less(token, end)) |
                               (is_time & ((ends_in_time & ~is_unpaired) | is_too_early)) |
                               (~has_begun & greater(token, zero_time + kLatestStart)));

  // A timestamp must follow if all of them together are likelier than any one other token.
  const Array of_times =
      log_sum_exp(slice(scores, 1, zero_time, scores.extent(1) - zero_time), {1}, nn::Keep::Axes);
  const Array of_text = reduce(ScalarOp::Max, slice(scores, 1, 0, zero_time), {1}, nn::Keep::Axes);
  return banning(scores, greater(of_times, of_text) & ~is_time);
}

}  // namespace

Array factor_input(const Node& n, std::string_view input) {
  return n.has_input(input) ? cast(n.scalar_input(input), DataType::Float32)
                            : nn::scalar(n.builder(), 1, DataType::Float32);
}

Array with_search_rules(const Node& n, Array scores, const Array& sequences, const Dim& beams,
                        const Dim& prompt_length) {
  const Array length = nn::scalar(n.builder(), sequences.extent(1));
  const Dim vocabulary = scores.extent(1);
  const auto per_sample = [&](std::string_view input) {
    return repeat(broadcast_to(n[input], {n["input_ids"].extent(0), vocabulary}), 0, beams);
  };
  if (n.has_input("repetition_penalty")) {
    scores = with_repetition_penalty(scores, sequences, factor_input(n, "repetition_penalty"));
  }
  if (n.integer("no_repeat_ngram_size", 0) > 0) {
    scores = without_repeated_ngrams(scores, sequences, n.positive("no_repeat_ngram_size"));
  }
  if (n.has_input("vocab_mask")) {
    scores = banning(scores, equal(reshape(n["vocab_mask"], {vocabulary}), 0));
  }
  if (n.has_input("prefix_vocab_mask")) {
    scores =
        banning(scores, equal(length, prompt_length) & equal(per_sample("prefix_vocab_mask"), 0));
  }
  if (n.has_input("min_length")) {
    const Array is_end = equal(nn::iota(n.builder(), vocabulary), n.get<int64_t>("eos_token_id"));
    const Array least = cast(n.scalar_input("min_length"), DataType::Int64);
    scores = banning(scores, is_end & less(length, least));
  }
  // Sampling has its temperature as an attribute, and WhisperBeamSearch as an input.
  const Array temperature = factor_input(n, "temperature") * n.number("temperature", 1);
  scores = scores / where(greater(temperature, 0), temperature, 1);
  if (n.has_input("presence_mask")) {
    scores = scores -
             cast(per_sample("presence_mask"), scores.dtype()) * n.number("presence_penalty", 0);
  }
  if (n.has_input("logits_processor") && n.integer("model_type", 0) == 2) {
    scores = where(equal(n.scalar_input("logits_processor"), 1),
                   with_timestamp_rules(n, scores, sequences), scores);
  }
  return scores;
}

}  // namespace minitvm::onnx
