// Schedules that broke other compilers.

#include <gmock/gmock.h>

#include "backend/schedule/transforms/table.h"
#include "schedule/running.h"
#include "support/base/machine.h"
#include "support/compare.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using testing::HasSubstr;

using Entry = autoschedule::ScheduleConfig::Entry;
using Schedule = std::vector<Entry>;

autoschedule::ScheduleConfig config_of(const Schedule& entries) {
  autoschedule::ScheduleConfig config;
  for (const auto& [loop, param] : entries) config.add_transform(loop, param);
  return config;
}

std::string refusal(const Kernel& kernel, const Schedule& entries) {
  return schedule::refusal(kernel, config_of(entries));
}

Tensor run(const Kernel& kernel, const Schedule& entries, const Filler& fill) {
  return schedule::run(kernel, config_of(entries), fill, {});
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

TEST(Transforms, AReductionAxisCannotBeParallel) {
  EXPECT_THAT(refusal(middle_sum(1, 4096, 1), {Entry{"out:k0", Param::parallel()}}),
              HasSubstr("write the same elements"));
}

TEST(Transforms, ARefusalQuotesTheTransformAndSpellsOutItsStage) {
  const Kernel sum = middle_sum(4, 4, 4);
  EXPECT_EQ(refusal(sum, {Entry{"i0", Param::tile({"i1"}, {2, 0})}}),
            "tile out:i0 i1 2 0: 0 is no usable factor");
  EXPECT_EQ(refusal(sum, {Entry{"z", Param::split(2)}}),
            "there is no loop z; there are out:i0, out:i1, out:k0");
  EXPECT_EQ(refusal(sum, {Entry{"z", Param::cache_write()}}), "cache_write z: there is no stage z");
}

TEST(Transforms, SpatialLoopsMayLieInsideAReduction) {
  const Kernel sum = middle_sum(8, 8, 8);
  const Schedule tiled{Entry{"out:i0", Param::split(4)}, Entry{"out:k0", Param::split(4)},
                       Entry{"out:i1", Param::split(4)},
                       Entry{"out:i0o", Param::reorder({"k0o", "i1o", "i0i", "k0i", "i1i"})}};
  const Tensor eights = floats(64, [](int64_t) { return 8; });
  EXPECT_EQ(run(sum, tiled, one), eights);
  EXPECT_EQ(run(sum,
                joined(tiled, {Entry{"out", Param::cache_write()},
                               Entry{"out.cache", Param::compute_at("out:i1o")}}),
                one),
            eights);
  EXPECT_EQ(run(sum,
                {Entry{"out", Param::cache_write()}, Entry{"out:i0", Param::split(4)},
                 Entry{"out:i1", Param::split(4)},
                 Entry{"out:i0o", Param::reorder({"i1o", "i0i", "i1i"})},
                 Entry{"out.cache:k0", Param::split(4)},
                 Entry{"out.cache:k0o", Param::reorder({"i0", "k0i", "i1"})},
                 Entry{"out.cache", Param::compute_at("out:i1o")}},
                one),
            eights);
}

TEST(Transforms, AStageIsComputedAtAnotherAcrossATail) {
  const Schedule split{Entry{"c:i0", Param::split(8)}, Entry{"d:i0", Param::split(8)},
                       Entry{"out:i0", Param::split(8)}};
  const auto position = [](int64_t i) { return static_cast<double>(i); };
  const Tensor expected = floats(37, [&](int64_t i) { return (3 * position(i)) + 2; });
  for (const Schedule& places :
       {Schedule{Entry{"c", Param::compute_at("d:i0o")}},
        Schedule{Entry{"d", Param::compute_at("out:i0o")}},
        Schedule{Entry{"c", Param::compute_at("d:i0i")}, Entry{"d", Param::compute_at("out:i0o")}},
        Schedule{Entry{"c", Param::compute_at("out:i0o")},
                 Entry{"d", Param::compute_at("out:i0i")}}}) {
    EXPECT_EQ(run(diamond(), joined(split, places), position), expected);
  }
  EXPECT_THAT(refusal(diamond(), joined(split, {Entry{"c", Param::compute_at("out:i0o")}})),
              HasSubstr("also read outside"));
  EXPECT_THAT(refusal(diamond(), {Entry{"d", Param::compute_at("c:i0")}}),
              HasSubstr("has no loop"));
  EXPECT_THAT(refusal(diamond(), {Entry{"out", Param::compute_at("d:i0")}}),
              HasSubstr("computed whole"));
}

TEST(Transforms, NestedSplitsThatDoNotDivideCountEachTermOnce) {
  const Kernel sum = middle_sum(1, 13, 1);
  const auto from_one = [](int64_t i) { return static_cast<double>(i + 1); };
  const Tensor expected = Tensor::of<float>({1}, {91});
  const Schedule splits{Entry{"out:k0", Param::split(8)}, Entry{"out:k0i", Param::split(3)}};
  EXPECT_EQ(run(sum, splits, from_one), expected);
  for (const Name loop : {"k0o", "k0io", "k0ii"}) {
    for (const int64_t width : {0, 2}) {
      EXPECT_EQ(run(sum, joined(splits, {Entry{"out:" + loop, Param::rfactor(width)}}), from_one),
                expected);
    }
  }
  EXPECT_EQ(run(sum,
                {Entry{"out:k0", Param::rfactor(8)}, Entry{"out:k0i", Param::split(3)},
                 Entry{"out.partial:k0o", Param::rfactor(3)}},
                from_one),
            expected);
}

TEST(Transforms, InliningLeavesOutputsAndReductionsAlone) {
  const auto position = [](int64_t i) { return static_cast<double>(i); };
  EXPECT_EQ(
      run(diamond(), {Entry{"c", Param::compute_inline()}, Entry{"d", Param::compute_inline()}},
          position),
      floats(37, [&](int64_t i) { return (3 * position(i)) + 2; }));
  EXPECT_THAT(refusal(diamond(), {Entry{"out", Param::compute_inline()}}),
              HasSubstr("must be written"));
  EXPECT_THAT(refusal(diamond(),
                      {Entry{"c", Param::compute_at("d:i0")}, Entry{"d", Param::compute_inline()}}),
              HasSubstr("c is computed in its loops"));
  EXPECT_THAT(refusal(middle_sum(2, 3, 4), {Entry{"out", Param::cache_write()},
                                            Entry{"out.cache", Param::compute_inline()}}),
              HasSubstr("loops of its own"));
}

TEST(Transforms, OnlyIndependentLoopsAreBoundAndEachIndexOnce) {
  const Kernel sum = middle_sum(5, 3, 7);
  const Schedule grid{Entry{"out:i0", Param::bind("block.x")},
                      Entry{"out:i1", Param::bind("thread.x")}};
  EXPECT_EQ(run(sum, grid, one), floats(35, [](int64_t) { return 3; }));
  EXPECT_EQ(
      std::get<0>(schedule::apply(sum, config_of(grid), machine_of(Target())))[0].tasks.size(), 1);
  EXPECT_THAT(refusal(sum, {Entry{"out:k0", Param::bind("thread.x")}}),
              HasSubstr("the same elements"));
  EXPECT_THAT(refusal(sum, {Entry{"out:i0", Param::bind("warp")}}), HasSubstr("block.x, block.y"));
  EXPECT_THAT(refusal(sum, {grid[0], Entry{"out:i1", Param::bind("block.x")}}),
              HasSubstr("another loop"));
}

}  // namespace
}  // namespace minitvm::schedule
