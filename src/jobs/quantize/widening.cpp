// This file chooses the layers whose weights keep 8 bits. A few layers of most models do far more
// than their share of the damage, and cost little to protect.

#include "jobs/quantize/job.h"
#include "jobs/quantize/perplexity.h"

namespace minitvm::quantize {

void Job::widen_sensitive_layers() {
  std::map<size_t, Chosen> by_owner;
  double all_weights = 0;
  for (size_t i = 0; i < network_.layers.size(); ++i) {
    if (rounding_.weights[i].block == 0 || rounding_.weights[i].grid.bits == 8) continue;
    const size_t owner = rounding_.owners[i];
    by_owner[owner].insert(i);
    if (owner == i) all_weights += static_cast<double>(network_.layers[i].weights.size());
  }
  double room = all_weights * config_.wide_share;
  const auto size = [&](size_t i) {
    return static_cast<double>(network_.layers[i].weights.size());
  };
  std::erase_if(by_owner, [&](const auto& each) { return size(each.first) > room; });
  if (by_owner.empty()) return;

  const NamedTensors inputs = samples().small_batch();
  const auto& decoder = network_.decoder;
  const auto output = [&](const Chosen& chosen) {
    return trials().outputs(inputs, chosen).at(decoder ? decoder->logits : 0);
  };
  const Tensor exact = output({});
  std::vector<std::pair<double, size_t>> ranked;
  for (const auto& [owner, layers] : by_owner) {
    report_progress(config_, "ranking layers", ranked.size(), by_owner.size());
    Predictions predictions;
    const Tensor rounded = output(layers);
    if (decoder) predictions.add(exact, rounded);
    const double damage = decoder ? predictions.divergence() : squared_distance(rounded, exact);
    ranked.emplace_back(std::isnan(damage) ? -INFINITY : -damage / size(owner), owner);
  }
  std::ranges::sort(ranked);
  trials_.reset();
  for (const auto& [damage, owner] : ranked) {
    if (size(owner) > room || damage >= 0) continue;
    room -= size(owner);
    rounding_.widen(owner);
  }
}

}  // namespace minitvm::quantize
