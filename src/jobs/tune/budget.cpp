#include "jobs/tune/budget.h"

namespace minitvm::tuning {

double budget_of_first(const std::vector<double>& seconds, double amount, double least) {
  double total = seconds.front();
  for (size_t i = 1; i < seconds.size() && amount * seconds[i] / (total + seconds[i]) >= least;
       ++i) {
    total += seconds[i];
  }
  return amount * seconds.front() / total;
}

}  // namespace minitvm::tuning
