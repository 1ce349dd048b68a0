#pragma once

// The one model of a CPU's core. Fusion, the choice of an algorithm and the default tiles ask it
// directly, and cost_model.h adds its answers up over whole nests for the tuner. Its constants are
// those of a recent desktop core, and bench/cost_model.py checks how well they rank schedules.

#include <cstdint>

#include "support/base/machine.h"

namespace minitvm::schedule {

/// The places where data may lie, from the nearest to the farthest.
enum class Level : uint8_t { L1, L2, L3, Memory };

/// The instructions of one iteration of an innermost loop.
struct Step {
  /// These are counted as float32 multiply-adds of the same duration.
  double operations = 0;
  double vector_loads = 0;
  double broadcasts = 0;
  double stores = 0;
  /// How many updates of one accumulator have to wait for each other.
  double chain = 0;
};

class Core {
 public:
  static constexpr double kCyclesPerSecond = 3e9;
  /// A core has two units for arithmetic, and two for loads.
  static constexpr double kUnits = 2;
  /// What it costs to enter and leave a loop, and to start a nest on the thread pool.
  static constexpr double kLoopCycles = 8;
  static constexpr double kLaunchCycles = 3000;

  explicit Core(const Machine& machine) : machine_(machine) {}

  /// The time of a step whose data is in the first-level cache.
  static double cycles(const Step& step);
  /// The time to bring bytes from a level into the next nearer one.
  static double fetch_cycles(double bytes, Level from);
  /// The time of work that both computes and waits for data. The two mostly overlap.
  static double overlapped(double computing, double waiting);

  /// The nearest level that can hold this much while a loop goes over it.
  Level level_holding(double bytes) const;
  /// Whether data can stay in the core's own caches, beside as much again of other data.
  bool keeps_close(double bytes) const { return level_holding(1.5 * bytes) <= Level::L2; }

 private:
  const Machine& machine_;
};

/// A block of a product's result that stays in registers while the depth runs.
struct RegisterTile {
  int64_t rows = 1;
  int64_t vectors = 1;

  /// Each step loads a vector of B for each column, and broadcasts an element of A for each row.
  Step step() const;
};

}  // namespace minitvm::schedule
