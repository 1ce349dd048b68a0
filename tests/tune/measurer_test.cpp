// Faulty candidates are made by damaging the nests of sound schedules.

#include "jobs/tune/measurer.h"

#include <gmock/gmock.h>

#include <cmath>
#include <csignal>

#include "jobs/tune/kernel_search.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace minitvm::tuning {
namespace {

using namespace kernel;
using autoschedule::Kernel;
using Status = Measurement::Status;
using testing::HasSubstr;

constexpr const char* kProduct =
    "input A: float32[24, 20]; input B: float32[20, 16]; C[i, j] += A[i, k] * B[k, j]";

/// No sound candidate is cut off for being slower than another, and a hung one still is.
MeasureOptions patient() { return {.threads = 1, .patience = 1e9}; }

/// Each is asked for by a split with this factor.
enum class Fault : uint8_t {
  None = 1,
  SkipsATile,
  Throws,
  Aborts,
  Crashes,
  Hangs,
  Overruns,
  Stalls
};

ScheduleConfig with(Fault fault) {
  return ScheduleConfig().add_transform("i", ScheduleParam::split(static_cast<int64_t>(fault)));
}

Stmt store_at(const Buffer& buffer, const Dim& column) {
  return {Store{{buffer, {0, column}}, literal(Scalar::from_int(buffer->dtype, 1)), ScalarOp::Add}};
}

std::variant<std::vector<Nest>, schedule::Refusal> damaged(const kernel::Kernel& kernel,
                                                           const ScheduleConfig& config,
                                                           const Machine& machine) {
  auto applied = schedule::apply(kernel, config, machine);
  if (config.transforms().size() != 1 || applied.index() != 0) return applied;
  Nest& nest = std::get<0>(applied).back();
  const Buffer& target = nest.params.back();
  const Symbol ever = Symbol::index("ever", kMaxExtent);
  switch (static_cast<Fault>(config.transforms()[0].param.factors[0])) {
    case Fault::None: break;
    case Fault::SkipsATile:
      for (Stmt& loop : nest.body) std::get<For>(loop.kind).extent += -1;
      break;
    case Fault::Throws: throw std::runtime_error("no such instruction");
    case Fault::Aborts: std::raise(SIGABRT); break;
    case Fault::Crashes: nest.body.push_back(store_at(target, int64_t{1} << 50)); break;
    case Fault::Hangs: nest.body.push_back({For{ever, kMaxExtent}, {store_at(target, 0)}}); break;
    case Fault::Overruns: nest.body.push_back(store_at(target, product(target->shape))); break;
    case Fault::Stalls:
      for (volatile bool is_busy = true; is_busy;) {
      }
  }
  return applied;
}

SearchSpace space_of(const std::vector<Fault>& faults) {
  return SearchSpace().add_enumeration("fault", map_each(faults, with));
}

TEST(Measurer, EachFaultCostsOneTrialAndNamesItsCause) {
  using enum Fault;
  Measurer measurer(Task(Kernel(kProduct), patient()), damaged);
  measurer.add_incumbent(measurer.default_seconds());
  // Only the compile that never ends gets a limit that a sound one might miss.
  const double usual_limit = measurer.compile_limit();
  measurer.limit_compile_time(0.1);
  const Measurement stalled = measurer.measure({with(Stalls)}).front();
  EXPECT_EQ(to_string(stalled.status), to_string(Status::CompileFailed));
  EXPECT_THAT(stalled.cause, HasSubstr("out of time"));
  EXPECT_FALSE(std::isfinite(stalled.seconds));
  measurer.limit_compile_time(usual_limit);

  const std::vector<std::tuple<Fault, Status, std::string>> cases{
      {SkipsATile, Status::WrongResult, "in 'C', element 352 is"},
      {Throws, Status::CompileFailed, "no such instruction"},
      {Aborts, Status::CompileFailed, "Aborted"},
      {Crashes, Status::Crashed, "Segmentation fault"},
      {Hangs, Status::TimedOut, "a run took over"},
      {Overruns, Status::WrongResult, "writes outside 'C'"},
      {None, Status::Valid, ""}};
  const std::vector<Measurement> measured =
      measurer.measure(map_each(cases, [](const auto& each) { return with(std::get<0>(each)); }));
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto& [fault, status, cause] = cases[i];
    EXPECT_EQ(to_string(measured[i].status), to_string(status)) << i;
    EXPECT_THAT(measured[i].cause, HasSubstr(cause));
    EXPECT_EQ(std::isfinite(measured[i].seconds), fault == None);
  }
}

TEST(Measurer, TheSoundCandidateWinsAndEachCauseIsRecorded) {
  using enum Fault;
  const TemporaryFolder folder;
  const Task task(Kernel(kProduct), patient());
  const SearchSpace space = space_of({Throws, Crashes, Hangs, SkipsATile, None});
  const KernelRecords records(Records(folder / "records.db"), task, space);
  Measurer measurer(task, damaged);
  measurer.add_incumbent(measurer.default_seconds());
  KernelSearch problem(measurer, space, {.records = records});
  std::vector<std::string> log;
  SearchLimits limits{.log = [&](const std::string& line) { log.push_back(line); }};
  log_failures(limits);

  const SearchStats stats = GridSearch().search(problem, limits);
  EXPECT_EQ(stats.best.value().point, Point{4});
  EXPECT_EQ(stats.valid_trials, 1);
  EXPECT_THAT(log, testing::Contains(HasSubstr("wrong result: in 'C'")));
  EXPECT_THAT(map_each(records.trials(1), [](const Trial& one) { return one.measurement.status; }),
              testing::UnorderedElementsAre(Status::CompileFailed, Status::Crashed,
                                            Status::TimedOut, Status::WrongResult, Status::Valid));

  KernelSearch again(measurer, space, {.records = records});
  const SearchStats resumed = GridSearch().search(again);
  EXPECT_EQ(resumed.trials, 0);
  EXPECT_EQ(resumed.best.value().point, Point{4});
}

TEST(Measurer, AKernelThatUpdatesItsArgumentGetsACopyForEachTrial) {
  const Buffer sum = make_buffer("sum", Role::Updated, DataType::Float32, {5});
  const Axes axes = make_axes("i", {5});
  const kernel::Stage stage{axes,
                            {sum, coordinates_of(axes)},
                            literal(Scalar::from_int(DataType::Float32, 1)),
                            ScalarOp::Add};
  using State = StateOf<Kernel>;
  const auto counter =
      handle_to<Kernel>(std::make_shared<State>(State{"count", {{sum}, {}, {stage}}}));
  const Tensor start = Tensor::of<float>({5}, {1, 2, 3, 4, 5});
  PerformanceMeasurer measurer(counter, {.inputs = {{{"sum", start}}}, .patience = 1e9});
  for (const int64_t factor : {2, 3, 2}) {
    const Measurement measured =
        measurer.measure(ScheduleConfig().add_transform("i0", ScheduleParam::split(factor)));
    EXPECT_TRUE(measured.is_valid()) << measured.cause;
  }
  EXPECT_EQ(start, Tensor::of<float>({5}, {1, 2, 3, 4, 5}));
}

TEST(Measurer, InputSetsMayDifferInSizeAndMustFitTheKernel) {
  const Kernel rows("input A: float32[M, 8]; S[i] += A[i, k] * W[k]",
                    {{"W", filled({8}, Scalar::from_int(DataType::Float32, 2))}});
  const auto ones = [](const Shape& shape) {
    return NamedTensors{{"A", filled(shape, Scalar::from_int(DataType::Float32, 1))}};
  };
  PerformanceMeasurer measurer(
      rows, {.inputs = {ones({3, 8}), ones({0, 8}), ones({70, 8})}, .cold_constants = true});
  EXPECT_TRUE(measurer.measure(with(Fault::Throws)).is_valid());
  const auto refusal = [&](const MeasureOptions& options) {
    return error_of([&] { PerformanceMeasurer(rows, options).default_seconds(); });
  };
  EXPECT_THAT(refusal({.inputs = {ones({3, 7})}}), HasSubstr("input 'A' is float32[3, 7]"));
  EXPECT_THAT(refusal({.inputs = {NamedTensors()}}), HasSubstr("input 'A' is missing"));
  EXPECT_THAT(refusal({.dims = {{"M", -1}}}), HasSubstr("'M' cannot be -1"));
  EXPECT_THAT(refusal({.repeats = 0}), HasSubstr("repeats"));
}

TEST(Measurer, RoundingPassesAndNothingElseDoes) {
  const auto fault = [](const std::vector<float>& actual) {
    return mismatch(Tensor::of<float>({4}, actual), Tensor::of<float>({4}, {100, 0, NAN, -3e38F}),
                    DataType::Float32);
  };
  EXPECT_EQ(fault({100.001F, 0.001F, -NAN, -3e38F}), "");
  EXPECT_THAT(fault({100, 0.1F, NAN, -3e38F}), HasSubstr("element 1"));
  EXPECT_THAT(fault({NAN, 0, NAN, -3e38F}), HasSubstr("element 0"));
  EXPECT_THAT(fault({100, 0, 1, -3e38F}), HasSubstr("element 2"));
  EXPECT_THAT(fault({100, 0, NAN, -INFINITY}), HasSubstr("element 3"));
  EXPECT_NE(mismatch(Tensor::of<int32_t>({1}, {1000001}), Tensor::of<int32_t>({1}, {1000000}),
                     DataType::Float32),
            "");
}

}  // namespace
}  // namespace minitvm::tuning
