// The GPU's rule for attention whose keys come in blocks, as in FlashAttention. A block of threads
// takes a tile of queries, and keeps their running sums in registers. For each block of keys that
// they can see, it computes the stages of transforms/blockwise.h in shared memory.

#include "backend/schedule/device/threads.h"
#include "backend/schedule/nests/assemble.h"
#include "backend/schedule/rules/chains.h"
#include "backend/schedule/rules/gpu.h"

namespace minitvm::schedule {

using namespace kernel;

int64_t attention_side(const Stage& softmax) { return size_of(softmax.value->dtype) > 4 ? 16 : 32; }

void schedule_gpu_attention(ScheduleBuilder& builder, const Name& root, const Name& softmax) {
  constexpr int64_t kThreadsDown = 8;
  constexpr int64_t kThreadsAcross = 16;
  constexpr int64_t kAmpleBytes = 48 << 10;
  const Names axes = names_of(builder.stage(root).axes);
  const Names heads = part(axes, 0, axes.size() - 2);
  const Name& query = axes.rbegin()[1];
  const Name& column = axes.back();
  const Name block = builder.stage(softmax).axes.back().name();
  builder.scheduled.insert(softmax);

  // A head that is too wide for shared memory is cut up, and each part computes the scores again.
  const int64_t side = attention_side(builder.stage(softmax));
  const int64_t width = side * (builder.machine.device->shared_bytes >= kAmpleBytes ? 4 : 2);
  builder.apply(root, query, Param::tile({column}, {side, width}));
  builder.parallel(root, joined(heads, {outer(query), outer(column)}));
  builder.compute_at(softmax, {root, outer(column)});

  // Both stages give each point to the same thread, so the sums can stay in its registers.
  const auto share_out = [&](const Name& stage, const Names& around, const Name& y, const Name& x) {
    builder.split(stage, y, kThreadsDown);
    builder.split(stage, x, kThreadsAcross);
    builder.reorder(stage, joined(around, {inner(y), inner(x), outer(y), outer(x)}));
    builder.bind(stage, inner(y), "thread.y");
    builder.bind(stage, inner(x), "thread.x");
    builder.unroll(stage, {outer(y), outer(x)});
  };
  share_out(root, {}, inner(query), inner(column));
  share_out(softmax, {block}, query, column);
  place_chain(builder, chain_before(builder, {softmax}), {softmax, block});
}

void schedule_within_block(ScheduleBuilder& builder, const Name& stage) {
  const Dims extents = extents_at_a_time(builder.plan(), stage, builder.machine);
  const Axes axes = spatial_axes(builder.stage(stage));
  const std::array<std::pair<Name, int64_t>, 2> indices{{{"thread.x", kWarp}, {"thread.y", 4}}};
  Names serial = names_of(axes);
  Names threads;
  for (size_t i = axes.size(); i-- > 0 && threads.size() < indices.size();) {
    if (extents[i] == 1) continue;
    const auto& [index, count] = indices.at(threads.size());
    builder.split(stage, axes[i].name(), count);
    builder.bind(stage, inner(axes[i].name()), index);
    serial[i] = outer(axes[i].name());
    threads.insert(threads.begin(), inner(axes[i].name()));
  }
  if (!threads.empty()) builder.reorder(stage, joined(threads, serial));
}

}  // namespace minitvm::schedule
