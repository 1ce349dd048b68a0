#include <gmock/gmock.h>
#include <minitvm/target.h>

#include "support/base/machine.h"
#include "support/errors.h"

namespace minitvm::codegen {
namespace {

Machine machine_named(const std::string& name) { return machine_of(Target(name)); }

TEST(Targets, ANameDecidesTheVectorsAndTheCachesOnEveryHost) {
  struct Row {
    const char* name;
    Architecture architecture;
    int64_t vector_bytes;
    int64_t vector_registers;
    int64_t l1_kilobytes;
    int64_t l2_kilobytes;
  };
  for (const Row& row : {Row{"x86-64", Architecture::X86_64, 16, 16, 32, 512},
                         Row{"x86-64-v3", Architecture::X86_64, 32, 16, 32, 512},
                         Row{"x86-64-v4", Architecture::X86_64, 64, 32, 32, 1024},
                         Row{"aarch64", Architecture::AArch64, 16, 32, 64, 512}}) {
    SCOPED_TRACE(row.name);
    const Machine machine = machine_named(row.name);
    EXPECT_EQ(machine.architecture(), row.architecture);
    EXPECT_EQ(machine.vector_bytes, row.vector_bytes);
    EXPECT_EQ(machine.vector_registers, row.vector_registers);
    EXPECT_EQ(machine.l1_bytes, row.l1_kilobytes << 10);
    EXPECT_EQ(machine.l2_bytes, row.l2_kilobytes << 10);
    EXPECT_FALSE(machine.device);
  }
}

TEST(Targets, EachLevelOfX86HasTheFeaturesOfTheOneBelow) {
  std::vector<std::string> below = machine_named("x86-64").features;
  EXPECT_THAT(below, testing::IsEmpty());
  for (const char* level : {"x86-64-v2", "x86-64-v3", "x86-64-v4"}) {
    const std::vector<std::string> features = machine_named(level).features;
    EXPECT_THAT(below, testing::IsSubsetOf(features)) << level;
    EXPECT_GT(features.size(), below.size()) << level;
    below = features;
  }
}

TEST(Targets, AProcessorHasTheFeaturesThatItsMakerGaveIt) {
  struct Row {
    const char* feature;
    const char* with;
    const char* without;
  };
  for (const auto& [feature, with, without] :
       {Row{"fma", "haswell", "ivybridge"}, Row{"f16c", "ivybridge", "sandybridge"},
        Row{"avx512vl", "znver4", "znver3"}, Row{"avx512vnni", "cascadelake", "x86-64-v4"},
        Row{"avxvnni", "alderlake", "cascadelake"}, Row{"dotprod", "neoverse-n1", "cortex-a72"},
        Row{"avx512bf16", "znver4", "cascadelake"}, Row{"bf16", "neoverse-v1", "neoverse-n1"}}) {
    EXPECT_THAT(machine_named(with).features, testing::Contains(feature)) << with;
    EXPECT_THAT(machine_named(without).features, testing::Not(testing::Contains(feature)))
        << without;
  }
}

TEST(Targets, AGpusNameGivesItsInterfaceAndItsTensorCores) {
  EXPECT_EQ(machine_named("opencl").device.value().api, Device::Api::OpenCl);
  EXPECT_EQ(machine_named("cuda").device.value().api, Device::Api::Cuda);
  EXPECT_EQ(machine_named("sm_90").device.value().capability, 90);
  EXPECT_TRUE(machine_named("cuda").device.value().has_tensor_cores());
  EXPECT_FALSE(machine_named("sm_61").device.value().has_tensor_cores());
  EXPECT_FALSE(machine_named("opencl").device.value().has_tensor_cores());
}

TEST(Targets, ATargetKeepsItsName) {
  for (const char* name : {"x86-64-v3", "znver4", "aarch64", "neoverse-n1", "opencl", "sm_90"}) {
    EXPECT_EQ(Target(name).name(), name);
  }
}

TEST(Targets, AnUnknownNameIsRefused) {
  for (const std::string name : {"", "i386", "sm_", "sm_80x", "sm_-1", "X86-64-V3"}) {
    EXPECT_ERROR(machine_named(name), "unknown target '" + name + "'");
  }
}

}  // namespace
}  // namespace minitvm::codegen
