#include "jobs/train/losses.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/model/graph.h"
#include "graph/nn/activation.h"
#include "graph/nn/loss.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "support/io/data_set.h"
#include "support/symbolic/axes.h"

namespace minitvm::training {
namespace {

using nn::Array;

[[noreturn]] void misfit(const Array& labels, const Array& output, std::string_view wanted) {
  fail("the labels of a batch are {} and the model's output is {}; the loss takes {}",
       to_string(labels.type()), to_string(output.type()), wanted);
}

Score cross_entropy(const Array& output, const Array& labels, const FinalActivation& activation,
                    int64_t ignore_index) {
  constexpr std::string_view kWanted =
      "the numbers of classes without their axis, or one-hot labels or probabilities in the "
      "output's shape";
  if (output.rank() < 2) misfit(labels, output, "an output with an axis of classes");
  const bool is_soft = differ_by_unit_axes(labels.shape(), output.shape());
  const auto without = [&](int64_t axis) {
    return pick(output.shape(), complement({output.axis(axis)}, output.rank()));
  };
  const auto fits = [&](int64_t axis) {
    return is_soft || differ_by_unit_axes(labels.shape(), without(axis));
  };
  // Scores for an image have their classes on axis 1 if their last extent is 1. One-hot labels fit
  // either layout, so the shorter of the two axes is taken for the classes. If that is wrong, the
  // check of the labels reports it.
  const bool is_one_hot = is_soft && !is_float(labels.dtype());
  const bool is_channels_first =
      output.rank() > 3 &&
      (output.extent(-1) == 1 || (is_one_hot && output.extent(1).as_constant() &&
                                  !never(at_most(output.extent(1), output.extent(-1)))));
  const int64_t axis = activation.logits.axis.value_or(!is_channels_first && fits(-1) ? -1 : 1);
  if (output.extent(axis) == 1) {
    fail("with one class the cross-entropy is always 0; binary-cross-entropy or mse may be meant");
  }
  if (!fits(axis)) misfit(labels, output, kWanted);

  const Array logits = nn::move_axis(output, axis, -1);
  const auto best = [](const Array& x) { return nn::arg_extreme(ScalarOp::Max, x, -1); };
  const Array targets =
      is_soft ? cast(nn::move_axis(nn::reshape(labels, output.shape()), axis, -1), logits.dtype())
              : cast(nn::reshape(labels, without(axis)), DataType::Int64);
  const Array is_right = equal(best(logits), is_soft ? best(targets) : targets);
  const int64_t classes = logits.extent(-1).as_constant().value_or(INT64_MAX);
  LabelRule rule{.highest = is_soft ? 1 : classes - 1};
  const auto stride = product(part(output.shape(), output.axis(axis) + 1)).as_constant();
  if (is_one_hot && stride && classes != INT64_MAX) {
    rule.one_hot_classes = classes;
    rule.one_hot_stride = *stride;
  }
  const Array losses = nn::cross_entropy(logits, targets, ignore_index);
  if (is_soft) return {mean_of(losses), mean_of(cast(is_right, DataType::Float32)), rule};

  rule.ignored = ignore_index;
  const Array counts = ~equal(targets, Scalar::from_int(DataType::Int64, ignore_index));
  const auto number_of = [](const Array& flags, DataType dtype) {
    return cast(nn::reduce_all(ScalarOp::Add, cast(flags, DataType::Int64)), dtype);
  };
  return {nn::reduce_all(ScalarOp::Add, losses) / number_of(counts, losses.dtype()),
          number_of(is_right & counts, DataType::Float32) / number_of(counts, DataType::Float32),
          rule};
}

/// As in transformers, the labels line up with the tokens, and each position predicts the next.
Score next_token(const Array& output, const Array& labels, FinalActivation activation,
                 int64_t ignore_index) {
  if (output.rank() != 3 || labels.shape() != part(output.shape(), 0, 2))
    misfit(labels, output, "logits and a label for each token");
  const Array last = nn::scalar(labels.builder(), Scalar::from_int(DataType::Int64, ignore_index));
  activation.logits.axis = -1;
  Score score = cross_entropy(output, nn::pad(cast(labels, DataType::Int64), 1, -1, 1, last),
                              activation, ignore_index);
  score.labels.value().skips_first = true;
  return score;
}

}  // namespace

std::optional<BuiltIn> parse_built_in(std::string_view name) {
  using enum BuiltIn;
  static const std::map<std::string, BuiltIn> kNames{
      {"cross-entropy", CrossEntropy}, {"binary-cross-entropy", BinaryCrossEntropy},
      {"bce", BinaryCrossEntropy},     {"mean-squared-error", MeanSquaredError},
      {"mse", MeanSquaredError},       {"ce", CrossEntropy},
      {"next-token", NextToken}};
  std::string spelled(name);
  std::ranges::replace(spelled, '_', '-');
  const auto found = kNames.find(spelled);
  return found == kNames.end() ? std::nullopt : std::optional(found->second);
}

std::optional<BuiltIn> built_in(const Loss& loss) {
  const auto* name = std::get_if<std::string>(&loss);
  return name != nullptr ? parse_built_in(*name) : std::nullopt;
}

bool is_cross_entropy(const Loss& loss) {
  return built_in(loss) == BuiltIn::CrossEntropy || built_in(loss) == BuiltIn::NextToken;
}

Ints outputs_in_loss(const Graph& model, const Loss& loss) {
  const std::vector<std::string>& outputs = module_of(model).outputs;
  const std::string listed = "'" + join(outputs, "', '") + "'";
  if (outputs.empty()) fail("the model has no output");
  Ints positions;
  const auto add = [&](const std::string& name) {
    if (contains(outputs, name)) positions.push_back(static_cast<int64_t>(index_of(outputs, name)));
  };
  if (const auto* graph = std::get_if<Graph>(&loss)) {
    for (const TensorInfo& input : graph->inputs()) add(input.name);
    if (positions.empty()) fail("no input of the loss is named after an output: {}", listed);
  } else if (const auto* name = std::get_if<std::string>(&loss);
             name != nullptr && !built_in(loss)) {
    add(*name);
    if (positions.empty()) {
      fail(
          "there is no loss '{}'; there are cross-entropy, binary-cross-entropy, mse, next-token, "
          "and the "
          "model's outputs: {}",
          *name, listed);
    }
  } else {
    add(outputs[0]);
  }
  return positions;
}

std::vector<std::string> arrays_in_loss(const Graph& model, const Loss& loss) {
  if (built_in(loss) || std::holds_alternative<LossFunction>(loss)) return {io::kLabels};
  const auto* graph = std::get_if<Graph>(&loss);
  if (graph == nullptr) return {};
  auto names = map_each(graph->inputs(), std::mem_fn(&TensorInfo::name));
  std::erase_if(names, [&](const auto& name) { return contains(module_of(model).outputs, name); });
  return names;
}

FinalActivation final_activation_of(const ir::Module& module, const Loss& loss,
                                    const Ints& variables) {
  if (is_cross_entropy(loss)) return final_softmax(module, variables);
  return built_in(loss) == BuiltIn::BinaryCrossEntropy ? final_sigmoid(module, variables)
                                                       : FinalActivation();
}

void LabelRule::check(const Tensor& labels, int64_t first_sample) const {
  const auto sample = [&](int64_t i) { return first_sample + io::sample_at(labels, i); };
  for (int64_t i = 0; i < labels.size(); ++i) {
    const double label = element(labels, i).to_double();
    if (ignored && label == static_cast<double>(*ignored)) continue;
    if (!(label >= 0 && label <= static_cast<double>(highest))) {
      fail("the label {} of sample {} is out of range: this model and loss take 0 to {}",
           to_string(element(labels, i)), sample(i), highest);
    }
    if (ignored && label != std::floor(label)) {
      fail("the label {} of sample {} is not the number of a class; mse may be meant",
           to_string(element(labels, i)), sample(i));
    }
    if (one_hot_classes == 0 || i / one_hot_stride % one_hot_classes != 0) continue;
    int64_t marked = 0;
    for (int64_t c = 0; c < one_hot_classes; ++c)
      marked += element(labels, i + (c * one_hot_stride)).to_int() == 0 ? 0 : 1;
    if (marked == 1) continue;
    fail(
        "the labels of sample {} are not one-hot, as they mark {} of {} classes; for classes that "
        "do not exclude each other, the loss is binary-cross-entropy",
        sample(i), marked, one_hot_classes);
  }
}

int64_t LabelRule::count(const Tensor& labels, int64_t first, int64_t rows) const {
  if (!ignored) return rows;
  const int64_t each = labels.size() / labels.shape()[0];
  int64_t count = 0;
  for (int64_t i = first * each; i < (first + rows) * each; ++i) {
    const bool is_read = !skips_first || i % each != 0;
    count += is_read && element(labels, i).to_double() != static_cast<double>(*ignored) ? 1 : 0;
  }
  return count;
}

Score score(BuiltIn loss, const Array& result, const Array& labels,
            const FinalActivation& activation, int64_t ignore_index) {
  const Array output = widen(result);
  if (loss == BuiltIn::CrossEntropy) return cross_entropy(output, labels, activation, ignore_index);
  if (loss == BuiltIn::NextToken) return next_token(output, labels, activation, ignore_index);
  if (!differ_by_unit_axes(labels.shape(), output.shape())) {
    misfit(labels, output, "a label for each element");
  }
  const Array targets = cast(nn::reshape(labels, output.shape()), output.dtype());
  if (loss == BuiltIn::MeanSquaredError) return {mean_of((output - targets) * (output - targets))};
  const Array is_right = equal(greater(output, 0), greater(targets, 0.5));
  return {mean_of(nn::softplus(output) - output * targets),
          mean_of(cast(is_right, DataType::Float32)), LabelRule{.highest = 1}};
}

Array mean_of(const Array& x) { return nn::mean(widen(x), sequence(0, x.rank())); }

}  // namespace minitvm::training
