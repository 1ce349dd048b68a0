#include "jobs/quantize/samples.h"

#include <cmath>
#include <random>
#include <set>

#include "jobs/quantize/settings.h"
#include "jobs/train/data.h"
#include "support/base/conversion.h"
#include "support/base/error.h"
#include "support/base/hash.h"
#include "support/base/tensor.h"
#include "support/io/npz.h"

namespace minitvm::quantize {
namespace {

constexpr double kUsualShare = 0.1;
constexpr int64_t kSmallSet = 128;

void expect_fit(const io::DataSet& data, const TensorInfo& input, bool is_unbatched) {
  const io::LazyArray& array = data.arrays().at(input.name);
  const std::vector<Extent> wanted = is_unbatched ? input.shape : part(input.shape, 1);
  const auto fits = [](const Extent& extent, int64_t given) {
    return std::holds_alternative<std::string>(extent) || extent == Extent(given);
  };
  const auto extent_text = [](const Extent& extent) {
    return std::visit([](const auto& kind) { return fmt::format("{}", kind); }, extent);
  };
  for (int64_t i = 0; i < std::max<int64_t>(std::ssize(array.ragged), 1); ++i) {
    const Shape sample = array.shape_of(i);
    const std::string whole =
        array.ragged.empty() ? " has the shape " + to_string(array.shape) : "";
    if (!std::ranges::equal(wanted, sample, fits)) {
      fail("the array '{}'{}: sample {} is {}, and the model takes [{}]", input.name, whole, i,
           to_string(sample), join(map_each(wanted, extent_text)));
    }
    if (contains(sample, 0) && !is_unbatched)
      fail("the array '{}'{}: sample {} is empty", input.name, whole, i);
  }
  if (is_float(array.dtype) != is_float(input.dtype)) {
    fail("the array '{}' is {}, and must be {}", input.name, name_of(array.dtype),
         name_of(input.dtype));
  }
  // A folder's pixels are finite.
  if (!is_float(array.dtype) || data.is_folder()) return;
  data.for_each_piece(input.name, [&](const Tensor& piece, int64_t first) {
    if (const auto position = io::first_non_finite(piece)) {
      fail("the array '{}' holds infinity, in sample {}", input.name,
           first + io::sample_at(piece, *position));
    }
  });
}

io::DataSet open(const Data& data, const std::vector<TensorInfo>& inputs,
                 const precision::QuantizationConfig& config) {
  if (inputs.empty()) fail("the model has no inputs, so it takes no data");
  using enum training::SpareLabels;
  io::DataSet set =
      training::open_data(data, inputs, map_each(inputs, std::mem_fn(&TensorInfo::name)),
                          relies_on_labels(config) ? Taken : IfNumbers, config.fit);
  const training::InputNames unbatched = training::unbatched_inputs(inputs, set.arrays());
  for (const TensorInfo& input : inputs)
    training::naming_file(data, [&] { expect_fit(set, input, unbatched.contains(input.name)); });
  return set;
}

bool has_array(const Data& data, const std::string& name) {
  const auto is_in = [&](const auto& arrays) {
    return arrays.contains(name) || arrays.contains(name + "/0");
  };
  if (const auto* arrays = std::get_if<NamedTensors>(&data)) return is_in(*arrays);
  const auto is_wanted = [&](const std::string& other) { return other == name; };
  return is_in(io::open_npz(std::get<std::filesystem::path>(data), is_wanted));
}

std::vector<TensorInfo> inputs_in(const Data& data, const Graph& model,
                                  const std::optional<state::DecoderInputs>& decoder) {
  if (!decoder) return model.inputs();
  std::vector<TensorInfo> inputs{{decoder->tokens_name, DataType::Int64, {"samples", "tokens"}}};
  if (has_array(data, decoder->mask_name)) {
    inputs.push_back({decoder->mask_name, DataType::Int64, inputs[0].shape});
  }
  return inputs;
}

/// The standard's shuffle differs from library to library, but its generator does not.
Ints shuffled(int64_t count) {
  Ints order = sequence(0, count);
  std::mt19937_64 random(static_cast<uint64_t>(count));
  for (int64_t i = count; i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  return order;
}

}  // namespace

Samples::Samples(const Data& data, const Graph& model, const precision::QuantizationConfig& config,
                 std::optional<state::DecoderInputs> decoder)
    : config_(config),
      decoder_(std::move(decoder)),
      inputs_(inputs_in(data, model, decoder_)),
      data_(open(data, inputs_, config)),
      unbatched_(training::unbatched_inputs(inputs_, data_.arrays())),
      fixed_batch_(training::fixed_batch_of(inputs_, unbatched_)) {
  const int64_t size = data_.size();
  const auto share = [&](double part) {
    return static_cast<int64_t>(std::ceil((part * static_cast<double>(size)) - 1e-9));
  };
  int64_t count = config.calibration_share ? share(*config.calibration_share)
                                           : std::max(share(kUsualShare), kSmallSet);
  if (config.max_drop) {
    if (!config.calibration_share) count = std::min(count, size / 2);
    if (count == 0 || count >= size) {
      fail("a budget is judged on samples that are not calibrated on, and none of the {} is left",
           size);
    }
  }
  const Ints order = shuffled(size);
  const size_t drawn = draw_calibration(order, std::clamp<int64_t>(count, 1, size));
  const bool has_few_left = drawn > std::max(calibration.size(), order.size() / 2);
  judged = has_few_left || drawn == order.size() ? order : part(order, drawn);
  trained = sequence(0, size);
  if (config.max_drop && config.mode == precision::QuantizationMode::Qat) {
    judged.resize(std::min(judged.size(), calibration.size()));
    trained = joined(part(order, 0, drawn), part(order, drawn + judged.size()));
  }

  if (fixed_batch_ == 0) fail("the model takes batches of no samples");
  if (fixed_batch_ > 1 && data_.is_ragged()) {
    fail("the samples differ in shape, and the model takes {} at a time", *fixed_batch_);
  }
  // The inputs' size is the only hint of what the activations will take.
  int64_t bytes = 1;
  for (const auto& [name, array] : data_.empty_batch(1)) bytes += array.bytes();
  batch_size_ = fixed_batch_.value_or(std::clamp<int64_t>((1 << 20) / bytes, 1, 8));
  if (data_.is_ragged() || !unbatched_.empty()) batch_size_ = 1;
  few = part(calibration, 0, std::clamp<int64_t>((8 << 20) / bytes, 8, 64));
  if (!decoder_) return;
  batch_size_ = 1;
  few = part(calibration, 0, 1);
  training::naming_file(data, [&] {
    for (int64_t sample = 0; sample < size; ++sample) tokens_of(sample);
  });
}

/// A repeated sample, such as silence, says nothing new about the ranges, so others take its place.
/// Under a budget, the search for those leaves half of the samples to be judged on.
size_t Samples::draw_calibration(const Ints& order, size_t count) {
  std::set<std::string> seen;
  Ints repeats;
  const size_t most = config_.max_drop ? std::max(count, order.size() / 2) : order.size();
  size_t drawn = 0;
  for (; calibration.size() < count && drawn < most; ++drawn) {
    std::string digests;
    for (const TensorInfo& input : inputs_) {
      Tensor sample =
          converted(data_.read(input.name, std::span(order).subspan(drawn, 1)), DataType::Float32);
      for (float& x : sample.values<float>()) x += 0.0F;  // which makes 0 of -0
      digests += digest(sample.data(), sample.bytes());
    }
    (seen.insert(digests).second ? calibration : repeats).push_back(order[drawn]);
  }
  append(calibration, part(repeats, 0, count - calibration.size()));
  return drawn;
}

void Samples::for_each_batch(const Ints& samples, const std::string& activity,
                             const Visit& visit) const {
  for (size_t first = 0; first < samples.size(); first += batch_size_) {
    report_progress(config_, activity, first, samples.size());
    const Ints some = part(samples, first, first + batch_size_);
    visit(batch(some), some);
  }
}

NamedTensors Samples::one() const { return decoder_ ? small_batch() : batch({calibration[0]}); }

NamedTensors Samples::small_batch() const {
  constexpr size_t kTokens = 128;
  return decoder_ ? decoder_->for_tokens(part(tokens_of(calibration[0]), 0, kTokens))
                  : batch(part(calibration, 0, batch_size_));
}

Ints Samples::tokens_of(int64_t sample) const {
  const auto row = [&](const TensorInfo& input) {
    return converted(data_.read(input.name, Ints{sample}), DataType::Int64);
  };
  const Tensor all = row(inputs_[0]);
  const Tensor mask = row(inputs_.back());
  if (mask.size() != all.size()) fail("the mask and the tokens differ in length");
  Ints tokens;
  for (int64_t i = 0; i < all.size(); ++i) {
    if (inputs_.size() > 1 && mask.values<int64_t>()[i] == 0) continue;
    const int64_t token = tokens.emplace_back(all.values<int64_t>()[i]);
    if (token < 0 || token >= decoder_->vocabulary) {
      fail("sample {} holds the token id {}, which is outside the vocabulary of {}", sample, token,
           decoder_->vocabulary);
    }
  }
  if (std::ssize(tokens) > decoder_->most_tokens) {
    fail("sample {} has {} tokens, and the model takes at most {} at a time", sample, tokens.size(),
         decoder_->most_tokens);
  }
  if (tokens.size() < 2) fail("sample {} has fewer than two tokens", sample);
  return tokens;
}

NamedTensors Samples::batch(Ints samples) const {
  if (decoder_) return decoder_->for_tokens(tokens_of(samples.at(0)));
  for (size_t i = 0; std::ssize(samples) < fixed_batch_.value_or(0); ++i)
    samples.push_back(samples[i]);
  NamedTensors inputs;
  for (const TensorInfo& input : inputs_) {
    const bool is_unbatched = unbatched_.contains(input.name);
    inputs[input.name] = converted(
        is_unbatched ? data_.sample(input.name, samples[0]) : data_.read(input.name, samples),
        input.dtype);
  }
  return inputs;
}

}  // namespace minitvm::quantize
