#include "jobs/train/options.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "support/base/error.h"

namespace minitvm {
namespace {

OptionRange decay_rate() { return {0, std::nextafter(1.0, 0.0), "at least 0 and below 1"}; }

/// The rows that say how a dynamic loss scale changes, which two structs have.
OptionTable scaling_options(auto& o) {
  return {{"growth_interval",
           &o.growth_interval,
           "The scale grows after this many steps in a row without overflow",
           {.range = at_least(1)}},
          {"growth_factor",
           &o.growth_factor,
           "The factor by which the scale grows",
           {.range = at_least(1)}},
          {"backoff_factor",
           &o.backoff_factor,
           "The factor by which an overflow shrinks the scale",
           {.range = OptionRange{above(0).least, 1, "above 0 and at most 1"}}}};
}

}  // namespace

// checkpoint.cpp adds the options that are not in the key to a run's identity itself: the loss and
// `decay_steps` directly, and the others through the model and the list of its trained weights.
OptionTable options_of(TrainOptions& o) {
  const CustomMember loss = custom(
      o.loss, [&o] { return std::get<std::string>(o.loss); },
      [&o](std::string_view name) { o.loss = std::string(name); });
  return {
      {"loss",
       loss,
       "cross-entropy, binary-cross-entropy, mse, next-token, an output's name, or a model",
       {.is_in_key = false}},
      {"ignore_index", &o.ignore_index, "The class number that marks a label to leave out"},
      {"optimizer", one_of(o.optimizer, {"sgd", "adam", "adamw"}), "The optimizer"},
      {"lr", &o.lr, "The learning rate", {.placeholder = "RATE", .range = at_least(0)}},
      {"momentum", &o.momentum, "SGD's momentum", {.range = decay_rate()}},
      {"nesterov", &o.nesterov, "Use Nesterov's momentum"},
      {"beta1", &o.beta1, "The decay of Adam's mean gradient", {.range = decay_rate()}},
      {"beta2", &o.beta2, "The decay of Adam's mean squared gradient", {.range = decay_rate()}},
      {"epsilon",
       &o.epsilon,
       "The term that keeps Adam from dividing by zero",
       {.range = above(0)}},
      {"weight_decay",
       &o.weight_decay,
       "The weight decay; by default 0, or 0.01 for adamw",
       {.range = at_least(0)}},
      {"schedule", one_of(o.schedule, {"constant", "linear", "cosine", "step"}),
       "How the learning rate falls"},
      {"warmup_steps",
       &o.warmup_steps,
       "The number of updates over which the rate first rises",
       {.range = at_least(0)}},
      {"decay_steps",
       &o.decay_steps,
       "The updates between steps down, or until the rate is 0; by default the whole run",
       {.range = at_least(1), .is_in_key = false}},
      {"gamma", &o.gamma, "The factor of a step down", {.range = above(0)}},
      {"clip_norm",
       &o.clip_norm,
       "The greatest norm of the gradients, or none; by default 1 in mixed precision, and else "
       "none",
       {.range = above(0)}},
      {"accumulate", &o.accumulate, "The number of batches in each update", {.range = at_least(1)}},
      {"classes",
       &o.classes,
       "Make a new last layer of new_head.weight and new_head.bias, with this many outputs",
       {.range = at_least(1), .is_in_key = false}},
      {"pooling",
       one_of(o.pooling, {"auto", "mean", "first", "none"}),
       "What a new last layer reads of an encoder's tokens",
       {.is_in_key = false}},
      {"freeze",
       &o.freeze,
       "Patterns for the weights to leave as they are",
       {.placeholder = "GLOB", .is_in_key = false}},
      {"only",
       &o.only,
       "Patterns for the only weights to train",
       {.placeholder = "GLOB", .is_in_key = false}},
      {"tie_weights",
       &o.tie_weights,
       "Train a matrix that is stored twice as one",
       {.is_in_key = false}},
      {"lora",
       &o.lora,
       "Train only an update of this rank for each product's matrix",
       {.placeholder = "RANK", .range = at_least(1)}},
      {"lora_alpha",
       &o.lora_alpha,
       "The updates are scaled by this, divided by the rank; by default it is the rank",
       {.range = above(0)}},
      {"merge_lora",
       &o.merge_lora,
       "Add the updates to the saved matrices; by default only float matrices get them",
       {.is_in_key = false}},
      {"memory_limit",
       &o.memory_limit,
       "Recompute values, so that a step needs at most this many bytes of working memory",
       {.placeholder = "BYTES", .range = at_least(0)}},
      {"seed", &o.seed, "The seed of shuffling and dropout"}};
}

OptionTable image_options(FitOptions& o) {
  return {{"image_mean",
           &o.image_mean,
           "The numbers to subtract from pixels, which are from 0 to 1",
           {.placeholder = "R,G,B", .range = OptionRange()}},
          {"image_std",
           &o.image_std,
           "The numbers by which pixels are then divided",
           {.placeholder = "R,G,B", .range = above(0)}}};
}

OptionTable options_of(FitOptions& o) {
  const CustomMember eval =
      custom(o.eval, {}, [&o](std::string_view path) { o.eval = std::filesystem::path(path); });
  const OptionTable own{
      {"epochs", &o.epochs, "The number of passes over the data", {.range = at_least(0)}},
      {"batch_size",
       &o.batch_size,
       "The number of samples in a batch; by default 64, or the size that the model fixes",
       {.range = at_least(1)}},
      {"eval", eval, "Data to evaluate on after each epoch", {.placeholder = "FILE"}},
      {"shuffle", &o.shuffle, "Shuffle the samples in each epoch"},
      {"drop_last", &o.drop_last, "Leave out a last batch that is short"},
      {"tune",
       &o.tune,
       "First search this long for a faster step, unless the run resumes",
       {.placeholder = "SECONDS", .range = above(0)}},
      {"checkpoint", &o.checkpoint, "The file in which the state of the run is saved"},
      {"checkpoint_every",
       &o.checkpoint_every,
       "The number of batches between checkpoints; by default a minute's worth",
       {.range = at_least(1)}},
      {"resume", &o.resume, "Continue from the checkpoint, if there is one"},
      {"distributed",
       &o.distributed,
       "Divide each batch among the ranks that mpirun started",
       {.has_flag = false}}};
  return own + image_options(o);
}

OptionTable precision::options_of(LossScalerOptions& o) {
  return OptionTable{{"initial_scale", &o.initial_scale,
                      "The factor by which the loss is first multiplied"},
                     {"dynamic", &o.dynamic, "Adapt the scale to overflows"}} +
         scaling_options(o);
}

OptionTable precision::options_of(MixedTrainingOptions& o) {
  return OptionTable{{"clip_norm",
                      &o.clip_norm,
                      "The greatest norm of the gradients, unless the trainer has its own",
                      {.range = above(0)}},
                     {"max_skips",
                      &o.max_skips,
                      "The number of overflows in a row that is an error",
                      {.range = at_least(1)}}} +
         scaling_options(o);
}

}  // namespace minitvm

namespace minitvm::training {

void validate(const TrainOptions& options) {
  checked(options);
  if (options.momentum != 0 && options.optimizer != Optimizer::Sgd) {
    fail("momentum is an option of sgd; Adam has beta1");
  }
  if (options.nesterov && options.momentum == 0) fail("nesterov needs sgd with momentum");
  if (options.pooling != HeadPooling::Auto && !options.classes) fail("pooling needs classes");
  if ((options.lora_alpha || options.merge_lora) && !options.lora)
    fail("{} needs the rank, in lora", options.lora_alpha ? "lora_alpha" : "merge_lora");
  if (options.schedule == LrSchedule::Step && !options.decay_steps) {
    fail("the step schedule needs decay_steps");
  }
  if (!options.compile.shapes.empty() || !options.compile.dims.empty()) {
    fail("in training, shapes and sizes come from the data and cannot be given");
  }
}

void validate(const FitOptions& options) {
  checked(options);
  if ((options.resume || options.checkpoint_every) && !options.checkpoint) {
    fail("{} needs the path of a checkpoint", options.resume ? "resume" : "checkpoint_every");
  }
}

void validate(const precision::LossScalerOptions& options) {
  using Limits = std::numeric_limits<float>;
  if (!(options.initial_scale >= Limits::min() && options.initial_scale <= Limits::max())) {
    fail("the loss scale must be a float32 above 0, not {}", options.initial_scale);
  }
  checked(options);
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
  TrainOptions resolved = options;
  resolved.weight_decay = weight_decay_of(options);
  return option_key(resolved);
}

Identity identity_of(const precision::LossScalerOptions& options) {
  Identity identity = option_key(options);
  // Checkpoints store these two under names that say more outside the struct.
  identity["loss_scale"] = identity.extract("initial_scale").mapped();
  identity["dynamic_scale"] = identity.extract("dynamic").mapped();
  return identity;
}

}  // namespace minitvm::training
