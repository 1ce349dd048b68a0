#include "onnx/import/ops/search_model.h"

#include <algorithm>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

/// These are the values of the attribute `model_type`.
enum class ModelType : uint8_t { Gpt, T5, Whisper };

/// A cache is [..., rows, heads, positions, depth]. GPT-2 stacks keys and values in front.
constexpr int64_t kCacheRows = -4;
constexpr int64_t kCachePositions = -2;

ModelType model_type_of(const Node& n) {
  const int64_t type = n.integer("model_type", 0);
  if (type < 0 || type > 2) refuse("the model_type {} is not supported", type);
  return static_cast<ModelType>(type);
}

bool takes_input(const proto::Graph& graph, std::string_view name) {
  return contains(map_each(graph.inputs, std::mem_fn(&proto::ValueInfo::name)), name);
}

Array as_int32(const Array& x) { return cast(x, DataType::Int32); }

Array prompt_of(const Node& n) {
  if (model_type_of(n) == ModelType::Gpt) return n.of_rank("input_ids", 2);
  if (model_type_of(n) == ModelType::Whisper && n.has_input("decoder_input_ids")) {
    return broadcast_to(n.of_rank("decoder_input_ids", 2),
                        {n["input_ids"].extent(0), n["decoder_input_ids"].extent(1)});
  }
  const int64_t start = n.integer("decoder_start_token_id", -1);
  if (start < 0) fail("an encoder needs a decoder_start_token_id");
  return nn::full(n.builder(), {n["input_ids"].extent(0), 1},
                  Scalar::from_int(DataType::Int32, start));
}

/// Gives 1 for each token that is not padding, and 0 for the rest.
Array words_in(const Node& n, const Array& tokens) {
  return as_int32(~equal(tokens, n.get<int64_t>("pad_token_id")));
}

/// Gives a length that a subgraph declares. Nothing else tells it before the subgraph has run.
Dim declared_extent(const proto::ValueInfo& output, int64_t from_end) {
  const auto* extent = output.shape && std::ssize(*output.shape) >= -from_end
                           ? std::get_if<int64_t>(&output.shape->end()[from_end])
                           : nullptr;
  if (extent == nullptr || *extent < 1 || *extent > kMaxExtent) {
    fail("its decoder does not declare the size of axis {} of '{}'", from_end, output.name);
  }
  return *extent;
}

Dim vocabulary_of(const Node& n, const proto::Graph& decoder) {
  if (decoder.inputs.empty() || decoder.outputs.empty())
    fail("its decoder lacks inputs or outputs");
  // The logits may be padded to a rounder length.
  return n.integer("vocab_size", -1) > 0 ? n.positive("vocab_size")
                                         : declared_extent(decoder.outputs[0], -1);
}

}  // namespace

Dim positive_input(const Node& n, std::string_view input) {
  if (!n.has_input(input)) return 1;
  const Dim count = n.dim(input);
  n.builder().require({at_most(1, count), fmt::format("{} is {{}}", input), {count}});
  if (count.as_constant()) return max(count, 1);
  return n.builder().read(nn::scalar(n.builder(), count).value(), {1, INT32_MAX});
}

SearchModel::SearchModel(const Node& n, Dim beams)
    : n_(n),
      decoder_(n.get<proto::Graph>("decoder")),
      beams_(std::move(beams)),
      max_length_(positive_input(n, "max_length")),
      vocabulary_(vocabulary_of(n, decoder_)),
      prompt_(prompt_of(n)),
      shares_buffer_(takes_input(decoder_, "past_sequence_length")),
      has_indirection_(takes_input(decoder_, "cache_indirection")) {
  const Dim& length = prompt_.extent(1);
  n.builder().require({at_most(1, length) & at_most(length + 1, max_length_),
                       "the prompt has {} tokens, and must have from 1 to max_length - 1, or {}",
                       {length, max_length_ - 1}});
  // A sample's beams are all the same so far, so they are computed once.
  first_ = model_type_of(n) == ModelType::Gpt ? read_prompt() : encode();
  if (first_.logits) first_.logits = for_beams(*first_.logits);
  for (Array& x : first_.cache) {
    const Dim room = shares_buffer_ ? max_length_ - x.extent(kCachePositions) : 0;
    x = pad(x, kCachePositions, 0, room, nn::scalar(n.builder(), 0, x.dtype()));
    x = repeat(x, kCacheRows, beams_);
  }
  if (has_indirection_) {
    first_.cache.push_back(nn::full(n.builder(), {prompt_.extent(0) * beams_, max_length_},
                                    Scalar::from_int(DataType::Int32, 0)));
  }
}

Array SearchModel::prompt() const { return for_beams(cast(prompt_, DataType::Int64)); }

Array SearchModel::for_beams(const Array& x) const { return repeat(x, 0, beams_); }

Arrays SearchModel::empty_cache() const {
  return map_each(part(decoder_.outputs, 1), [&](const proto::ValueInfo& present) {
    const Dims one{prompt_.extent(0), declared_extent(present, -3),
                   shares_buffer_ ? max_length_ : 0, declared_extent(present, -1)};
    return nn::full(n_.builder(), model_type_of(n_) == ModelType::Gpt ? joined({2}, one) : one,
                    Scalar::from_int(to_data_type(present.data_type), 0));
  });
}

SearchModel::Named SearchModel::buffer_inputs(const Dim& past, const Array& indirection) const {
  return {{"past_sequence_length", as_int32(nn::vector_of(n_.builder(), {past}))},
          {"beam_width", as_int32(nn::vector_of(n_.builder(), {indirection.extent(1)}))},
          {"cache_indirection", indirection}};
}

SearchModel::Prediction SearchModel::read_prompt() {
  const Array words = words_in(n_, prompt_);
  const Array mask =
      broadcast_to(n_.optional_input("attention_mask").value_or(words), words.shape());
  Named named = buffer_inputs(0, nn::full(n_.builder(), {prompt_.extent(0), 1, max_length_},
                                          Scalar::from_int(DataType::Int32, 0)));
  named.emplace("attention_mask", mask);
  named.emplace("position_ids", (cumsum(words, 1) - 1) * words);
  // These two are as for the first token after the prompt, and `next` moves them on.
  fixed_.emplace("attention_mask", for_beams(mask));
  fixed_.emplace("position_ids", for_beams(sum(words, {1}, nn::Keep::Axes)));
  return call(n_.has("init_decoder") ? n_.get<proto::Graph>("init_decoder") : decoder_, prompt_,
              named, empty_cache());
}

SearchModel::Prediction SearchModel::encode() {
  const auto& encoder = n_.get<proto::Graph>("encoder");
  Arrays inputs{n_["input_ids"]};
  if (model_type_of(n_) == ModelType::T5) {
    // Only padding on the left is masked, since the last token may have the same number.
    const Array unmasked = minimum(cumsum(words_in(n_, n_.of_rank("input_ids", 2)), 1), 1);
    inputs.push_back(n_.optional_input("attention_mask").value_or(unmasked));
    fixed_.emplace("encoder_input_ids", for_beams(inputs[0]));
    fixed_.emplace("encoder_attention_mask", for_beams(inputs[1]));
  }
  if (encoder.inputs.size() > inputs.size()) inputs.push_back(prompt_);
  const Arrays outputs = n_.scope().import_subgraph(encoder, inputs);
  const Arrays repeated = map_each(outputs, [&](const Array& x) { return for_beams(x); });
  if (outputs.empty() || encoder.outputs[0].name != "logits") {
    cross_ = repeated;
    return {std::nullopt, empty_cache()};
  }
  // This kind of encoder has also run the decoder on the prompt.
  const size_t first_cross = 1 + decoder_.outputs.size();
  if (outputs.size() < first_cross) fail("its encoder has too few outputs for its decoder");
  fixed_.emplace("encoder_hidden_states", repeated[1]);
  cross_ = part(repeated, first_cross);
  return {last_logits(outputs[0]), part(outputs, 2, first_cross)};
}

SearchModel::Prediction SearchModel::next(const Array& sequences, const Array& parents,
                                          Arrays cache) const {
  ir::Builder& builder = n_.builder();
  const Dim past = sequences.extent(1) - 1;
  Array indirection =
      nn::full(builder, {sequences.extent(0), max_length_}, Scalar::from_int(DataType::Int32, 0));
  if (has_indirection_) {
    const Array own = as_int32(nn::coordinate(builder, sequences.shape(), 0) % beams_);
    indirection =
        where(less(nn::iota(builder, max_length_), past), gather(cache.back(), {parents}), own);
    cache.pop_back();
  }
  for (Array& x : cache) {
    // This tells the compiler that every layer's cache has the same length.
    if (!shares_buffer_) x = slice(x, kCachePositions, 0, past);
    if (!has_indirection_ && beams_ != 1) x = take(x, parents, kCacheRows);
  }

  Named named = buffer_inputs(past, reshape(indirection, {prompt_.extent(0), beams_, max_length_}));
  Array tokens = slice(sequences, 1, past, 1);
  if (model_type_of(n_) == ModelType::Gpt) {
    const Dim generated = past - prompt_.extent(1);
    named.emplace("position_ids", fixed_.at("position_ids") + generated);
    named.emplace("attention_mask", pad(fixed_.at("attention_mask"), 1, 0, generated + 1,
                                        nn::scalar(builder, 1, DataType::Int32)));
  } else if (const auto& declared = decoder_.inputs.at(0).shape;
             !declared || declared->size() != 2 || declared->back() != proto::Extent(1)) {
    // A decoder that does not say that it takes one token is given them all.
    tokens = sequences;
  }
  named.insert(fixed_.begin(), fixed_.end());
  Prediction result = call(decoder_, as_int32(tokens), named, joined(cache, cross_));
  if (has_indirection_) result.cache.push_back(indirection);
  return result;
}

SearchModel::Prediction SearchModel::call(const proto::Graph& graph, const Array& tokens,
                                          const Named& named, const Arrays& cache) const {
  Arrays inputs{tokens};
  size_t used = 0;
  for (const proto::ValueInfo& input : part(graph.inputs, 1)) {
    const auto found = named.find(input.name);
    if (found == named.end() && used == cache.size()) {
      fail("nothing supplies the input '{}' of its decoder", input.name);
    }
    inputs.push_back(found != named.end() ? found->second : cache[used++]);
  }
  const Arrays outputs = n_.scope().import_subgraph(graph, inputs);
  if (outputs.size() != decoder_.outputs.size()) fail("its decoders' outputs differ in number");
  return {last_logits(outputs[0]), part(outputs, 1)};
}

Array SearchModel::last_logits(const Array& logits) const {
  if (logits.rank() != 3) fail("its logits are {}, not of rank 3", to_string(logits.type()));
  const Array last = select(logits, 1, logits.extent(1) - 1);
  return cast(slice(last, 1, 0, vocabulary_), DataType::Float32);
}

}  // namespace minitvm::onnx
