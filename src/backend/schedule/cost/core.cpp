#include "backend/schedule/cost/core.h"

#include <algorithm>
#include <array>

namespace minitvm::schedule {

double Core::cycles(const Step& step) {
  constexpr double kLatency = 4;
  const double loads = step.vector_loads + step.broadcasts;
  const double busiest =
      std::max({step.operations / kUnits, loads / kUnits, step.stores, step.chain * kLatency});
  // Loads also stall a little, above all those of whole vectors.
  return busiest + (0.15 * step.vector_loads) + (0.03 * step.broadcasts) + 0.1;
}

double Core::fetch_cycles(double bytes, Level from) {
  constexpr std::array kBytesPerCycle{128.0, 32.0, 12.0, 4.0};
  return bytes / kBytesPerCycle.at(static_cast<size_t>(from));
}

double Core::overlapped(double computing, double waiting) {
  constexpr double kExposed = 0.3;
  return std::max(computing, waiting) + (kExposed * std::min(computing, waiting));
}

Level Core::level_holding(double bytes) const {
  // A cache starts to miss before it is full, since its sets do not fill evenly.
  const auto fits = [&](int64_t capacity) { return bytes <= 0.75 * static_cast<double>(capacity); };
  return fits(machine_.l1_bytes)   ? Level::L1
         : fits(machine_.l2_bytes) ? Level::L2
         : fits(machine_.l3_bytes) ? Level::L3
                                   : Level::Memory;
}

Step RegisterTile::step() const {
  return {.operations = static_cast<double>(rows * vectors),
          .vector_loads = static_cast<double>(vectors),
          .broadcasts = static_cast<double>(rows),
          .chain = 1};
}

}  // namespace minitvm::schedule
