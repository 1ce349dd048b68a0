#include "quantize/samples.h"

#include <cmath>
#include <random>

#include "base/error.h"
#include "base/scalar.h"
#include "io/npz.h"
#include "train/tensors.h"

namespace minitvm::quantize {
namespace {

constexpr double kUsualShare = 0.1;
constexpr int64_t kSmallSet = 128;

void expect_fit(const Tensor& array, const TensorInfo& input) {
  const Shape sample = part(array.shape(), 1);
  const auto fits = [&](int64_t axis) {
    const auto* extent = std::get_if<int64_t>(&input.shape[axis + 1]);
    return extent == nullptr || *extent == sample[axis];
  };
  if (input.shape.size() != array.shape().size() ||
      !std::ranges::all_of(sequence(0, sample.size()), fits)) {
    const auto wanted = map_each(part(input.shape, 1), [](const Extent& extent) {
      return std::visit([](const auto& kind) { return fmt::format("{}", kind); }, extent);
    });
    fail("the array '{}' has the shape {}: sample 0 is {}, and the model takes [{}]", input.name,
         to_string(array.shape()), to_string(sample), join(wanted));
  }
  if (array.size() == 0)
    fail("the array '{}' has the shape {}: sample 0 is empty", input.name,
         to_string(array.shape()));
  if (is_float(array.dtype()) != is_float(input.dtype)) {
    fail("the array '{}' is {}, and must be {}", input.name, name_of(array.dtype()),
         name_of(input.dtype));
  }
  if (const auto position = io::first_non_finite(array)) {
    fail("the array '{}' holds infinity, in sample {}", input.name,
         io::sample_at(array, *position));
  }
}

io::DataSet open(const Data& data, const std::vector<TensorInfo>& inputs,
                 const FitOptions& options) {
  if (inputs.empty()) fail("the model has no inputs, so it takes no data");
  for (const TensorInfo& input : inputs) {
    if (input.shape.empty())
      fail("the input '{}' is a scalar, with no axis of samples", input.name);
  }
  const auto* path = std::get_if<std::filesystem::path>(&data);
  if (std::error_code ignored; path != nullptr && is_directory(*path, ignored)) {
    if (inputs.size() != 1)
      fail("a folder gives images, and the model has {} inputs", inputs.size());
    return {*path, inputs[0].name,
            io::image_format(inputs[0], options.image_mean, options.image_std)};
  }
  if (!options.image_mean.empty() || !options.image_std.empty()) {
    fail("image_mean and image_std apply only to a folder of images");
  }
  NamedTensors arrays = path == nullptr ? std::get<NamedTensors>(data) : NamedTensors();
  for (const auto& [name, tensor] :
       path == nullptr ? std::vector<io::NamedArray>() : io::read_npz(*path))
    arrays[name] = tensor;
  auto names = map_each(inputs, std::mem_fn(&TensorInfo::name));
  if (arrays.contains(io::kLabels) && !contains(names, io::kLabels))
    names.emplace_back(io::kLabels);
  try {
    io::DataSet set(arrays, names);
    for (const TensorInfo& input : inputs) expect_fit(arrays.at(input.name), input);
    return set;
  } catch (const Error& error) {
    if (path == nullptr) throw;
    fail("'{}': {}", path->string(), error.what());
  }
}

/// The standard's shuffle differs from library to library, but its generator does not.
Ints shuffled(int64_t count) {
  Ints order = sequence(0, count);
  std::mt19937_64 random(static_cast<uint64_t>(count));
  for (int64_t i = count; i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  return order;
}

/// The last, or the second of an image's.
size_t class_axis(const Shape& shape) { return shape.size() > 3 ? 1 : shape.size() - 1; }

bool has_classes(const Tensor& output) {
  return is_float(output.dtype()) && output.shape().size() > 1 &&
         output.shape()[class_axis(output.shape())] > 1;
}

std::vector<float> answers_in(const Tensor& output, bool picks) {
  Tensor floats = training::converted(output, DataType::Float32);
  const std::span values = floats.values<float>();
  if (!picks) return {values.begin(), values.end()};
  const Shape& shape = output.shape();
  const int64_t classes = shape[class_axis(shape)];
  const int64_t inner = std::accumulate(shape.begin() + class_axis(shape) + 1, shape.end(),
                                        int64_t{1}, std::multiplies());
  std::vector<float> picked;
  for (int64_t i = 0; i < output.size() / classes; ++i) {
    const float* scores = &values[(i / inner * classes * inner) + (i % inner)];
    int64_t best = 0;
    for (int64_t c = 1; c < classes; ++c)
      best = scores[c * inner] > scores[best * inner] ? c : best;
    picked.push_back(static_cast<float>(best));
  }
  return picked;
}

double percent_equal(const std::vector<float>& a, const std::vector<float>& b) {
  return 100 *
         std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(), std::equal_to()) /
         static_cast<double>(a.size());
}

}  // namespace

double squared_distance(const Tensor& rounded, const Tensor& exact) {
  if (rounded.shape() != exact.shape()) return INFINITY;
  const std::vector<float> a = answers_in(rounded, false);
  const std::vector<float> b = answers_in(exact, false);
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += std::isfinite(b[i]) ? std::pow(a[i] - b[i], 2) : 0;
  return std::isnan(total) ? INFINITY : total;
}

Samples::Samples(const Data& data, const Graph& model, const precision::QuantizationConfig& config)
    : inputs_(model.inputs()), data_(open(data, inputs_, config.fit)), progress_(config.progress) {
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
  calibration = part(order, 0, std::clamp<int64_t>(count, 1, size));
  judged = calibration.size() == order.size() ? order : part(order, calibration.size());

  for (const TensorInfo& input : inputs_) {
    if (const auto* extent = std::get_if<int64_t>(input.shape.data())) fixed_batch_ = *extent;
  }
  if (fixed_batch_ == 0) fail("the model takes batches of no samples");
  // The inputs' size is the only hint of what the activations will take.
  int64_t bytes = 1;
  for (const auto& [name, array] : data_.empty_batch(1)) bytes += array.bytes();
  batch_size_ = fixed_batch_.value_or(std::clamp<int64_t>((1 << 20) / bytes, 1, 8));
  few = part(calibration, 0, std::clamp<int64_t>((8 << 20) / bytes, 8, 64));
}

void Samples::for_each_batch(const Ints& samples, const std::string& activity,
                             const Visit& visit) const {
  for (size_t first = 0; first < samples.size(); first += batch_size_) {
    if (progress_)
      progress_(activity, static_cast<double>(first) / static_cast<double>(samples.size()));
    const Ints some = part(samples, first, first + batch_size_);
    visit(batch(some), some);
  }
}

NamedTensors Samples::one() const { return batch({calibration[0]}); }

NamedTensors Samples::arrays(const Ints& samples) const {
  NamedTensors all = data_.empty_batch(std::ssize(samples));
  data_.read(samples, all);
  return all;
}

const Tensor* Samples::labels() const {
  const auto found = data_.arrays().find(io::kLabels);
  return found == data_.arrays().end() ? nullptr : &found->second;
}

NamedTensors Samples::batch(Ints samples) const {
  for (size_t i = 0; std::ssize(samples) < fixed_batch_.value_or(0); ++i)
    samples.push_back(samples[i]);
  const NamedTensors all = arrays(samples);
  NamedTensors inputs;
  for (const TensorInfo& input : inputs_)
    inputs[input.name] = training::converted(all.at(input.name), input.dtype);
  return inputs;
}

Judge::Judge(const Samples& samples, Ints judged, const Run& original)
    : samples_(samples), judged_(std::move(judged)), expected_(answers(original, &has_classes_)) {
  if (expected_.empty()) fail("the model's first output is empty, so there is nothing to judge");
  if (const Tensor* labels = samples.labels(); labels != nullptr && has_classes_) {
    const int64_t each = labels->size() / labels->shape()[0];
    const bool is_one_hot =
        std::cmp_not_equal(each * judged_.size(), expected_.size()) && has_classes(*labels);
    const std::vector<float> all = answers_in(*labels, is_one_hot);
    const size_t length = all.size() / labels->shape()[0];
    for (const int64_t sample : judged_)
      append(labels_, part(all, sample * length, (sample + 1) * length));
    if (labels_.size() != expected_.size()) {
      fail(
          "the array 'labels' has the shape {}: sample 0 has {} labels, and the model gives {} "
          "answers",
          to_string(labels->shape()), length, expected_.size() / judged_.size());
    }
  }
  original_ = score(expected_);
}

std::vector<float> Judge::answers(const Run& run, bool* picks) const {
  std::vector<float> all;
  samples_.for_each_batch(
      judged_, "judging", [&](const NamedTensors& inputs, std::span<const int64_t> samples) {
        const Tensor output = run(inputs);
        *picks = has_classes(output);
        const std::vector<float> some = answers_in(output, *picks);
        append(all,
               part(some, 0, some.size() * samples.size() / inputs.begin()->second.shape()[0]));
      });
  return all;
}

Score Judge::score(const Run& run) const {
  bool picks = false;
  return score(answers(run, &picks));
}

Score Judge::score(const std::vector<float>& answers) const {
  // A size that depends on the data may have changed.
  if (answers.size() != expected_.size())
    return {labels_.empty() ? std::nullopt : std::optional(0.0), 0};
  if (has_classes_) {
    return {labels_.empty() ? std::nullopt : std::optional(percent_equal(answers, labels_)),
            percent_equal(answers, expected_)};
  }
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < answers.size(); ++i) {
    if (!std::isfinite(expected_[i])) continue;
    signal += std::pow(expected_[i], 2);
    noise += std::pow(answers[i] - expected_[i], 2);
  }
  if (noise == 0) return {};
  return {.agreement = noise < signal ? 100 * (1 - std::sqrt(noise / signal)) : 0};
}

double Judge::drop(const Score& score) const {
  return score.accuracy && original_.accuracy ? *original_.accuracy - *score.accuracy
                                              : 100 - score.agreement;
}

}  // namespace minitvm::quantize
