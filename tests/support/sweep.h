#pragma once

#include <cstdlib>
#include <numeric>
#include <vector>

namespace minitvm {

/// The seeds of a property test: the first `sample`, or `all` under MINITVM_TEST_ALL, or only the
/// one that MINITVM_TEST_SEED names.
inline std::vector<int> seeds(int sample, int all) {
  if (const char* one = std::getenv("MINITVM_TEST_SEED")) return {std::atoi(one)};
  std::vector<int> chosen(std::getenv("MINITVM_TEST_ALL") != nullptr ? all : sample);
  std::iota(chosen.begin(), chosen.end(), 0);
  return chosen;
}

}  // namespace minitvm
