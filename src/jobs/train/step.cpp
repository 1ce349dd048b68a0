#include "jobs/train/step.h"

#include <limits>

#include "graph/ir/rewriter.h"
#include "graph/ir/verify.h"
#include "jobs/differentiate/memory_limit.h"
#include "jobs/train/loss_scaling.h"
#include "jobs/train/random.h"
#include "support/base/machine.h"
#include "transform/autodiff/derive.h"
#include "transform/optimize/passes.h"

namespace minitvm::training {
namespace {

using nn::Array;
using nn::Arrays;

constexpr const char* kGradientSum = "gradient_sum:";
constexpr const char* kLossSum = "sum:loss";
constexpr size_t kResults = 2;

class StepBuilder {
 public:
  StepBuilder(const Recipe& recipe, const StateTensors& state, const ir::Module* objective)
      : recipe_(recipe),
        tensors_(state),
        objective_(objective),
        functions_([objective](const auto& name) { return objective->function(name).signature; }) {
    for (const auto& [name, tensor] : state) {
      state_.emplace(name, input(name, ir::Type::tensor(tensor.dtype(), to_dims(tensor.shape()))));
    }
    const size_t first = recipe.variables().size() + 1;
    for (size_t i = first; objective != nullptr && i < objective->inputs.size(); ++i) {
      batch_.push_back(input(objective->inputs[i].name, objective->entry().signature.params[i]));
    }
  }

  ir::Module build(StepKind kind) && {
    const Array lr = input("step:lr", ir::Type::tensor(DataType::Float64, {}));
    const auto [loss, second] = run(kind, lr);
    Arrays results{cast(loss, DataType::Float32), second};
    module_.outputs = {"step:loss", kind == StepKind::Evaluate ? "step:accuracy" : "step:updated"};
    for (size_t i = 0; kind != StepKind::Evaluate && i < tensors_.size(); ++i) {
      results.push_back(state_.at(tensors_[i].name));
      module_.outputs.push_back("next:" + tensors_[i].name);
    }
    module_.functions = moved(b_.finish("main", values_of(results)));
    if (objective_ != nullptr) append(module_.functions, part(objective_->functions, 1));
    functions_.complete(module_);
    ir::Module built = optimize::remove_dead_code(module_);
    ir::verify(built);
    return built;
  }

 private:
  using Results = std::pair<Array, Array>;

  struct Gradients {
    Array loss;
    Arrays gradients;
  };

  Results run(StepKind kind, const Array& lr) {
    if (kind == StepKind::Evaluate) return evaluate();
    if (kind == StepKind::Apply) return apply(lr);
    const Gradients of_batch = differentiate();
    if (kind == StepKind::Accumulate) return accumulate(of_batch, lr);
    return {of_batch.loss, update(recipe_, state_, of_batch.gradients, of_batch.loss, lr)};
  }

  Array input(const std::string& name, const ir::Type& type) {
    module_.inputs.push_back({name});
    return {b_, b_.parameter(type)};
  }

  Array& variable(int64_t input) { return state_.at(recipe_.input(input).name); }
  Array& sum_for(int64_t input) { return state_.at(kGradientSum + recipe_.input(input).name); }
  Arrays variables(const Ints& inputs) {
    return map_each(inputs, [&](int64_t i) { return variable(i); });
  }

  ir::Values forward() {
    const Array seed = nn::scalar(b_, Scalar::from_bits(DataType::UInt64, recipe_.options.seed));
    const Array key =
        derived_key(derived_key(seed, 0), cast(state_.at(kBatchCount), DataType::UInt64));
    const Arrays arguments = joined(joined(variables(recipe_.variables()), {key}), batch_);
    const ir::Function& entry = objective_->entry();
    return ir::Rewriter(entry, b_).splice(entry.body, values_of(arguments));
  }

  Results evaluate() {
    const Arrays results = nn::arrays_of(b_, forward());
    const Scalar nan =
        Scalar::from_double(DataType::Float32, std::numeric_limits<double>::quiet_NaN());
    return {results[0], results.size() > 1 ? results[1] : nn::scalar(b_, nan)};
  }

  /// Builds the loss and its gradients. It also counts the batch, and updates the running
  /// statistics.
  Gradients differentiate() {
    const ir::Values outputs = forward();
    const Array scale =
        recipe_.mixed ? state_.at(kLossScale) : nn::scalar(b_, 1, DataType::Float32);
    autodiff::Optionals seeds(outputs.size());
    seeds[0] = cast(scale, b_.dtype(outputs[0])).value();
    const autodiff::Derived derived =
        autodiff::reverse(b_, functions_, outputs, seeds, values_of(variables(recipe_.trained)));

    const Array loss(b_, derived.outputs[0]);
    for (size_t i = 0; i < recipe_.statistics.size(); ++i) {
      Array& statistic = variable(recipe_.statistics[i]);
      const Array next(b_, derived.outputs[1 + i]);
      statistic = where(is_finite(loss) & is_finite(next), next, statistic);
    }
    state_.at(kBatchCount) = state_.at(kBatchCount) + 1;
    return {loss, map_each(nn::arrays_of(b_, derived.derivatives),
                           [&](const Array& g) { return g * cast(1 / scale, g.dtype()); })};
  }

  Results accumulate(const Gradients& of_batch, const Array& count) {
    const auto add = [&](Array& sum, const Array& mean) {
      sum = sum + cast(mean, sum.dtype()) * cast(count, sum.dtype());
    };
    for (size_t i = 0; i < recipe_.trained.size(); ++i) {
      add(sum_for(recipe_.trained[i]), of_batch.gradients[i]);
    }
    add(state_.at(kLossSum), of_batch.loss);
    add(state_.at(kCountSum), nn::scalar(b_, 1));
    return {of_batch.loss, is_finite(of_batch.loss)};
  }

  Results apply(const Array& lr) {
    const Array fraction = 1 / state_.at(kCountSum);
    const Array loss = state_.at(kLossSum) * fraction;
    const Arrays gradients = map_each(recipe_.trained, [&](int64_t i) {
      return sum_for(i) * cast(fraction, sum_for(i).dtype());
    });
    const Array updated = update(recipe_, state_, gradients, loss, lr);
    const auto clear = [&](Array& sum) {
      sum = nn::full(b_, sum.shape(), Scalar::from_int(sum.dtype(), 0));
    };
    for (const int64_t i : recipe_.trained) clear(sum_for(i));
    clear(state_.at(kLossSum));
    clear(state_.at(kCountSum));
    return {loss, updated};
  }

  const Recipe& recipe_;
  const StateTensors& tensors_;
  const ir::Module* objective_;
  autodiff::Functions functions_;
  ir::Builder b_;
  ir::Module module_;
  StateValues state_;
  Arrays batch_;
};

}  // namespace

StateTensors initial_sums(const Recipe& recipe) {
  StateTensors sums = map_each(recipe.trained, [&](int64_t i) {
    const Tensor& weight = recipe.input(i).weight.value();
    return io::NamedArray{kGradientSum + recipe.input(i).name,
                          Tensor(widened(weight.dtype()), weight.shape())};
  });
  for (const char* name : {kLossSum, kCountSum}) {
    sums.push_back({name, Tensor(DataType::Float64, {})});
  }
  return sums;
}

StepGraph make_step(const Recipe& recipe, StepKind kind, const StateTensors& state,
                    const ir::Module* objective) {
  lower::Donations donations;
  for (size_t i = 0; kind != StepKind::Evaluate && i < state.size(); ++i) {
    donations.push_back({i, kResults + i});
  }
  const std::optional<int64_t> limit = recipe.options.memory_limit;
  if (!limit || (kind != StepKind::Step && kind != StepKind::Accumulate)) {
    return {StepBuilder(recipe, state, objective).build(kind), donations};
  }
  const auto step = [&](const ir::Module& cut) {
    return StepBuilder(recipe, state, &cut).build(kind);
  };
  const Machine& machine = machine_of(recipe.options.compile.target);
  return {autodiff::within_memory(*objective, step, *limit, machine, donations), donations};
}

}  // namespace minitvm::training
