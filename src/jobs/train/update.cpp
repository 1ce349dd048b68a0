#include "jobs/train/update.h"

#include <limits>

#include "graph/nn/reduction.h"
#include "jobs/train/loss_scaling.h"
#include "jobs/train/options.h"
#include "support/base/conversion.h"

namespace minitvm::training {
namespace {

using nn::Array;
using nn::Arrays;
using Float = std::numeric_limits<float>;

constexpr const char* kUpdateCount = "count:updates";
constexpr const char* kMomentum = "momentum:";
constexpr const char* kMeanSquare = "mean_square:";

bool has_momentum(const TrainOptions& options) {
  return options.optimizer != Optimizer::Sgd || options.momentum != 0;
}

/// Rows are summed first, which is more accurate and can be divided among threads.
Array global_norm(const Arrays& gradients) {
  Array total = nn::scalar(gradients[0].builder(), 0, DataType::Float64);
  for (const Array& g : gradients) {
    const Array rows = g.rank() > 1 ? nn::sum(g * g, sequence(1, g.rank())) : g * g;
    total = total + cast(nn::reduce_all(ScalarOp::Add, rows), DataType::Float64);
  }
  return sqrt(total);
}

/// Builds the optimizer's formulas.
class Updater {
 public:
  Updater(const TrainOptions& options, StateValues& state, const Array& lr, const Array& applies)
      : options_(options), state_(state), lr_(lr), applies_(applies) {
    count_ = cast(assign(kUpdateCount, state.at(kUpdateCount) + 1), DataType::Float64);
  }

  void step(const std::string& name, Array g) {
    Array weight = state_.at(name);
    const double decay = weight_decay_of(options_);
    if (decay != 0 && options_.optimizer == Optimizer::AdamW) {
      weight = weight * cast(1 - lr_ * decay, g.dtype());
    } else if (decay != 0) {
      g = g + weight * decay;
    }
    assign(name, weight - (options_.optimizer == Optimizer::Sgd ? sgd(name, g) : adam(name, g)));
  }

 private:
  Array assign(const std::string& name, const Array& value) {
    Array& slot = state_.at(name);
    return slot = where(applies_, value, slot);
  }

  /// Flushes subnormal moments to zero. Where gradients stay zero, a moment would decay into the
  /// subnormals and stay there, and many processors are very slow on those.
  Array assign_moment(const std::string& name, double kept, const Array& added) {
    const Array next = state_.at(name) * kept + added;
    if (next.dtype() == DataType::Float64) return assign(name, next);
    return assign(name, where(less(abs(next), double{Float::min()}), 0, next));
  }

  Array sgd(const std::string& name, const Array& g) {
    const Array lr = cast(lr_, g.dtype());
    if (options_.momentum == 0) return g * lr;
    const Array velocity = assign_moment(kMomentum + name, options_.momentum, g);
    return (options_.nesterov ? g + velocity * options_.momentum : velocity) * lr;
  }

  Array adam(const std::string& name, const Array& g) {
    const double beta1 = options_.beta1;
    const double beta2 = options_.beta2;
    const Array mean = assign_moment(kMomentum + name, beta1, g * (1 - beta1));
    const Array square = assign_moment(kMeanSquare + name, beta2, g * g * (1 - beta2));
    const auto bias = [&](double beta) { return 1 - nn::map(ScalarOp::Pow, {beta, count_}); };
    const Array spread = sqrt(square) * cast(1 / sqrt(bias(beta2)), g.dtype()) + options_.epsilon;
    return mean / spread * cast(lr_ / bias(beta1), g.dtype());
  }

  const TrainOptions& options_;
  StateValues& state_;
  Array lr_;
  Array applies_;
  Array count_ = lr_;
};

}  // namespace

StateTensors initial_state(const Recipe& recipe) {
  StateTensors state;
  for (const int64_t i : recipe.variables()) {
    const Tensor& weight = recipe.input(i).weight.value();
    state.push_back({recipe.input(i).name, converted(weight, widened(weight.dtype()))});
  }
  for (const auto& [name, weight] : part(state, 0, recipe.trained.size())) {
    const auto add = [&, name = name, weight = weight](const char* prefix) {
      state.push_back({prefix + name, Tensor(weight.dtype(), weight.shape())});
    };
    if (has_momentum(recipe.options)) add(kMomentum);
    if (recipe.options.optimizer != Optimizer::Sgd) add(kMeanSquare);
  }
  for (const char* name : {kBatchCount, kUpdateCount}) {
    state.push_back({name, Tensor(DataType::Int64, {})});
  }
  if (recipe.mixed) {
    const auto scale = static_cast<float>(recipe.mixed->scaler.initial_scale);
    state.push_back({kLossScale, Tensor::of<float>({}, {scale})});
    state.push_back({kGoodSteps, Tensor(DataType::Int64, {})});
  }
  return state;
}

Tensor& named(StateTensors& state, std::string_view name) {
  return std::ranges::find(state, name, &io::NamedArray::name)->tensor;
}

Array update(const Recipe& recipe, StateValues& state, const Arrays& gradients, const Array& loss,
             const Array& lr) {
  loss.builder().source = "optimizer";
  const std::optional<double> limit = recipe.options.clip_norm;
  Array applies = is_finite(loss);
  std::optional<Array> factor;
  if (limit || recipe.mixed) {
    const Array norm = global_norm(gradients);
    applies = applies & is_finite(norm);
    if (limit) factor = clip_factor(norm, *limit);
  }
  Updater updater(recipe.options, state, lr, applies);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Array& g = gradients[i];
    updater.step(recipe.input(recipe.trained[i]).name, factor ? g * cast(*factor, g.dtype()) : g);
  }
  if (recipe.mixed) {
    update_loss_scale(recipe.mixed->scaler, applies, state.at(kLossScale), state.at(kGoodSteps));
  }
  return applies;
}

}  // namespace minitvm::training
