#include "jobs/measured/ladder.h"

#include <cmath>

namespace minitvm::precision {

std::vector<Rung> ladder(const std::vector<LayerOptions>& layers) {
  // A smaller saving may be no more than the noise of the timing.
  constexpr double kLeastSaving = 0.05;
  std::vector<LayerOption> taken;
  Rung rung;
  for (const LayerOptions& options : layers) {
    taken.push_back(options.at(0));
    rung.choice.push_back(options[0].arithmetic);
    rung.seconds += options[0].seconds;
  }
  std::vector<Rung> rungs{rung};
  while (true) {
    double least = INFINITY;
    std::optional<std::pair<size_t, LayerOption>> best;
    for (size_t i = 0; i < layers.size(); ++i) {
      for (const LayerOption& option : layers[i]) {
        const double saving = taken[i].seconds - option.seconds;
        const double price = (option.noise - taken[i].noise) / saving;
        if (saving > kLeastSaving * taken[i].seconds && price < least) {
          least = price;
          best = {i, option};
        }
      }
    }
    if (!best) return rungs;
    const auto& [i, option] = *best;
    rung.choice[i] = option.arithmetic;
    rung.seconds += option.seconds - taken[i].seconds;
    rung.noise += option.noise - taken[i].noise;
    taken[i] = option;
    rungs.push_back(rung);
  }
}

}  // namespace minitvm::precision
