#include "jobs/quantize/trials.h"

#include <algorithm>

#include "graph/model/graph.h"

namespace minitvm::quantize {

Trials::Trials(const Rounding& rounding, bool is_dynamic)
    : Trials(switched_model(rounding, is_dynamic), rounding.config) {}

Trials::Trials(const SwitchedModel& model, const QuantizationConfig& config)
    : switches_(model.switches), executable_(compile(graph_of(model.module), config.compile)) {}

std::vector<Tensor> Trials::run(NamedTensors inputs, const Chosen& chosen) const {
  for (size_t i = 0; i < switches_.size(); ++i)
    inputs[switches_[i]] = Tensor::of<bool>({}, {chosen.contains(i)});
  return executable_.run(inputs);
}

std::vector<Tensor> Trials::outputs(const NamedTensors& inputs, const Chosen& chosen) const {
  std::vector<Tensor> all = run(inputs, chosen);
  all.resize(all.size() - switches_.size());
  return all;
}

Run Trials::with(const Chosen& chosen) const {
  return [this, chosen](const NamedTensors& inputs) { return run(inputs, chosen).at(0); };
}

std::vector<size_t> Trials::by_damage(const Chosen& layers, const Samples& samples) const {
  std::vector<double> damage(switches_.size());
  samples.for_each_batch(samples.few, "ranking layers",
                         [&](const NamedTensors& inputs, std::span<const int64_t>) {
                           const Tensor exact = with({})(inputs);
                           for (const size_t i : layers)
                             damage[i] += squared_distance(with({i})(inputs), exact);
                         });
  std::vector<size_t> order(layers.begin(), layers.end());
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-damage[i], i); });
  return order;
}

void Trials::add_powers(const NamedTensors& inputs, std::vector<Power>& powers) const {
  const std::vector<Tensor> outputs = run(inputs, {});
  auto next = outputs.end() - std::ssize(switches_);
  for (Power& power : powers) {
    const std::span<const float> rows = (next++)->values<float>();
    for (size_t i = 0; i < rows.size(); i += 2) {
      power.signal += rows[i];
      power.noise += rows[i + 1];
    }
  }
}

Chosen most_that_fit(const std::vector<size_t>& order,
                     const std::function<bool(const Chosen&)>& fits) {
  const auto without_first = [&](size_t count) {
    return Chosen(order.begin() + static_cast<ptrdiff_t>(count), order.end());
  };
  size_t too_few = 0;
  size_t enough = 1;
  for (; enough < order.size() && !fits(without_first(enough)); enough *= 2) too_few = enough;
  for (enough = std::min(enough, order.size()); too_few + 1 < enough;) {
    const size_t middle = (too_few + enough) / 2;
    (fits(without_first(middle)) ? enough : too_few) = middle;
  }
  // The last layer that was taken out made the rest fit, so some earlier ones may be able to go
  // back.
  Chosen chosen = without_first(enough);
  for (size_t i = enough - 1; i-- > 0;) {
    chosen.insert(order[i]);
    if (!fits(chosen)) chosen.erase(order[i]);
  }
  return chosen;
}

}  // namespace minitvm::quantize
