#pragma once

#include <set>

#include "transform/quantize/network.h"

namespace minitvm::quantize {

/// Where activations are held as integers, in static quantization.
struct Placement {
  /// The `uneven` results of convolutions are rounded only if a layer or a carrier reads them.
  Placement(const Network& network, const Chosen& chosen, const std::set<ir::Value>& uneven = {});

  /// The activations that something reads through a QuantizeLinear.
  std::set<ir::Value> quantized;
  /// The pools, sums and moves between convolutions that read their activations so. They carry
  /// the integers from one layer to the next.
  std::set<const ir::Node*> carriers;
  /// The results of convolutions that are rounded for all their readers, since runtimes are fast
  /// only with a convolution that gives bytes. Each reaches an output or a float layer only through
  /// an integer layer, which would have rounded it anyway.
  std::set<ir::Value> rounded_results;
  /// The activations that a carrier could read, or that a carrier or a convolution gives.
  std::set<ir::Value> around_convolutions;
};

/// A convolution's result, after the Relu or Clip that is its only reader if it has one.
ir::Value activated_result(const Network& network, const Layer& conv);

/// How many of a carrier's first operands are activations.
size_t carried_operands(const ir::Node& node);

/// Whether the elements of a node's result are among its operand's, so that one scale serves both.
bool keeps_scale(const ir::Node& node);

}  // namespace minitvm::quantize
