// The rule for attention whose keys come in blocks, as in FlashAttention. transforms/blockwise.h
// describes the stages, and the rules for products and for rows schedule each of them.
//
//   parallel for each head and each few queries:
//     for each block of keys that those queries can see:      its keys and values stay in the cache
//       for each group of the queries:
//         compute the group's scores, their softmax, and the product with the values
//         merge those into the running sums
//     divide the sums, and run the epilogue
//
// A decoding step has one query, and too few heads to share out. Each block of keys is then a task,
// whose sums are stored, and a second nest merges those.

#include "backend/schedule/contraction.h"
#include "backend/schedule/rules/chains.h"
#include "backend/schedule/rules/cpu.h"

namespace minitvm::schedule {
namespace {

Names keys_and_values(const Plan& plan) {
  Names names;
  for (const StagePlan& each : plan.stages) {
    const auto product = contraction_of(plan, each.stage);
    if (product && product->b.buffer->role == kernel::Role::Input)
      names.push_back(product->b.buffer->name);
  }
  return names;
}

/// Makes each block of keys a task, which prefetches the next one's keys and values.
void split_keys(ScheduleBuilder& builder, const Name& softmax, const Name& block) {
  const Names streamed = keys_and_values(builder.plan());
  builder.apply(softmax, block, Param::rfactor());
  const Name blocks = partial(softmax);
  builder.scheduled.insert(blocks);
  schedule_on_cpu(builder, blocks, false);
  // If the values are one element wide, the rule for rows has made the blocks into vectors.
  if (!contains(builder.plan()[blocks].loop_names(), outer(block))) return;
  if (!builder.choose_flag(softmax, "prefetch", true)) return;
  for (const Name& buffer : streamed) builder.apply(blocks, outer(block), Param::prefetch(buffer));
}

}  // namespace

void schedule_attention(ScheduleBuilder& builder, const Name& root, const Name& softmax) {
  const Names axes = names_of(builder.stage(root).axes);
  const Names heads = part(axes, 0, axes.size() - 2);
  const Name& query = axes.rbegin()[1];
  const Name& column = axes.back();
  const Name block = builder.stage(softmax).axes.back().name();
  builder.scheduled.insert(softmax);

  const bool has_one_query = builder.stage(root).axes.rbegin()[1].extent() == 1;
  const bool splits_keys = builder.choose_flag(softmax, "split keys", has_one_query);
  if (splits_keys) split_keys(builder, softmax, block);

  const int64_t group = builder.choose_number(softmax, "own rows", kOwnRows, {6, 8, 12, 16, 48});
  const int64_t groups = builder.choose_number(softmax, "groups", 4, {1, 2, 8});
  for (const Name& stage : {root, softmax}) {
    builder.split(stage, query, stage == root ? group * groups : group);
    builder.apply(stage, column, Param::vectorize(builder.lanes(softmax)));
  }
  builder.parallel(root, joined(heads, {outer(query)}));
  builder.reorder(softmax, {block, outer(query), inner(query), outer(column), inner(column)});
  builder.compute_at(softmax, {root, outer(query)});
  if (!splits_keys) place_chain(builder, chain_before(builder, {softmax}), {softmax, outer(query)});
}

}  // namespace minitvm::schedule
