// Schedules that broke other compilers.

#include <gmock/gmock.h>

#include "schedule/running.h"
#include "support/base/machine.h"
#include "support/compare.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using testing::HasSubstr;

std::string refusal(const Kernel& kernel, const Schedule& steps) {
  return schedule::refusal(kernel, config_of(steps));
}

Tensor run(const Kernel& kernel, const Schedule& steps, const Filler& fill) {
  return schedule::run(kernel, config_of(steps), fill, {});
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
  const kernel::Stage c = stage("c", ScalarOp::Add, a, [&](const Dims&) { return number(1); });
  const kernel::Stage d =
      stage("d", ScalarOp::Mul, c.target.buffer, [&](const Dims&) { return number(2); });
  kernel::Stage e =
      stage("e", ScalarOp::Add, d.target.buffer, [&](const Dims& at) { return load(a, at); });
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
  EXPECT_EQ(
      std::get<0>(schedule::apply(sum, config_of(grid), machine_of(Target())))[0].tasks.size(), 1);
  EXPECT_THAT(refusal(sum, {Bind{"out", "k0", "thread.x"}}), HasSubstr("the same elements"));
  EXPECT_THAT(refusal(sum, {Bind{"out", "i0", "warp"}}), HasSubstr("block.x, block.y"));
  EXPECT_THAT(refusal(sum, {grid[0], Bind{"out", "i1", "block.x"}}), HasSubstr("another loop"));
}

}  // namespace
}  // namespace minitvm::schedule
