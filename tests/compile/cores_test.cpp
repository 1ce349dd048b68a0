#include "runtime/cores.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <map>

#include "backend/codegen/core_caches.h"
#include "support/io/file.h"
#include "support/temporary_folder.h"

namespace minitvm {
namespace {

int cores_with(const std::map<std::string, std::string>& files) {
  const TemporaryFolder root;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    io::write_atomically(root / name, text);
  }
  return mt_available_cores((root / ".").c_str());
}

TEST(Cores, FollowAffinity) {
  cpu_set_t all;
  ASSERT_EQ(sched_getaffinity(0, sizeof all, &all), 0);
  EXPECT_EQ(cores_with({}), CPU_COUNT(&all));
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  EXPECT_EQ(cores_with({}), 1);
  sched_setaffinity(0, sizeof all, &all);
}

TEST(Cores, FollowTheQuotaOfTheGroupAndOfThoseAboveIt) {
  const auto with_quotas = [](const std::string& outer, const std::string& inner) {
    return cores_with({{"proc/self/cgroup", "0::/outer/inner\n"},
                       {"sys/fs/cgroup/outer/cpu.max", outer + " 100000\n"},
                       {"sys/fs/cgroup/outer/inner/cpu.max", inner + " 100000\n"}});
  };
  EXPECT_EQ(with_quotas("max", "max"), cores_with({}));
  EXPECT_EQ(with_quotas("max", "100000"), 1);
  EXPECT_EQ(with_quotas("30000", "max"), 1);
  EXPECT_EQ(with_quotas("max", "150000"), std::min(cores_with({}), 2));
}

TEST(Cores, FollowAContainersQuotaInVersionOne) {
  const auto with_quota = [](const std::string& quota) {
    return cores_with({{"proc/self/cgroup", "5:cpuset:/\n4:cpu,cpuacct:/docker/abc\n"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", quota},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}});
  };
  EXPECT_EQ(with_quota("-1\n"), cores_with({}));
  EXPECT_EQ(with_quota("50000\n"), 1);
}

TEST(Cores, FindTheMountWhateverTheOrderOfItsControllers) {
  for (const std::string listed : {"cpuacct,cpu", "cpu,cpuacct", "cpu", "cpuset,cpu,memory"}) {
    for (const std::string& mount : {listed, std::string("cpu"), std::string("cpu,cpuacct")}) {
      EXPECT_EQ(cores_with({{"proc/self/cgroup", "5:cpuacct:/\n4:" + listed + ":/job\n"},
                            {"sys/fs/cgroup/" + mount + "/job/cpu.cfs_quota_us", "50000\n"},
                            {"sys/fs/cgroup/" + mount + "/job/cpu.cfs_period_us", "100000\n"}}),
                1)
          << listed << " at " << mount;
    }
  }
}

TEST(Cores, OfAHybridProcessorAllGoByTheLargestKind) {
  const TemporaryFolder cpus;
  const auto add = [&](const std::string& cpu, const char* l1, const char* l2) {
    for (const auto& [index, size] : {std::pair("index0", l1), std::pair("index2", l2)}) {
      std::filesystem::create_directories(cpus / cpu / "cache" / index);
      io::write_atomically(cpus / cpu / "cache" / index / "size", size);
    }
  };
  add("cpu0", "32K\n", "2048K\n");
  add("cpu1", "32K\n", "2048K\n");
  std::filesystem::create_directory(cpus / "cpufreq");
  EXPECT_FALSE(codegen::caches_of_hybrid(cpus.path()));
  add("cpu2", "48K\n", "1280K\n");
  EXPECT_EQ(codegen::caches_of_hybrid(cpus.path()), (codegen::CoreCaches{48 << 10, 1280 << 10}));
}

}  // namespace
}  // namespace minitvm
