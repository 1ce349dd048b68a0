#include "support/base/conversion.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <vector>

#include "support/base/scalar.h"

namespace minitvm {
namespace {

TEST(Converted, RoundsToNarrowFloatsAsScalarsDoAtEveryTie) {
  // Each tie of either type has its lowest twelve bits clear. Its neighbours are tried too.
  std::vector<float> values;
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const int step : {-1, 0, 1}) values.push_back(std::bit_cast<float>((high << 12) + step));
  }
  const Tensor wide = Tensor::of({std::ssize(values)}, values);
  for (const DataType dtype : {DataType::Float16, DataType::BFloat16}) {
    const Tensor narrow = converted(wide, dtype);
    for (int64_t i = 0; i < wide.size(); ++i) {
      const Scalar got = element(narrow, i);
      if (std::isnan(values[i]) ? !std::isnan(got.to_double())
                                : got.bits() != element(wide, i).cast(dtype).bits()) {
        FAIL() << values[i] << " became " << to_string(got);
      }
    }
  }
}

}  // namespace
}  // namespace minitvm
