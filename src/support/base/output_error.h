#pragma once

#include <minitvm/tensor.h>

#include <vector>

namespace minitvm {

/// Adds up how far a model's outputs are from the exact ones, over several runs. An output's error
/// is the root mean square of its differences, over that of its exact values.
class OutputError {
 public:
  /// Elements whose exact value is not finite are left out. An output of another shape is
  /// infinitely far off.
  void add(const std::vector<Tensor>& actual, const std::vector<Tensor>& exact);

  /// The error of the worst output.
  double error() const { return with_margin(0); }
  /// The worst error plus two standard errors, within which other samples are likely to stay.
  double bound() const { return with_margin(2); }

 private:
  struct Sums {
    double noise = 0;
    double signal = 0;
  };

  double with_margin(double standard_errors) const;

  /// For each output, the sums of squares of each run.
  std::vector<std::vector<Sums>> outputs_;
};

}  // namespace minitvm
