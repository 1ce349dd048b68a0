// Whatever transforms a schedule holds, it is refused with a reason or computes what its kernel
// says.

#include <gtest/gtest.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <random>

#include "backend/codegen/device/device_code.h"
#include "backend/ir/print.h"
#include "backend/lower/kernels.h"
#include "backend/schedule/defaults.h"
#include "backend/schedule/transforms/table.h"
#include "graph/text/text.h"
#include "schedule/running.h"
#include "support/base/error.h"
#include "support/base/machine.h"
#include "support/compare.h"
#include "support/sweep.h"
#include "support/temporary_folder.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using autoschedule::ScheduleConfig;

/// Bodies of functions that fuse to one kernel. M, N and K stand for sizes.
constexpr std::array kPrograms{
    R"((%a: float32[M, K], %b: float32[K, N], %c: float32[N]) {
      %p = contract %a, %b {batch=0, depth=1, accumulator=float32}
      %bias = broadcast %c {shape=[M, N]}
      %y = max %p, %bias)",
    R"((%a: float32[2, M, K], %b: float32[2, K, N]) {
      %y = contract %a, %b {batch=1, depth=1, accumulator=float32})",
    R"((%x: float32[1, M, 5, K], %w: float32[3, 2, K, N]) {
      %c = conv %x, %w {strides=[2, 1], dilations=[1, 2], input_dilations=[1, 1], low=[2, 1],
                        high=[1, 0], groups=1, accumulator=float32}
      %y = abs %c)",
    R"((%x: float32[2, M, N, K], %w: float32[3, 3, K, 9]) {
      %c = conv %x, %w {strides=[1, 1], dilations=[1, 1], input_dilations=[1, 1], low=[1, 2],
                        high=[1, 0], groups=1, accumulator=float32}
      %y = neg %c)",
    R"((%x: float32[M, N, 6], %w: float32[3, 2, 6]) {
      %y = conv %x, %w {strides=[1], dilations=[1], input_dilations=[2], low=[2], high=[2],
                        groups=3, accumulator=float32})",
    R"((%x: float32[M, K]) {
      %top = reduce %x {combiner=max, axes=[1], accumulator=float32}
      %column = reshape %top {shape=[M, 1]}
      %tops = broadcast %column {shape=[M, K]}
      %shifted = sub %x, %tops
      %e = exp %shifted
      %sum = reduce %e {combiner=add, axes=[1], accumulator=float32}
      %sums = reshape %sum {shape=[M, 1]}
      %all = broadcast %sums {shape=[M, K]}
      %y = div %e, %all)",
    R"((%x: float32[M, K, N]) {
      %y = reduce %x {combiner=min, axes=[0, 2], accumulator=float32})",
    R"((%x: float32[M, N], %z: float32[N, M], %fill: float32[]) {
      %t = transpose %z {order=[1, 0]}
      %both = concat %x, %t {axis=1}
      %wide = pad %both, %fill {low=[1, 2], high=[0, 3], dilations=[2, 1]}
      %y = mul %wide, %wide)",
    R"((%x: float32[M, K, N]) {
      %y = cumsum %x {axis=1})",
    R"((%x: float32[M, N], %u: float32[K, N], %i: int64[K]) {
      %y = scatter %x, %u, %i {combiner=add})",
};

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int64_t below(size_t count) { return static_cast<int64_t>(engine_() % count); }
  template <class Range>
  auto among(const Range& items) {
    return *std::next(std::begin(items), below(std::size(items)));
  }

 private:
  std::mt19937 engine_;
};

Kernel random_kernel(Dice& dice) {
  const std::string pattern = dice.among(kPrograms);
  std::map<char, std::string> sizes;
  for (const char size : {'M', 'N', 'K'}) {
    sizes[size] = dice.below(3) == 0 ? std::string{size}
                                     : std::to_string(dice.among(Ints{1, 2, 5, 8, 13, 24}));
  }
  std::string text = "minitvm 1 function main";
  for (const char letter : pattern)
    text += sizes.contains(letter) ? sizes[letter] : std::string{letter};
  const ir::Module module = ir::parse(text + "\nreturn %y }");
  const lower::Fusion fusion(module.entry(), machine_of(Target()));
  return lower::make_kernel(fusion, *fusion.definition(module.entry().body.results[0])).kernel;
}

ScheduleConfig random_transform(Dice& dice, const Plan& plan, bool is_early) {
  const StagePlan at = dice.among(plan.stages);
  const Name& stage = at.stage.name();
  const auto only = [](const Name& loop, const Param& param) {
    return ScheduleConfig().add_transform(loop, param);
  };
  if (at.loops.empty()) return only(stage, Param::cache_write());
  Names loops = map_each(at.loops, [&](const Loop& loop) { return stage + ":" + loop.name; });
  const size_t position = dice.below(loops.size());
  const Name loop = loops[position];
  const Name next = loops[(position + 1) % loops.size()];
  const int64_t factor = dice.among(Ints{1, 2, 3, 4, 8, 16});
  const int64_t part_or_all = dice.below(2) * factor;
  const std::vector<Access> loads = loads_of(at.stage);
  const Name read = loads.empty() ? "" : dice.among(loads).buffer->name;
  const Name other = dice.among(plan.stages).stage.name();
  // Stages are mostly added early, so that later transforms meet them.
  switch (is_early ? dice.below(6) : 1 + dice.below(19)) {
    // With this tile the coefficients are powers of two, and small integers stay exact.
    case 0: return only(stage, Param::winograd(2));
    case 1: return only(stage, Param::cache_write());
    case 2: return only(loop, Param::rfactor(part_or_all));
    case 3: return only(loop, Param::pack(dice.below(2), factor));
    case 4: return only(stage, Param::cache_read(read));
    case 5:
    case 6: return only(loop, Param::fuse(next));
    case 7: return only(loop, Param::split(factor));
    case 8: return only(loop, Param::tile({next}, {factor, 1 + dice.below(5)}));
    case 9:
      for (size_t i = 1; i < loops.size(); ++i) std::swap(loops[i], loops[dice.below(i + 1)]);
      return only(loops[0], Param::reorder(part(loops, 1)));
    case 10: return only(part_or_all == 0 ? loops.back() : loop, Param::vectorize(part_or_all));
    case 11: return only(loop, Param::unroll(part_or_all % 8));
    case 12: return only(loops[position / 3], Param::parallel());
    case 13: return only(loop, Param::bind(position < 2 ? "block.y" : "thread.x"));
    case 14: return only(loop, Param::prefetch(read));
    case 15:
      return only(stage, dice.below(2) == 0 ? Param::compute_inline() : Param::compute_root());
    default: return only(other, Param::compute_at(loop));
  }
}

/// Threads need constant extents, and shared memory a producer with threads of its own.
ScheduleConfig random_binding(Dice& dice, const Plan& plan) {
  const StagePlan at = dice.among(plan.stages);
  ScheduleConfig config;
  if (at.loops.empty()) return config;
  const Name loop = at.stage.name() + ":" + dice.among(at.loops).name;
  config.add_transform(loop, Param::split(dice.among(Ints{2, 3, 4, 8})));
  config.add_transform(inner(loop),
                       Param::bind(dice.among(Names{"thread.x", "thread.y", "thread.z"})));
  const Names consumers = plan.consumers(at.stage.name());
  if (!consumers.empty() && !plan[consumers[0]].loops.empty() && dice.below(4) != 0) {
    const std::vector<Loop>& loops = plan[consumers[0]].loops;
    const Name place = consumers[0] + ":" + loops[dice.below(loops.size()) / 2].name;
    config.add_transform(at.stage.name(), Param::compute_at(place));
  }
  return config;
}

/// Keeps each transform with which the schedule stays legal.
ScheduleConfig random_schedule(Dice& dice, const Kernel& kernel, const Machine& machine) {
  Plan plan(kernel);
  ScheduleConfig config;
  for (int attempt = 0; attempt < 32; ++attempt) {
    const bool binds = machine.device && attempt >= 6 && dice.below(3) == 0;
    const ScheduleConfig more =
        binds ? random_binding(dice, plan) : random_transform(dice, plan, attempt < 6);
    const std::string reason = refusal(kernel, ScheduleConfig(config).append(more), machine);
    EXPECT_NE(reason, "") << more.text();
    if (reason != "(legal)") continue;
    apply_transforms(plan, more);
    config.append(more);
  }
  return config;
}

/// Small integers, whose sums are exact in any order, and some of which are indices out of range.
double scrambled(int64_t i) { return static_cast<double>(((i * i * 7 + i) % 11) - 3); }

Substitution random_sizes(Dice& dice, const Kernel& kernel) {
  Substitution sizes;
  for (const Symbol& size : kernel.sizes) sizes.emplace(size, dice.among(Ints{0, 1, 3, 7, 16, 21}));
  return sizes;
}

TEST(Steps, RandomSchedulesComputeWhatTheKernelSays) {
  std::set<autoschedule::ScheduleTransform> kinds;
  const std::vector<int> all = seeds(200, 5000);
  for (const int seed : all) {
    Dice dice(seed);
    const Kernel kernel = random_kernel(dice);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + print(kernel));
    const ScheduleConfig config = random_schedule(dice, kernel, machine_of(Target()));
    SCOPED_TRACE(config.text());
    EXPECT_EQ(ScheduleConfig::from_json(config.to_json()), config);
    for (const auto& entry : config.transforms()) kinds.insert(entry.param.transform);
    const Substitution sizes = random_sizes(dice, kernel);
    EXPECT_TRUE(close(run(kernel, ScheduleConfig(), scrambled, sizes),
                      run(kernel, config, scrambled, sizes)));
  }
  const auto last = static_cast<size_t>(autoschedule::ScheduleTransform::Winograd);
  EXPECT_TRUE(all.size() == 1 || kinds.size() == last + 1) << "a transform went untried";
}

TEST(Steps, DerivedSpacesHoldTheDefaultAndComputeWhatTheKernelSays) {
  size_t refused = 0;
  const std::vector<int> all = seeds(80, 3000);
  for (const int seed : all) {
    Dice dice(seed);
    const Kernel kernel = random_kernel(dice);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + print(kernel));
    const Target target(dice.below(2) == 0 ? "native" : "x86-64-v4");
    const autoschedule::SearchSpace space = derive_space(kernel, machine_of(target), true);
    EXPECT_EQ(space.config(space.default_point().value()),
              default_schedule(kernel, machine_of(target)));
    const ScheduleConfig config = space.config(space.sample(1, seed)[0]);
    SCOPED_TRACE(config.text());
    if (refusal(kernel, config) != "(legal)") {
      ++refused;
      continue;
    }
    const Substitution sizes = random_sizes(dice, kernel);
    EXPECT_TRUE(close(run(kernel, ScheduleConfig(), scrambled, sizes),
                      run(kernel, config, scrambled, sizes)));
  }
  EXPECT_LE(refused, all.size() / 10);
}

TEST(Steps, ThePlainScheduleComputesWhatTheKernelSays) {
  for (const int seed : seeds(30, 1000)) {
    Dice dice(seed);
    const Kernel kernel = random_kernel(dice);
    SCOPED_TRACE("seed " + std::to_string(seed) + "\n" + print(kernel));
    const Substitution sizes = random_sizes(dice, kernel);
    EXPECT_TRUE(close(run(kernel, ScheduleConfig(), scrambled, sizes),
                      run(kernel, plain_schedule(kernel, machine_of(Target())), scrambled, sizes)));
  }
}

TEST(Steps, TheRulesGoOnWithoutAnIllegalStep) {
  const Axes axes = make_axes("i", {4096});
  const Buffer in = make_buffer("in", Role::Input, DataType::Float32, {4096});
  const Buffer out = make_buffer("out", Role::Output, DataType::Float32, {4096});
  const Kernel copy{
      {in, out}, {}, {{axes, {out, coordinates_of(axes)}, load(in, coordinates_of(axes))}}};
  Machine machine;
  machine.vector_bytes = 4096;  // no vector loop may be this long
  EXPECT_THROW(default_schedule(copy, machine), InternalError);
  unsetenv("MINITVM_STRICT_SCHEDULES");
  const std::string steps = default_schedule(copy, machine).text();
  EXPECT_NE(steps.find("parallel"), std::string::npos) << steps;
  EXPECT_EQ(steps.find("vectorize"), std::string::npos) << steps;
  EXPECT_NE(steps, plain_schedule(copy, machine).text());
  setenv("MINITVM_STRICT_SCHEDULES", "1", 1);
}

// ---- GPUs

struct GpuCase {
  int seed;
  Kernel kernel;
  ScheduleConfig config;
  Substitution sizes;

  std::string text() const {
    return "seed " + std::to_string(seed) + "\n" + print(kernel) + config.text();
  }
};

const Machine& gpu() {
  static const Target kTarget("opencl");
  return machine_of(kTarget);
}

std::vector<Nest> nests_of(const GpuCase& each) {
  return std::get<std::vector<Nest>>(schedule::apply(each.kernel, each.config, gpu()));
}

bool is_legal(const GpuCase& each) { return refusal(each.kernel, each.config, gpu()) == "(legal)"; }

std::vector<GpuCase> gpu_cases(const std::vector<int>& chosen, const auto& schedule_for) {
  return map_each(chosen, [&](int seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const Kernel kernel = random_kernel(dice);
    const ScheduleConfig config = schedule_for(kernel, dice, seed);
    return GpuCase{seed, kernel, config, random_sizes(dice, kernel)};
  });
}

std::vector<GpuCase> random_gpu_cases(const std::vector<int>& chosen = seeds(30, 1000)) {
  return gpu_cases(chosen, [](const Kernel& kernel, Dice& dice, int) {
    return random_schedule(dice, kernel, gpu());
  });
}

std::vector<GpuCase> plain_gpu_cases() {
  return gpu_cases(seeds(6, 300),
                   [](const Kernel& kernel, Dice&, int) { return plain_schedule(kernel, gpu()); });
}

/// A few of these schedules may be illegal.
std::vector<GpuCase> derived_gpu_cases() {
  return gpu_cases(seeds(20, 1000), [](const Kernel& kernel, Dice&, int seed) {
    const autoschedule::SearchSpace space = derive_space(kernel, gpu(), true);
    return space.config(space.sample(1, seed)[0]);
  });
}

void expect_right_on_gpu(const GpuCase& each) {
  SCOPED_TRACE(each.text());
  EXPECT_TRUE(close(run(each.kernel, ScheduleConfig(), scrambled, each.sizes),
                    run(each.kernel, each.config, scrambled, each.sizes, gpu())));
}

TEST(GpuSteps, RandomSchedulesComputeWhatTheKernelSays) {
  const auto shares_memory = [](const GpuCase& each) {
    return std::ranges::any_of(nests_of(each),
                               [](const Nest& nest) { return !nest.shared.empty(); });
  };
  const std::vector<GpuCase> cases = random_gpu_cases();
  for (const GpuCase& each : cases) expect_right_on_gpu(each);
  EXPECT_GE(std::ranges::count_if(cases, shares_memory), std::ssize(cases) / 5);
}

TEST(GpuSteps, TwoThreadsPassBarriersInNestedLoops) {
  const GpuCase pair = random_gpu_cases({88})[0];
  ASSERT_THAT(pair.config.text(), testing::HasSubstr("split out:i3 2\nbind out:i3i thread.x"));
  expect_right_on_gpu(pair);
}

TEST(GpuSteps, ALoopThatMayBeEmptyHoldsDozensOfBarriers) {
  const GpuCase unrolled = random_gpu_cases({750})[0];
  ASSERT_THAT(unrolled.config.text(), testing::HasSubstr("unroll out:i1"));
  expect_right_on_gpu(unrolled);
}

TEST(GpuSteps, ThreadsWaitForOneElementThatTheFirstOfThemWrites) {
  const Axes axes = make_axes("i", {5, 8});
  const Axes rows = make_axes("i", {5});
  const Buffer in = make_buffer("in", Role::Input, DataType::Float32, {5});
  const Buffer one = make_buffer("one", Role::Local, DataType::Float32, {5});
  const Buffer out = make_buffer("out", Role::Output, DataType::Float32, {5, 8});
  const Kernel spread{{in, out},
                      {},
                      {{rows, {one, coordinates_of(rows)}, load(in, coordinates_of(rows))},
                       {axes, {out, coordinates_of(axes)}, load(one, {axes[0].symbol})}}};
  ScheduleConfig config;
  config.add_transform("out:i1", Param::bind("thread.x"));
  config.add_transform("one", Param::compute_at("out:i0"));
  const GpuCase each{0, spread, config, {}};
  EXPECT_TRUE(std::ranges::any_of(nests_of(each).at(0).body, has_barrier));
  expect_right_on_gpu(each);
}

TEST(GpuSteps, ThePlainScheduleComputesWhatTheKernelSays) {
  for (const GpuCase& each : plain_gpu_cases()) expect_right_on_gpu(each);
}

TEST(GpuSteps, DerivedSpacesHoldTheDefaultAndComputeWhatTheKernelSays) {
  size_t refused = 0;
  const std::vector<GpuCase> cases = derived_gpu_cases();
  for (const GpuCase& each : cases) {
    SCOPED_TRACE(each.text());
    const autoschedule::SearchSpace space = derive_space(each.kernel, gpu(), true);
    const ScheduleConfig usual = default_schedule(each.kernel, gpu());
    EXPECT_EQ(space.config(space.default_point().value()), usual);
    EXPECT_EQ(refusal(each.kernel, usual, gpu()), "(legal)");
    if (is_legal(each)) {
      expect_right_on_gpu(each);
    } else {
      ++refused;
    }
  }
  EXPECT_LE(refused, cases.size() / 4);
}

TEST(GpuSteps, AllThoseSchedulesAssembleForCuda) {
  if (std::system("command -v ptxas >/dev/null") != 0) GTEST_SKIP() << "ptxas is not on the path";
  std::vector<GpuCase> cases = joined(random_gpu_cases(), plain_gpu_cases());
  std::ranges::copy_if(derived_gpu_cases(), std::back_inserter(cases), is_legal);
  const Target cuda("cuda");
  const TemporaryFolder folder;
  const std::string file = folder / "k.ptx";
  for (const GpuCase& each : cases) {
    SCOPED_TRACE(each.text());
    std::ofstream(file) << codegen::device_code(nests_of(each), *machine_of(cuda).device);
    for (const std::string architecture : {"sm_80", "sm_90"}) {
      EXPECT_EQ(std::system(("ptxas -o /dev/null -arch=" + architecture + " " + file).c_str()), 0);
    }
  }
}

}  // namespace
}  // namespace minitvm::schedule
