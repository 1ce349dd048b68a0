#include "transform/quantize/masks.h"

#include <algorithm>
#include <cmath>

#include "support/io/data_set.h"

namespace minitvm::quantize {

double extreme_of(const Tensor& tensor) {
  double extreme = 0;
  for_each_number(tensor,
                  [&](double x) { extreme = std::abs(x) > std::abs(extreme) ? x : extreme; });
  return extreme;
}

bool holds_mask(const Tensor& tensor) {
  constexpr double kLeast = 30;
  constexpr double kLeastAlone = 1000;
  constexpr double kGap = 4;
  if (io::first_non_finite(tensor)) return true;
  const double extreme = extreme_of(tensor);
  // The group of the largest elements grows downwards until it comes to a gap.
  for (double edge = std::abs(extreme); edge >= kLeast;) {
    const double reach = edge / kGap;
    const double last_edge = edge;
    int64_t count = 0;
    bool has_one_sign = true;
    for_each_number(tensor, [&](double x) {
      if (std::abs(x) <= reach) return;
      ++count;
      edge = std::min(edge, std::abs(x));
      has_one_sign = has_one_sign && (x < 0) == (extreme < 0);
    });
    if (!has_one_sign || count == tensor.size()) return false;
    if (edge == last_edge) return count > 1 || edge >= kLeastAlone;
  }
  return false;
}

}  // namespace minitvm::quantize
