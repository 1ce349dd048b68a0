#include "compile/library/language_model.h"

#include <cmath>
#include <random>

#include "support/base/error.h"
#include "support/base/progress.h"

namespace minitvm {
namespace {

const mt_language_model& language_model_in(const Library& library) {
  library.api();  // which explains a library for another architecture
  if (library.language_model() == nullptr) fail("the model was not compiled as a language model");
  return *library.language_model();
}

minitvm_sampler sampler_for(const GenerateOptions& options) {
  if (options.max_new_tokens < 0)
    fail("max_new_tokens must be at least 0, not {}", options.max_new_tokens);
  if (!std::isfinite(options.temperature) || options.temperature < 0) {
    fail("temperature must be at least 0 and finite, not {}", options.temperature);
  }
  if (options.top_k.value_or(1) < 1) fail("top_k must be at least 1, not {}", *options.top_k);
  if (const double p = options.top_p.value_or(1); !(p > 0 && p <= 1)) {
    fail("top_p must be above 0 and at most 1, not {}", p);
  }
  std::random_device entropy;
  return {options.temperature, options.top_k.value_or(0), options.top_p.value_or(0),
          options.seed ? *options.seed : std::uniform_int_distribution<uint64_t>()(entropy)};
}

}  // namespace

LanguageModel::State::State(Executable model, const CompiledModel& compiled)
    : executable(std::move(model)),
      api(language_model_in(compiled.library())),
      context(compiled.new_context()) {}

LanguageModel::LanguageModel(const Executable& executable)
    : state_(std::make_shared<State>(executable, compiled_model_of(executable))) {}

const Executable& LanguageModel::executable() const { return state_of(*this).executable; }
int64_t LanguageModel::vocabulary_size() const { return state_of(*this).api.decoder->vocabulary; }
int64_t LanguageModel::max_length() const { return state_of(*this).api.decoder->max_length; }

int64_t LanguageModel::length() const {
  State& state = state_of(*this);
  const std::scoped_lock lock(state.mutex);
  return state.api.length(state.context.get());
}

Tensor LanguageModel::feed(std::span<const int64_t> tokens, int64_t positions) {
  State& state = state_of(*this);
  // The library refuses more than this, and no memory should be taken before it does.
  const int64_t most = std::ssize(tokens) > max_length() ? 0 : std::ssize(tokens);
  Tensor logits(DataType::Float32, {std::clamp<int64_t>(positions, 0, most), vocabulary_size()});
  // An exception must not pass through the library's C code.
  std::exception_ptr interruption;
  const mt_progress progress = [](void* thrown, double done) {
    try {
      report_progress("reading the prompt", done);
      return 0;
    } catch (...) {
      *static_cast<std::exception_ptr*>(thrown) = std::current_exception();
      return 1;
    }
  };
  state.call(state.api.feed, tokens.data(), std::ssize(tokens), static_cast<float*>(logits.data()),
             positions, progress, &interruption);
  if (interruption) std::rethrow_exception(interruption);
  return logits;
}

LanguageModel::Generation LanguageModel::generate(std::span<const int64_t> prompt,
                                                  const GenerateOptions& options) {
  const minitvm_sampler first = sampler_for(options);
  if (options.max_new_tokens > max_length() - length() - std::ssize(prompt)) {
    fail(
        "too many tokens: a prompt of {} and {} new ones, after {}, would pass the max_length of "
        "{}",
        prompt.size(), options.max_new_tokens, length(), max_length());
  }
  if (!prompt.empty()) feed(prompt, 0);
  return [state = state_, epoch = ++state_->epoch, sampler = first, stop = options.stop,
          left = options.max_new_tokens]() mutable -> std::optional<int64_t> {
    if (left > 0 && state->epoch != epoch)
      fail(
          "this generation cannot go on, since the sequence has been rewound or another has begun");
    int64_t token = 0;
    const bool has_token = left > 0 && state->call(state->api.generate, &sampler, stop.data(),
                                                   std::ssize(stop), &token, 1) == 1;
    left = has_token ? left - 1 : 0;
    return has_token ? std::optional(token) : std::nullopt;
  };
}

void LanguageModel::rewind(int64_t length) {
  State& state = state_of(*this);
  state.call(state.api.rewind, length);
  ++state.epoch;
}

}  // namespace minitvm
