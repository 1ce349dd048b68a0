#include "jobs/tune/harness.h"

#include <fmt/core.h>

#include <cmath>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "jobs/tune/trial_program.h"
#include "jobs/tune/worker.h"
#include "support/base/checked.h"
#include "support/base/machine.h"
#include "support/base/stopwatch.h"
#include "support/base/tensor.h"

namespace minitvm::tuning {
namespace {

constexpr int64_t kGuardBytes = 4096;
/// Guard zones hold a small float, since adding to a NaN or a huge number would leave no trace.
constexpr std::byte kGuardFill{0x3c};
/// Starting threads, touching new pages and the timer's own ticks all count as a run's time.
constexpr double kSlackSeconds = 0.05;

/// The poison byte makes floats NaN or huge. Samples alternate between two bytes, since either
/// might happen to give the right integer.
int poison_for(size_t sample) { return sample % 2 == 0 ? 0xff : 0x7f; }

std::byte* bytes_in(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.data()));
}

Tensor view_into(const Tensor& storage, int64_t offset, DataType dtype, const Shape& shape) {
  return {dtype, shape, std::shared_ptr<void>(std::shared_ptr<void>(), bytes_in(storage) + offset)};
}

minitvm_tensor as_bytes(const Tensor& tensor) {
  return {bytes_in(tensor), MINITVM_UINT8, 1, {tensor.bytes()}};
}

/// Copies with non-temporal stores where the processor has them, so that the copy is in main memory
/// and in no cache.
void copy_past_caches(std::byte* to, const Tensor& from) {
#ifdef __SSE2__
  const auto* source = static_cast<const __m128i*>(from.data());
  for (size_t i = 0; i < from.bytes() / sizeof(__m128i); ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i, _mm_load_si128(source + i));
  }
  _mm_sfence();
#else
  std::memcpy(to, from.data(), from.bytes());
#endif
}

std::vector<Tensor> room_for_results(const Task& task, const std::vector<Sample>& samples) {
  return map_each(sequence(0, task.stages().params.size()), [&](int64_t param) {
    if (!is_written(task.stages().params[param])) return Tensor();
    int64_t bytes = 0;
    for (const Sample& sample : samples) bytes = std::max(bytes, sample.params[param].bytes());
    return Tensor(DataType::UInt8, {bytes + (2 * kGuardBytes)});
  });
}

}  // namespace

Harness::Harness(const Task& task, std::vector<Sample> samples, std::string_view reference)
    : task_(task),
      samples_(std::move(samples)),
      written_(room_for_results(task, samples_)),
      reference_(load(reference)) {
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    reference_seconds_ = reset_and_run(reference_, sample);
    expected_.push_back(map_each(sequence(0, written_.size()), [&](int64_t param) {
      return written_[param].size() == 0 ? Tensor() : copy_of(result(sample, param));
    }));
  }
}

Harness::Result Harness::check_and_time(std::string_view library, double incumbent, double limit) {
  constexpr double kLoadingSeconds = 10;
  constexpr double kFarBehind = 2;
  limit_processor_time(kLoadingSeconds);
  Candidate candidate = load(library);
  std::vector<double> times;
  for (size_t sample = 0; sample < samples_.size(); ++sample) {
    limit_processor_time((limit + kSlackSeconds) * task_.options().threads);
    times.push_back(reset_and_run(candidate, sample));
    limit_processor_time(0);
    if (std::string fault = fault_in(sample); !fault.empty()) return {std::move(fault)};
  }
  const double least = std::ranges::min(times);
  const int64_t repeats = least > kFarBehind * incumbent ? 1 : task_.options().repeats;
  return {.seconds = time(candidate, repeats, least, limit)};
}

double Harness::time_reference(int64_t repeats) {
  reference_seconds_ = time(reference_, repeats, reference_seconds_, INFINITY);
  return reference_seconds_;
}

Harness::Candidate Harness::load(std::string_view file) {
  const auto library = Library::in_memory(file);
  const Extent bytes = library->inputs()[kWeightsInput].shape[0];
  Candidate candidate{Context(library, task_.options().threads),
                      Tensor(DataType::UInt8, {std::get<int64_t>(bytes)})};
  const Sample& first = samples_.front();
  const Tensor numbers = Tensor::of<int64_t>(
      {std::ssize(first.sizes) + 1}, joined({static_cast<int64_t>(Phase::Prepare)}, first.sizes));
  const auto inputs = map_each(joined({numbers, candidate.weights}, first.params), as_bytes);
  candidate.context.run_in_place(inputs.data(), nullptr);
  return candidate;
}

double Harness::run(Candidate& candidate, size_t sample, const Tensor& weights) {
  const auto& [sizes, params] = samples_[sample];
  const Tensor numbers = Tensor::of<int64_t>({std::ssize(sizes) + 1},
                                             joined({static_cast<int64_t>(Phase::Run)}, sizes));
  std::vector<minitvm_tensor> inputs{as_bytes(numbers), as_bytes(weights)};
  for (size_t param = 0; param < params.size(); ++param) {
    inputs.push_back(as_bytes(written_[param].size() > 0 ? result(sample, param) : params[param]));
  }
  if (machine_of(task_.options().target).device) {
    mt_site_profile events{};
    candidate.context.run_in_place(inputs.data(), nullptr, &events);
    return static_cast<double>(events.nanoseconds) * 1e-9;
  }
  const Stopwatch clock;
  candidate.context.run_in_place(inputs.data(), nullptr);
  return clock.seconds();
}

double Harness::reset_and_run(Candidate& candidate, size_t sample) {
  for (size_t param = 0; param < written_.size(); ++param) {
    if (written_[param].size() == 0) continue;
    const Tensor& start = samples_[sample].params[param];
    std::byte* inside = bytes_in(result(sample, param));
    std::fill_n(inside - kGuardBytes, kGuardBytes, kGuardFill);
    std::fill_n(inside + start.bytes(), kGuardBytes, kGuardFill);
    if (is_passed(task_.stages().params[param])) {
      std::copy_n(bytes_in(start), start.bytes(), inside);
    } else {
      std::memset(inside, poison_for(sample), start.bytes());
    }
  }
  return run(candidate, sample, candidate.weights);
}

std::string Harness::fault_in(size_t sample) const {
  const DataType coarsest = coarsest_float(task_.stages());
  for (size_t param = 0; param < written_.size(); ++param) {
    if (written_[param].size() == 0) continue;
    const std::string& name = task_.stages().params[param]->name;
    const Tensor made = result(sample, param);
    const auto is_intact = [](const std::byte* guard) {
      return std::count(guard, guard + kGuardBytes, kGuardFill) == kGuardBytes;
    };
    if (!is_intact(bytes_in(made) - kGuardBytes) || !is_intact(bytes_in(made) + made.bytes())) {
      return fmt::format("it writes outside '{}'", name);
    }
    const std::string fault = mismatch(made, expected_[sample][param], coarsest);
    if (!fault.empty()) return fmt::format("in '{}', {}", name, fault);
  }
  return "";
}

Tensor Harness::result(size_t sample, size_t param) const {
  const Tensor& like = samples_[sample].params[param];
  return view_into(written_[param], kGuardBytes, like.dtype(), like.shape());
}

/// The time is the mean over the samples of each one's lower quartile, since whatever else the
/// machine does only ever adds time. Runs follow each other closely, which keeps the threads awake
/// as a model does.
double Harness::time(Candidate& candidate, int64_t repeats, double expected, double limit) {
  constexpr double kLeastSeconds = 1e-3;
  constexpr int64_t kMostRuns = 100;
  constexpr double kWorthWarming = 5e-3;
  const auto sets = std::ssize(samples_);
  const auto filling = static_cast<int64_t>(kLeastSeconds / std::max(expected, 1e-7));
  const int64_t runs = round_up(std::max(repeats, std::min(filling, kMostRuns)), sets);
  const std::vector<Tensor> weights = task_.options().cold_constants
                                          ? cold_copies(candidate.weights, runs)
                                          : std::vector{candidate.weights};
  limit_processor_time((limit * static_cast<double>(runs + 1) + kSlackSeconds) *
                       task_.options().threads);
  if (expected < kWorthWarming) run(candidate, sets - 1, candidate.weights);
  std::vector<std::vector<double>> times(sets);
  for (int64_t i = 0; i < runs; ++i) {
    times[i % sets].push_back(run(candidate, i % sets, weights[i % weights.size()]));
  }
  double total = 0;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    total += each[each.size() / 4];
  }
  return total / static_cast<double>(sets);
}

/// Makes copies of the weights that are in no cache. There is one for each run, or else enough that
/// they evict each other.
std::vector<Tensor> Harness::cold_copies(const Tensor& weights, int64_t count) {
  constexpr int64_t kBeyondCaches = 64 << 20;
  if (weights.size() == 0) return {weights};
  count = std::min(count, ceil_div(kBeyondCaches, weights.bytes()));
  if (cold_.bytes() < count * weights.bytes()) {
    cold_ = Tensor(DataType::UInt8, {count * weights.bytes()});
  }
  return map_each(sequence(0, count), [&](int64_t i) {
    Tensor copy = view_into(cold_, i * weights.bytes(), DataType::UInt8, weights.shape());
    copy_past_caches(bytes_in(copy), weights);
    return copy;
  });
}

}  // namespace minitvm::tuning
