#include "jobs/quantize/training.h"

#include "jobs/train/data.h"
#include "jobs/train/fit.h"
#include "jobs/train/trainer.h"
#include "transform/quantize/integer_weights.h"
#include "transform/quantize/qdq.h"

namespace minitvm::quantize {

Graph trained_model(const Rounding& rounding, const precision::Plan& plan, const Data& data,
                    const Ints& samples) {
  const QuantizationConfig& config = rounding.config;
  TrainOptions options = config.train;
  options.compile = config.compile;
  FitOptions fit = config.fit;
  fit.progress = [&](const History& history) {
    if (config.fit.progress) config.fit.progress(history);
    report_progress(config, "training", history.losses.size(), history.batches);
  };
  Trainer trainer(rounding.network.graph_of(trainable_model(rounding, plan)), options);
  training::fit(trainer, training::open_data(data, state_of(trainer).recipe, fit).only(samples),
                fit);
  return with_integer_weights(trainer.graph());
}

}  // namespace minitvm::quantize
