// ONNX Runtime's BeamSearch, GreedySearch and Sampling each become one loop. An iteration runs the
// decoder on the newest tokens, and the operators differ only in how they then choose the next.

#include <limits>

#include "graph/nn/activation.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/search_model.h"
#include "onnx/import/ops/search_rules.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

/// How far a search has come.
struct SearchState {
  /// These are each row's tokens so far.
  Array sequences;
  /// For each row, this is the row of the step before that it continues.
  Array parents;
  /// This tells of each sample whether it is finished.
  Array is_done;
  /// This is whatever else the way of choosing keeps.
  Arrays notes;
};

using ChooseTokens = std::function<SearchState(const SearchState& state, const Array& logits)>;

SearchState run_search(const SearchModel& model, const Dim& batch, const Arrays& notes,
                       const ChooseTokens& choose) {
  const Array prompt = model.prompt();
  ir::Builder& builder = prompt.builder();
  const size_t first_cache = 3 + notes.size();
  const auto carries = [](const SearchState& state, const Arrays& cache) {
    return nn::values_of(
        joined(joined({state.sequences, state.parents, state.is_done}, state.notes), cache));
  };
  const auto state_in = [&](const ir::Values& values) {
    const Arrays all = nn::arrays_of(builder, values);
    return SearchState{all[0], all[1], all[2], part(all, 3, first_cache)};
  };
  const auto test = [&](const ir::Values& values) {
    const SearchState state = state_in(values);
    const Array has_room = less(nn::scalar(builder, state.sequences.extent(1)), model.max_length());
    return nn::values_of({has_room & ~reduce_all(ScalarOp::And, state.is_done)});
  };
  const auto step = [&](const ir::Values& values) {
    const SearchState state = state_in(values);
    const auto [logits, cache] = model.next(state.sequences, state.parents,
                                            nn::arrays_of(builder, part(values, first_cache)));
    return carries(choose(state, logits.value()), cache);
  };
  SearchState start{prompt, nn::iota(builder, prompt.extent(0)),
                    nn::full(builder, {batch}, Scalar::from_int(DataType::Bool, 0)), notes};
  if (model.first().logits) start = choose(start, *model.first().logits);
  return state_in(builder.loop(carries(start, model.first().cache), test, step));
}

Array with_token(const Array& sequences, const Array& tokens) {
  return nn::concat({sequences, unsqueeze(tokens, {1})}, 1);
}

Array padded_to(const Node& n, const Array& sequences, const Dim& length) {
  return pad(sequences, -1, 0, length - sequences.extent(-1),
             nn::scalar(n.builder(), n.get<int64_t>("pad_token_id")));
}

Array float_zeros(const Node& n, const Dims& shape) {
  return nn::full(n.builder(), shape, Scalar::from_int(DataType::Float32, 0));
}

// ---- One sequence for each sample

/// Gives a token for each row from its scores, and updates the notes.
using PickToken = std::function<Array(const Array& scores, Arrays& notes)>;

/// Gives the sequences, followed by the last notes.
Arrays single_search(const Node& n, const SearchModel& model, const Arrays& notes,
                     const PickToken& pick_token) {
  const Dim prompt_length = model.prompt().extent(1);
  const auto choose = [&](SearchState state, const Array& logits) {
    const Array tokens =
        pick_token(with_search_rules(n, logits, state.sequences, 1, prompt_length), state.notes);
    state.is_done = state.is_done | equal(tokens, n.get<int64_t>("eos_token_id"));
    state.sequences =
        with_token(state.sequences, where(state.is_done, n.get<int64_t>("pad_token_id"), tokens));
    return state;
  };
  const SearchState last = run_search(model, n["input_ids"].extent(0), notes, choose);
  return joined({cast(padded_to(n, last.sequences, model.max_length()), DataType::Int32)},
                last.notes);
}

Arrays greedy_search(const Node& n) {
  return single_search(n, SearchModel(n, 1), {}, [](const Array& scores, Arrays& /*notes*/) {
    return arg_extreme(ScalarOp::Max, scores, 1);
  });
}

/// Keeps the likeliest tokens, whose probabilities add up to `top_p`. The others get a low score.
Array nucleus_of(const Node& n, const Array& scores) {
  const bool from_top = n.flag("custom");
  const Array order = argsort(scores, 1, from_top ? nn::Order::Descending : nn::Order::Ascending);
  const Array sorted = take_along_axis(scores, order, 1);
  const Array total = cumsum(softmax(sorted, {1}), 1);
  const double top_p = n.number("top_p", 0);
  const Array rank = nn::iota(n.builder(), scores.extent(1));
  const Array is_dropped =
      from_top ? greater(pad(total, 1, 1, -1, float_zeros(n, {})), top_p)
               : less_equal(total, 1 - top_p) &
                     less(rank, max(scores.extent(1) - n.integer("min_tokens_to_keep", 0), 1));
  return put_along_axis(scores, order, where(is_dropped, n.number("filter_value", -1e20), sorted),
                        1);
}

/// ONNX Runtime draws from Park and Miller's generator on Linux. This does too, so that a seed
/// gives the same text.
constexpr int64_t kLehmerModulus = INT32_MAX;
constexpr int64_t kLehmerFactor = 16807;

/// Gives the generator's next state, and `count` float64 in [0, 1), each made of two draws.
Arrays lehmer_draws(const Array& state, const Dim& count) {
  return nn::scan({1, count}, {state}, [](const Arrays& carried) {
    const Array low = carried[0] * kLehmerFactor % kLehmerModulus;
    const Array high = low * kLehmerFactor % kLehmerModulus;
    constexpr int64_t kRange = kLehmerModulus - 1;
    return Arrays{high,
                  cast((high - 1) * kRange + (low - 1), DataType::Float64) / (kRange * kRange)};
  });
}

Arrays sampling_search(const Node& n) {
  const SearchModel model(n, 1);
  const Array seed = n.has_input("seed") ? cast(n.scalar_input("seed"), DataType::Int64)
                                         : nn::scalar(n.builder(), 0);
  const Arrays notes{float_zeros(n, {n["input_ids"].extent(0), model.vocabulary()}),
                     maximum((seed & UINT32_MAX) % kLehmerModulus, 1)};
  const auto draw = [&](const Array& scores, Arrays& notes) {
    const Array kept = nucleus_of(n, scores);
    const Arrays drawn = lehmer_draws(notes[1], scores.extent(0));
    notes = {kept, drawn[0]};
    const Array bounds = cumsum(softmax(cast(kept, DataType::Float64), {1}), 1);
    const Array point = unsqueeze(drawn[1], {1}) * slice(bounds, 1, bounds.extent(1) - 1, 1);
    return sum(cast(less_equal(bounds, point), DataType::Int64), {1});
  };
  return part(single_search(n, model, notes, draw), 0, 2);
}

// ---- Beam search

/// These are the best sequences that have ended, as many for each sample as it has beams.
struct Hypotheses {
  /// This is [batch, beams], from the best down. A place that is still empty holds NaN.
  Array scores;
  /// This is [batch, beams, max_length].
  Array tokens;
};

Array length_normalized(const Node& n, const Array& scores, const Dim& length) {
  return scores / power(nn::scalar(n.builder(), length, DataType::Float32),
                        factor_input(n, "length_penalty"));
}

/// Adds those of the sequences that have ended. All operands begin with the axes [batch, beams].
Hypotheses with_ended(const Node& n, const Hypotheses& old, const Array& sequences,
                      const Array& scores, const Array& has_ended) {
  const Array added = where(has_ended, length_normalized(n, scores, sequences.extent(2)),
                            std::numeric_limits<double>::quiet_NaN());
  const Array all = nn::concat({old.scores, added}, 1);
  const Array tokens = nn::concat({old.tokens, padded_to(n, sequences, old.tokens.extent(2))}, 1);
  // An ascending order puts NaN last.
  const Arrays best{nn::coordinate(n.builder(), all.shape(), 0),
                    argsort(-all, 1, nn::Order::Ascending, old.scores.extent(1))};
  return {gather(all, best), gather(tokens, best)};
}

/// Tells of each sample whether its hypotheses are final. `candidates` has the best scores of the
/// step, two for each beam.
Array is_settled(const Node& n, const Hypotheses& hypotheses, const Array& candidates,
                 const Dim& length) {
  const Dim &batch = candidates.extent(0), &beams = hypotheses.scores.extent(1);
  const Array worst = select(hypotheses.scores, 1, beams - 1);
  if (n.flag("early_stopping")) return ~is_nan(worst);
  // ONNX Runtime starts each sample's candidates `beams` after the last's, where twice that would
  // be right. This follows it, so that a batch gives the same text.
  const Array places =
      nn::coordinate(n.builder(), candidates.shape(), 0) * beams + nn::iota(n.builder(), 2 * beams);
  const Array best =
      reduce(ScalarOp::Max, gather(reshape(candidates, {batch * 2 * beams}), {places}), {1});
  return greater_equal(worst, length_normalized(n, best, length));
}

/// These are the places of a beam search's notes.
enum BeamNote : uint8_t { kBeamScores, kEndedScores, kEndedTokens, kAllScores, kNoSpeech };

/// `scores` is [batch, beams, vocabulary], and includes each beam's score so far.
SearchState with_best_beams(const Node& n, SearchState state, const Array& scores) {
  const Dim &batch = scores.extent(0), &beams = scores.extent(1), &vocabulary = scores.extent(2);
  // Each beam can end in only one way, so at least half of these candidates go on.
  const Array flat = reshape(scores, {batch, beams * vocabulary});
  const Array best = argsort(flat, 1, nn::Order::Descending, 2 * beams);
  const Array candidates = take_along_axis(flat, best, 1);
  const Array parents = nn::coordinate(n.builder(), best.shape(), 0) * beams + best / vocabulary;
  const Array tokens = best % vocabulary;
  const Array ends = equal(tokens, n.get<int64_t>("eos_token_id"));

  const Array was_done = unsqueeze(state.is_done, {1});
  const auto leading = [&](const Array& x) { return slice(x, 1, 0, beams); };
  const Hypotheses ended = with_ended(n, {state.notes[kEndedScores], state.notes[kEndedTokens]},
                                      gather(state.sequences, {leading(parents)}),
                                      leading(candidates), leading(ends) & ~was_done);
  const Array going = argsort(ends, 1, nn::Order::Ascending, beams);
  const auto of_new_beams = [&](const Array& x, int64_t once_done) {
    return reshape(where(was_done, once_done, take_along_axis(x, going, 1)), {batch * beams});
  };
  state.is_done = state.is_done | is_settled(n, ended, candidates, state.sequences.extent(1));
  state.parents = of_new_beams(parents, 0);
  state.sequences = with_token(gather(state.sequences, {state.parents}),
                               of_new_beams(tokens, n.get<int64_t>("pad_token_id")));
  state.notes[kBeamScores] = reshape(of_new_beams(candidates, 0), {batch, beams});
  state.notes[kEndedScores] = ended.scores;
  state.notes[kEndedTokens] = ended.tokens;
  return state;
}

Arrays beam_search(const Node& n) {
  if (n.wants_output(3) || n.has_input("extra_decoding_ids")) {
    refuse("cross_qk and extra_decoding_ids are not supported");
  }
  ir::Builder& builder = n.builder();
  const Dim batch = n["input_ids"].extent(0);
  const Dim beams = positive_input(n, "num_beams");
  const Dim returned = positive_input(n, "num_return_sequences");
  builder.require(
      {at_most(returned, beams), "{} beams cannot give {} sequences", {beams, returned}});
  const SearchModel model(n, beams);
  const Dim prompt_length = model.prompt().extent(1);
  const Dims step_shape{batch, beams, model.vocabulary()};

  const auto choose = [&](SearchState state, const Array& logits) {
    const Dim step = state.sequences.extent(1) - prompt_length;
    const Array likelihoods = log_softmax(logits, {1});
    const Array ruled = with_search_rules(n, likelihoods, state.sequences, beams, prompt_length);
    const Array scores = reshape(ruled, step_shape) + unsqueeze(state.notes[kBeamScores], {2});
    if (n.wants_output(2)) {
      state.notes[kAllScores] = nn::emit(ir::UpdateSlice{{step, 0, 0, 0}},
                                         {state.notes[kAllScores], unsqueeze(scores, {0})});
    }
    if (n.wants_output(4)) {
      const Array silence = select(select(reshape(likelihoods, step_shape), 1, 0), 1,
                                   n.get<int64_t>("no_speech_token_id"));
      state.notes[kNoSpeech] =
          where(equal(nn::scalar(builder, step), 0), exp(silence), state.notes[kNoSpeech]);
    }
    return with_best_beams(n, state, scores);
  };
  // A sample's beams start out the same, so all but the first are kept from being chosen.
  const Array zeros = float_zeros(n, {batch, beams});
  const Dim recorded = n.wants_output(2) ? model.max_length() - prompt_length : 0;
  const Arrays notes{where(equal(nn::iota(builder, beams), 0), zeros, -1e9),
                     zeros + std::numeric_limits<double>::quiet_NaN(),
                     broadcast_to(nn::scalar(builder, 0), {batch, beams, model.max_length()}),
                     float_zeros(n, joined({recorded}, step_shape)), float_zeros(n, {batch})};
  const SearchState last = run_search(model, batch, notes, choose);

  const Hypotheses best =
      with_ended(n, {last.notes[kEndedScores], last.notes[kEndedTokens]},
                 reshape(last.sequences, {batch, beams, last.sequences.extent(1)}),
                 last.notes[kBeamScores], ~unsqueeze(last.is_done, {1}));
  const auto as_output = [&](const Array& x) {
    return cast(x, n.has_input("length_penalty") ? n["length_penalty"].dtype() : x.dtype());
  };
  return {cast(slice(best.tokens, 1, 0, returned), DataType::Int32),
          as_output(slice(best.scores, 1, 0, returned)), as_output(last.notes[kAllScores]),
          float_zeros(n, {0}), as_output(last.notes[kNoSpeech])};
}

}  // namespace

Operators search_operators() {
  return {
      {"com.microsoft.BeamSearch",
       "input_ids max_length min_length num_beams num_return_sequences length_penalty "
       "repetition_penalty vocab_mask prefix_vocab_mask attention_mask decoder_input_ids "
       "logits_processor",
       "decoder decoder_start_token_id early_stopping encoder eos_token_id init_decoder model_type "
       "no_repeat_ngram_size pad_token_id vocab_size",
       beam_search},
      {"com.microsoft.GreedySearch",
       "input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask "
       "attention_mask",
       "decoder decoder_start_token_id encoder eos_token_id init_decoder model_type "
       "no_repeat_ngram_size pad_token_id vocab_size",
       greedy_search},
      {"com.microsoft.Sampling",
       "input_ids max_length min_length repetition_penalty vocab_mask prefix_vocab_mask "
       "attention_mask presence_mask seed",
       "custom decoder decoder_start_token_id encoder eos_token_id filter_value init_decoder "
       "min_tokens_to_keep model_type no_repeat_ngram_size pad_token_id presence_penalty "
       "temperature top_p vocab_size",
       sampling_search},
      {"com.microsoft.WhisperBeamSearch",
       "input_ids max_length min_length num_beams num_return_sequences length_penalty "
       "repetition_penalty vocab_mask prefix_vocab_mask attention_mask decoder_input_ids "
       "logits_processor cross_qk_layer_head extra_decoding_ids temperature",
       "beginning_timestamp_token_id decoder decoder_output_cross_qk=0 decoder_start_token_id "
       "early_stopping encoder eos_token_id init_decoder model_type no_repeat_ngram_size "
       "no_speech_token_id no_timestamps_token_id pad_token_id start_of_lm_token_id "
       "transcribe_token_id translate_token_id vocab_size",
       beam_search},
  };
}

}  // namespace minitvm::onnx
