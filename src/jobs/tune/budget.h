#pragma once

#include <cstddef>
#include <vector>

namespace minitvm::tuning {

/// Divides `amount` among kernels in proportion to their times, which are in falling order, and
/// returns the first kernel's part. A kernel that would get less than `least` gets nothing, which
/// leaves more for the others.
double budget_of_first(const std::vector<double>& seconds, double amount, double least);

}  // namespace minitvm::tuning
