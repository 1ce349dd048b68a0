#include "jobs/train/setup.h"

#include "jobs/train/data.h"
#include "jobs/train/options.h"
#include "jobs/train/trainer.h"
#include "transform/precision/config.h"

namespace minitvm::training {

Trainer make_trainer(const Graph& model, const TrainOptions& options,
                     const precision::PrecisionConfig& config,
                     const precision::MixedTrainingOptions& mixed) {
  if (precision::changes_nothing(config)) return Trainer(model, options);
  return precision::AutoMixedPrecision(config, mixed).wrap_model(model, options);
}

NamedTensors example_batch(const Trainer& trainer, const Data& data, const FitOptions& options) {
  validate(options);
  Recipe& recipe = state_of(trainer).recipe;
  const io::DataSet opened = open_data(data, recipe, options);
  return opened.empty_batch(batch_size_for(recipe, opened, options));
}

}  // namespace minitvm::training
