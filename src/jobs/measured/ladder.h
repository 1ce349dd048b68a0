#pragma once

// Choosing an arithmetic for each layer is a knapsack problem. The layers' times add up, and so do
// the squares of their errors, roughly, since roundings are independent. Sorting the possible steps
// by the error that each adds for the time that it saves gives a ladder of models, from float32 up
// to the fastest. Each is the best for some tolerance.

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

namespace minitvm::precision {

enum class Arithmetic : uint8_t {
  Float32,
  NarrowWeights,
  Int16,
  BFloat16,
  DynamicInt8,
  StaticInt8
};

inline constexpr std::array kArithmetics{Arithmetic::Float32,     Arithmetic::NarrowWeights,
                                         Arithmetic::Int16,       Arithmetic::BFloat16,
                                         Arithmetic::DynamicInt8, Arithmetic::StaticInt8};

inline bool is_int8(Arithmetic arithmetic) { return arithmetic >= Arithmetic::DynamicInt8; }

/// An arithmetic that a layer could have.
struct LayerOption {
  Arithmetic arithmetic = Arithmetic::Float32;
  double seconds = 0;
  /// The square of the error that it causes in the outputs.
  double noise = 0;
};

/// The first of a layer's options is float32.
using LayerOptions = std::vector<LayerOption>;

/// A model on the ladder.
struct Rung {
  /// The arithmetic of each layer.
  std::vector<Arithmetic> choice;
  /// The sums over its layers.
  double seconds = 0;
  double noise = 0;
};

/// Each rung differs from the one before in one layer, and is faster.
std::vector<Rung> ladder(const std::vector<LayerOptions>& layers);

}  // namespace minitvm::precision
