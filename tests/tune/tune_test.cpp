#include <gmock/gmock.h>
#include <minitvm/tune.h>

#include <cmath>

#include "graph/model/graph.h"
#include "graph/text/text.h"
#include "jobs/tune/budget.h"
#include "jobs/tune/confirm.h"
#include "jobs/tune/interleaved_timing.h"
#include "jobs/tune/kernel_records.h"
#include "support/temporary_folder.h"

namespace minitvm::tuning {
namespace {

using testing::HasSubstr;

Kernel product(int64_t rows, int64_t columns) {
  return Kernel(fmt::format(
      "input A: float32[{0}, {1}]; input B: float32[{1}, {1}]; C[i, j] += A[i, k] * B[k, j]", rows,
      columns));
}

ScheduleConfig only(const std::string& loop, const ScheduleParam& param) {
  return ScheduleConfig().add_transform(loop, param);
}

TEST(AutoScheduler, WhenEveryCandidateFailsTheDefaultStays) {
  const SearchSpace space = SearchSpace().add_enumeration(
      "way", {only("k", ScheduleParam::parallel()), only("z", ScheduleParam::split(2))});
  AutoScheduler scheduler;
  scheduler.set_algorithm(std::make_shared<GridSearch>());
  EXPECT_EQ(scheduler.auto_schedule(product(8, 8), space),
            ScheduleApplier().default_schedule(product(8, 8)));
  EXPECT_EQ(scheduler.get_stats().valid_trials, 0);
  EXPECT_THAT(scheduler.get_stats().history.at(0).measurement.cause, HasSubstr("same elements"));
}

TEST(AutoScheduler, SeedsComeFirstAndTheDefaultCanBeWithheld) {
  const Kernel kernel = product(48, 40);
  const std::vector<ScheduleConfig> suggested = AutoScheduler().suggest_schedules(kernel);
  ASSERT_EQ(suggested.size(), 5);
  const auto estimates = map_each(
      suggested, [&](const ScheduleConfig& config) { return Task(kernel, {}).estimate(config); });
  EXPECT_TRUE(std::ranges::is_sorted(estimates) && std::isfinite(estimates.back()));

  AutoScheduler scheduler(
      {.limits = {.trials = 1}, .seeds = {suggested[3]}, .start_from_default = false});
  EXPECT_EQ(scheduler.auto_schedule(kernel), suggested[3]);
}

TEST(AutoScheduler, ARecordOfOneShapeSeedsAnotherOnlyAsAPointOfItsOwnSpace) {
  const TemporaryFolder folder;
  AutoScheduler scheduler({.limits = {.trials = 4}, .database = folder / "records.db"});
  scheduler.auto_schedule(product(64, 64));

  const Task odd(product(65, 3), {});
  const SearchSpace space = odd.derive_space();
  const KernelRecords records(Records(folder / "records.db"), odd, space);
  EXPECT_THAT(records.trials(1), testing::IsEmpty());
  ASSERT_EQ(records.similar().size(), 1);
  const Measurement measured =
      PerformanceMeasurer(odd.kernel()).measure(space.config(records.similar()[0]));
  EXPECT_TRUE(measured.is_valid()) << measured.cause;
}

Model absolute_values() {
  const Graph graph = graph_of(
      ir::parse("minitvm 1 function main(%x: float32[40, 40]) { %y = abs %x  return %y }"));
  return {graph, {.threads = 1}, {}};
}

/// The untuned build, which comes first, takes a second in each round, and any other takes
/// `seconds`.
Confirmation confirm_if_others_take(double seconds, Model& model, const Schedules& recorded,
                                    const Schedules& found) {
  const auto whole = [&](const std::vector<Executable>& builds, const NamedTensors&, double) {
    std::vector<Timings> timings(builds.size(), Timings(9, seconds));
    timings[0] = Timings(9, 1);
    return timings;
  };
  const auto by_kernel = [&](const auto&... arguments) {
    return map_each(whole(arguments...), [&](const Timings& timings) {
      return KernelTimings{{model.kernels()[0].kernel.name(), timings}};
    });
  };
  return confirm(model, recorded, found, 0, [](const std::string&) {}, {whole, by_kernel});
}

TEST(Confirm, SlowerSchedulesAreDroppedWhetherFoundOrRecorded) {
  Model model = absolute_values();
  const Schedules plain{{model.kernels()[0].kernel.key(), ScheduleConfig()}};
  for (const auto& [recorded, found] :
       {std::pair(plain, Schedules()), std::pair(Schedules(), plain)}) {
    const Confirmation confirmation = confirm_if_others_take(2, model, recorded, found);
    EXPECT_THAT(confirmation.winners, testing::IsEmpty());
    EXPECT_FALSE(confirmation.is_new);
    EXPECT_EQ(confirmation.seconds_after, confirmation.seconds_before);
  }
}

TEST(Confirm, FasterSchedulesAreKeptAndAreNewUnlessRecorded) {
  Model model = absolute_values();
  const Schedules plain{{model.kernels()[0].kernel.key(), ScheduleConfig()}};
  for (const auto& [recorded, found] :
       {std::pair(plain, Schedules()), std::pair(Schedules(), plain)}) {
    const Confirmation confirmation = confirm_if_others_take(0.5, model, recorded, found);
    EXPECT_EQ(confirmation.winners, plain);
    EXPECT_EQ(confirmation.is_new, recorded.empty());
    EXPECT_EQ(confirmation.seconds_after, confirmation.seconds_before / 2);
  }
}

TEST(Confirm, AGainMustBeSteady) {
  const Timings even(9, 100);
  EXPECT_TRUE(is_faster({98, 97, 98, 99, 150, 98, 97, 98, 98}, even));
  EXPECT_FALSE(is_faster({90, 110, 90, 110, 90, 110, 90, 110, 90}, even));
  EXPECT_FALSE(is_faster(Timings(9, 99.9), even));
}

TEST(Shares, TimeGoesWhereTheModelSpendsIt) {
  EXPECT_DOUBLE_EQ(budget_of_first({6, 3, 1}, 100, 1), 60);
  EXPECT_DOUBLE_EQ(budget_of_first({6, 2, 0.1}, 16, 1), 12);
  EXPECT_DOUBLE_EQ(budget_of_first({6, 5}, 0.5, 1), 0.5);
}

}  // namespace
}  // namespace minitvm::tuning
