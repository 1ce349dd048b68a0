// Whatever steps a schedule holds, it is refused with a reason or computes what its kernel says.

#include <gmock/gmock.h>
#include <minitvm/target.h>

#include <cmath>
#include <map>
#include <random>

#include "codegen/codegen.h"
#include "compile/library.h"
#include "graph/text.h"
#include "kernel/print.h"
#include "lower/kernels.h"
#include "schedule/apply.h"
#include "schedule/defaults.h"
#include "schedule/plan.h"
#include "support/compare.h"
#include "support/sweep.h"
#include "support/temporary_folder.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using autoschedule::ScheduleConfig;
using testing::HasSubstr;

/// Elements on each side of a buffer. A read of them gives NaN, and a write is noticed.
constexpr int64_t kMargin = 64;

using Filler = std::function<double(int64_t position)>;

std::string refusal(const Kernel& kernel, const ScheduleConfig& config) {
  const auto applied = schedule::apply(kernel, config);
  const auto* refused = std::get_if<Refusal>(&applied);
  return refused != nullptr ? refused->reason : "(legal)";
}

/// A program that takes every buffer as an input of bytes, and launches the nests on them.
host::Program launcher(const std::vector<Nest>& nests, const Buffers& buffers,
                       const Substitution& sizes) {
  host::Program program{.functions = {{"main"}}, .nests = nests, .sites = {{"kernel"}}};
  host::Code& code = program.functions[0].body;
  for (const int64_t i : sequence(0, buffers.size())) {
    program.inputs.push_back({std::to_string(i), buffers[i]->dtype, {"size"}});
    code.push_back({host::Argument{static_cast<host::Slot>(i), i, {Symbol("size")}}});
  }
  for (size_t i = 0; i < nests.size(); ++i) {
    program.nests[i].name = "nest" + std::to_string(i);
    const auto addresses = map_each(nests[i].params, [&](const Buffer& buffer) {
      return host::Address{static_cast<host::Slot>(index_of(buffers, buffer)),
                           kMargin * size_of(buffer->dtype)};
    });
    code.push_back({host::Launch{i, {addresses, substitute(to_dims(nests[i].sizes), sizes)}, 0}});
  }
  return program;
}

/// The elements of the kernel's output. Buffers that it only writes start as NaN.
Tensor run(const Kernel& kernel, const ScheduleConfig& config, const Filler& fill,
           const Substitution& sizes) {
  const auto nests = std::get<std::vector<Nest>>(schedule::apply(kernel, config));
  Buffers buffers = kernel.params;
  for (const Nest& nest : nests) {
    if (!contains(buffers, nest.params.back())) buffers.push_back(nest.params.back());
  }
  const auto poison = [](DataType dtype) { return Scalar::from_double(dtype, NAN); };
  const auto memory = map_each(buffers, [&](const Buffer& buffer) {
    const int64_t size = substitute(product(buffer->shape), sizes).constant_term();
    Tensor tensor = filled({size + (2 * kMargin)}, poison(buffer->dtype));
    for (int64_t i = 0; i < size && buffer->role != Role::Output && buffer->role != Role::Local;
         ++i) {
      set_element(tensor, kMargin + i, Scalar::from_double(buffer->dtype, fill(i)));
    }
    return tensor;
  });

  const TemporaryFolder folder;
  codegen::write_library(launcher(nests, buffers, sizes), {}, Target().machine(), folder / "k.so");
  Context(Library::open(folder / "k.so"), 3).run(memory);

  for (const Tensor& tensor : memory) {
    int spoiled = 0;
    for (int64_t i = 0; i < kMargin; ++i) {
      spoiled += element(tensor, i) != poison(tensor.dtype()) ||
                 element(tensor, tensor.size() - 1 - i) != poison(tensor.dtype());
    }
    EXPECT_EQ(spoiled, 0) << "written outside a buffer";
  }
  const Tensor& whole = memory[kernel.params.size() - 1];
  Tensor output(whole.dtype(), {whole.size() - (2 * kMargin)});
  for (int64_t i = 0; i < output.size(); ++i) set_element(output, i, element(whole, kMargin + i));
  return output;
}

// ---- Cases that broke other compilers

std::string refusal(const Kernel& kernel, const Schedule& steps) {
  return refusal(kernel, config_of(steps));
}

Tensor run(const Kernel& kernel, const Schedule& steps, const Filler& fill) {
  return run(kernel, config_of(steps), fill, {});
}

double one(int64_t /*position*/) { return 1; }

Tensor floats(int64_t count, const Filler& fill) {
  return Tensor::of<float>({count}, map_each(sequence(0, count), [&](int64_t i) {
                             return static_cast<float>(fill(i));
                           }));
}

/// The sum of a [rows, depth, columns] array over its middle axis, with the loops i0, i1 and k0.
Kernel middle_sum(int64_t rows, int64_t depth, int64_t columns) {
  const Buffer in = make_buffer("in", Role::Input, DataType::Float32, {rows, depth, columns});
  const Buffer out = make_buffer("out", Role::Output, DataType::Float32, {rows, columns});
  const Axes axes =
      joined(make_axes("i", {rows, columns}), make_axes("k", {depth}, AxisKind::Reduce));
  const Dims at = coordinates_of(axes);
  return {{in, out},
          {},
          {{axes, {out, {at[0], at[1]}}, load(in, {at[0], at[2], at[1]}), ScalarOp::Add}}};
}

/// c = a + 1, d = 2 * c and out = d + a, over 37 elements.
Kernel diamond() {
  const Buffer a = make_buffer("a", Role::Input, DataType::Float32, {37});
  const Buffer out = make_buffer("out", Role::Output, DataType::Float32, {37});
  const auto number = [](int value) { return literal(Scalar::from_int(DataType::Float32, value)); };
  const auto stage = [](const Name& name, ScalarOp op, const Buffer& x, const auto& other) {
    const Axes axes = make_axes("i", {37});
    const Dims at = coordinates_of(axes);
    return local_stage(name, axes, kernel::apply(op, {load(x, at), other(at)}));
  };
  const Stage c = stage("c", ScalarOp::Add, a, [&](const Dims&) { return number(1); });
  const Stage d =
      stage("d", ScalarOp::Mul, c.target.buffer, [&](const Dims&) { return number(2); });
  Stage e = stage("e", ScalarOp::Add, d.target.buffer, [&](const Dims& at) { return load(a, at); });
  e.target.buffer = out;
  return {{a, out}, {}, {c, d, e}};
}

TEST(Steps, AReductionAxisCannotBeParallel) {
  EXPECT_THAT(refusal(middle_sum(1, 4096, 1), {Annotate{"out", "k0", LoopMode::Parallel}}),
              HasSubstr("write the same elements"));
}

TEST(Steps, SpatialLoopsMayLieInsideAReduction) {
  const Kernel sum = middle_sum(8, 8, 8);
  const Schedule tiled{Split{"out", "i0", 4}, Split{"out", "k0", 4}, Split{"out", "i1", 4},
                       Reorder{"out", {"i0o", "k0o", "i1o", "i0i", "k0i", "i1i"}}};
  const Tensor eights = floats(64, [](int64_t) { return 8; });
  EXPECT_EQ(run(sum, tiled, one), eights);
  EXPECT_EQ(run(sum, joined(tiled, {CacheWrite{"out"}, ComputeAt{"out.cache", "out", "i1o"}}), one),
            eights);
  EXPECT_EQ(
      run(sum,
          {CacheWrite{"out"}, Split{"out", "i0", 4}, Split{"out", "i1", 4},
           Reorder{"out", {"i0o", "i1o", "i0i", "i1i"}}, Split{"out.cache", "k0", 4},
           Reorder{"out.cache", {"k0o", "i0", "k0i", "i1"}}, ComputeAt{"out.cache", "out", "i1o"}},
          one),
      eights);
}

TEST(Steps, AStageIsComputedAtAnotherAcrossATail) {
  const Schedule split{Split{"c", "i0", 8}, Split{"d", "i0", 8}, Split{"out", "i0", 8}};
  const auto position = [](int64_t i) { return static_cast<double>(i); };
  const Tensor expected = floats(37, [&](int64_t i) { return (3 * position(i)) + 2; });
  for (const Schedule& places :
       {Schedule{ComputeAt{"c", "d", "i0o"}}, Schedule{ComputeAt{"d", "out", "i0o"}},
        Schedule{ComputeAt{"c", "d", "i0i"}, ComputeAt{"d", "out", "i0o"}},
        Schedule{ComputeAt{"c", "out", "i0o"}, ComputeAt{"d", "out", "i0i"}}}) {
    EXPECT_EQ(run(diamond(), joined(split, places), position), expected);
  }
  EXPECT_THAT(refusal(diamond(), joined(split, {ComputeAt{"c", "out", "i0o"}})),
              HasSubstr("also read outside"));
  EXPECT_THAT(refusal(diamond(), {ComputeAt{"d", "c", "i0"}}), HasSubstr("has no loop"));
  EXPECT_THAT(refusal(diamond(), {ComputeAt{"out", "d", "i0"}}), HasSubstr("computed whole"));
}

TEST(Steps, NestedSplitsThatDoNotDivideCountEachTermOnce) {
  const Kernel sum = middle_sum(1, 13, 1);
  const auto from_one = [](int64_t i) { return static_cast<double>(i + 1); };
  const Tensor expected = Tensor::of<float>({1}, {91});
  const Schedule splits{Split{"out", "k0", 8}, Split{"out", "k0i", 3}};
  EXPECT_EQ(run(sum, splits, from_one), expected);
  for (const Name loop : {"k0o", "k0io", "k0ii"}) {
    for (const int64_t width : {0, 2}) {
      EXPECT_EQ(run(sum, joined(splits, {Rfactor{"out", loop, width}}), from_one), expected);
    }
  }
  EXPECT_EQ(
      run(sum, {Rfactor{"out", "k0", 8}, Split{"out", "k0i", 3}, Rfactor{"out.partial", "k0o", 3}},
          from_one),
      expected);
}

TEST(Steps, InliningLeavesOutputsAndReductionsAlone) {
  const auto position = [](int64_t i) { return static_cast<double>(i); };
  EXPECT_EQ(run(diamond(), {ComputeInline{"c"}, ComputeInline{"d"}}, position),
            floats(37, [&](int64_t i) { return (3 * position(i)) + 2; }));
  EXPECT_THAT(refusal(diamond(), {ComputeInline{"out"}}), HasSubstr("must be written"));
  EXPECT_THAT(refusal(diamond(), {ComputeAt{"c", "d", "i0"}, ComputeInline{"d"}}),
              HasSubstr("c is computed in its loops"));
  EXPECT_THAT(refusal(middle_sum(2, 3, 4), {CacheWrite{"out"}, ComputeInline{"out.cache"}}),
              HasSubstr("loops of its own"));
}

TEST(Steps, OnlyIndependentLoopsAreBoundAndEachIndexOnce) {
  const Kernel sum = middle_sum(5, 3, 7);
  const Schedule grid{Bind{"out", "i0", "block.x"}, Bind{"out", "i1", "thread.x"}};
  EXPECT_EQ(run(sum, grid, one), floats(35, [](int64_t) { return 3; }));
  EXPECT_EQ(std::get<0>(schedule::apply(sum, config_of(grid)))[0].tasks.size(), 1);
  EXPECT_THAT(refusal(sum, {Bind{"out", "k0", "thread.x"}}), HasSubstr("the same elements"));
  EXPECT_THAT(refusal(sum, {Bind{"out", "i0", "warp"}}), HasSubstr("block.x, block.y"));
  EXPECT_THAT(refusal(sum, {grid[0], Bind{"out", "i1", "block.x"}}), HasSubstr("another loop"));
}

// ---- Random schedules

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
  const lower::Fusion fusion(module.entry());
  return lower::make_kernel(fusion, *fusion.definition(module.entry().body.results[0])).kernel;
}

ScheduleConfig random_transform(Dice& dice, const Plan& plan, bool is_early) {
  using Param = autoschedule::ScheduleParam;
  const StagePlan at = dice.among(plan.stages());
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
  const Name other = dice.among(plan.stages()).stage.name();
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

/// Keeps each transform with which the schedule stays legal.
ScheduleConfig random_schedule(Dice& dice, const Kernel& kernel) {
  Plan plan(kernel);
  ScheduleConfig config;
  for (int attempt = 0; attempt < 32; ++attempt) {
    const ScheduleConfig more = random_transform(dice, plan, attempt < 6);
    const std::string reason = refusal(kernel, ScheduleConfig(config).append(more));
    EXPECT_NE(reason, "") << more.text();
    if (reason != "(legal)") continue;
    plan.apply(more);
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
    const ScheduleConfig config = random_schedule(dice, kernel);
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
    const autoschedule::SearchSpace space = derive_space(kernel, target.machine(), true);
    EXPECT_EQ(space.config(space.default_point().value()),
              default_schedule(kernel, target.machine()));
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

}  // namespace
}  // namespace minitvm::schedule
