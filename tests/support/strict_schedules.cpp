// A kernel that falls back on the plain schedule has found a fault in the default rules, so in the
// tests that is an error.

#include <gtest/gtest.h>

#include <cstdlib>

namespace minitvm {
namespace {

class StrictSchedules : public testing::Environment {
 public:
  void SetUp() override { setenv("MINITVM_STRICT_SCHEDULES", "1", 1); }
};

[[maybe_unused]] const testing::Environment* const kStrictSchedules =
    testing::AddGlobalTestEnvironment(new StrictSchedules);

}  // namespace
}  // namespace minitvm
