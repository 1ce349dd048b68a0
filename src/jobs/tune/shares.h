#pragma once

#include <cstddef>
#include <vector>

namespace minitvm::tuning {

/// What the first of some kernels gets, when `amount` is shared out in proportion to their times,
/// which come in falling order. Those that would get less than `least` get nothing, and leave more
/// for the others.
double first_share(const std::vector<double>& seconds, double amount, double least);

}  // namespace minitvm::tuning
