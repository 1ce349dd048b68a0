#include "jobs/train/options.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "support/base/choice.h"
#include "support/base/containers.h"
#include "support/base/data_type.h"
#include "support/base/error.h"

namespace minitvm::training {
namespace {

using Names = std::vector<std::string>;

/// In the order of the enums.
Names optimizer_names() { return {"sgd", "adam", "adamw"}; }
Names schedule_names() { return {"constant", "linear", "cosine", "step"}; }

void expect(bool holds, std::string_view name, double value, std::string_view rule) {
  if (!holds || !std::isfinite(value)) fail("{} must be {}, not {}", name, rule, value);
}
void expect_positive(std::string_view name, double value) {
  expect(value > 0, name, value, "above 0");
}
void expect_at_least(std::string_view name, auto value, int least) {
  expect(value >= least, name, static_cast<double>(value), fmt::format("at least {}", least));
}
void expect_fraction(std::string_view name, double value) {
  expect(value >= 0 && value < 1, name, value, "at least 0 and below 1");
}

std::string text_of(const auto& value) { return fmt::format("{}", value); }
template <class T>
std::string text_of(const std::optional<T>& value) {
  return value ? text_of(*value) : "none";
}

}  // namespace

void validate(const TrainOptions& options) {
  expect_at_least("lr", options.lr, 0);
  expect_fraction("momentum", options.momentum);
  if (options.momentum != 0 && options.optimizer != Optimizer::Sgd) {
    fail("momentum is an option of sgd; Adam has beta1");
  }
  if (options.nesterov && options.momentum == 0) fail("nesterov needs sgd with momentum");
  expect_fraction("beta1", options.beta1);
  expect_fraction("beta2", options.beta2);
  expect_positive("epsilon", options.epsilon);
  expect_at_least("weight_decay", weight_decay_of(options), 0);
  expect_at_least("warmup_steps", options.warmup_steps, 0);
  expect_at_least("decay_steps", options.decay_steps.value_or(1), 1);
  if (options.schedule == LrSchedule::Step && !options.decay_steps) {
    fail("the step schedule needs decay_steps");
  }
  expect_positive("gamma", options.gamma);
  expect_positive("clip_norm", options.clip_norm.value_or(1));
  expect_at_least("accumulate", options.accumulate, 1);
  expect_at_least("classes", options.classes.value_or(1), 1);
  expect_at_least("memory_limit", options.memory_limit.value_or(0), 0);
  if (!options.compile.shapes.empty() || !options.compile.dims.empty()) {
    fail("in training, shapes and sizes come from the data and cannot be given");
  }
}

void validate(const FitOptions& options) {
  expect_at_least("epochs", options.epochs, 0);
  expect_at_least("batch_size", options.batch_size.value_or(1), 1);
  expect_at_least("checkpoint_every", options.checkpoint_every.value_or(1), 1);
  for (const double mean : options.image_mean) expect(true, "image_mean", mean, "finite");
  for (const double spread : options.image_std) expect_positive("image_std", spread);
  if ((options.resume || options.checkpoint_every) && !options.checkpoint) {
    fail("{} needs the path of a checkpoint", options.resume ? "resume" : "checkpoint_every");
  }
}

void validate(const precision::LossScalerOptions& options) {
  using Limits = std::numeric_limits<float>;
  expect(options.initial_scale >= Limits::min() && options.initial_scale <= Limits::max(),
         "the loss scale", options.initial_scale, "a float32 above 0");
  expect_at_least("growth_interval", options.growth_interval, 1);
  expect_at_least("growth_factor", options.growth_factor, 1);
  expect(options.backoff_factor > 0 && options.backoff_factor <= 1, "backoff_factor",
         options.backoff_factor, "above 0 and at most 1");
}

void validate(const precision::MixedTrainingOptions& options) {
  expect_positive("clip_norm", options.clip_norm.value_or(1));
  expect_at_least("max_skips", options.max_skips, 1);
}

Optimizer parse_optimizer(std::string_view name) {
  return static_cast<Optimizer>(position_of(name, "optimizer", optimizer_names()));
}

LrSchedule parse_schedule(std::string_view name) {
  return static_cast<LrSchedule>(position_of(name, "schedule", schedule_names()));
}

double weight_decay_of(const TrainOptions& options) {
  return options.weight_decay.value_or(options.optimizer == Optimizer::AdamW ? 0.01 : 0);
}

double lr_factor(const TrainOptions& options, int64_t updates) {
  const auto ratio = [](int64_t a, int64_t b) { return double(a) / double(b); };
  const int64_t warmup = options.warmup_steps;
  if (options.schedule != LrSchedule::Constant && !options.decay_steps) {
    fail("outside fit, a learning rate that falls needs decay_steps");
  }
  if (updates < warmup) return ratio(updates + 1, warmup);
  const int64_t steps = options.decay_steps.value_or(1);
  const double done = updates >= steps ? 1 : ratio(updates - warmup, steps - warmup);
  switch (options.schedule) {
    case LrSchedule::Constant: return 1;
    case LrSchedule::Linear: return 1 - done;
    case LrSchedule::Cosine: return (1 + std::cos(std::numbers::pi * done)) / 2;
    case LrSchedule::Step:
      return std::pow(options.gamma, std::floor(ratio(updates - warmup, steps)));
  }
  fail("unknown schedule {}", static_cast<int>(options.schedule));
}

Identity identity_of(const TrainOptions& options) {
  return {{"optimizer", optimizer_names().at(static_cast<size_t>(options.optimizer))},
          {"lr", text_of(options.lr)},
          {"momentum", text_of(options.momentum)},
          {"nesterov", text_of(options.nesterov)},
          {"beta1", text_of(options.beta1)},
          {"beta2", text_of(options.beta2)},
          {"epsilon", text_of(options.epsilon)},
          {"weight_decay", text_of(weight_decay_of(options))},
          {"schedule", schedule_names().at(static_cast<size_t>(options.schedule))},
          {"warmup_steps", text_of(options.warmup_steps)},
          {"gamma", text_of(options.gamma)},
          {"clip_norm", text_of(options.clip_norm)},
          {"accumulate", text_of(options.accumulate)},
          {"memory_limit", text_of(options.memory_limit)},
          {"seed", text_of(options.seed)}};
}

Identity identity_of(const precision::LossScalerOptions& options) {
  return {{"loss_scale", text_of(options.initial_scale)},
          {"dynamic_scale", text_of(options.dynamic)},
          {"growth_interval", text_of(options.growth_interval)},
          {"growth_factor", text_of(options.growth_factor)},
          {"backoff_factor", text_of(options.backoff_factor)}};
}

}  // namespace minitvm::training
