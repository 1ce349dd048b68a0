#pragma once

// The transform `blockwise`. An online reduction is right under any schedule, but it is slow to
// take in terms one by one: that needs an exponential or a division for each. So a block of terms,
// which fits the cache, is first reduced in the plain way, in several passes. The online stage then
// takes in one term for each block. For an online softmax, with kb for a block and ki within it:
//
//   top[i, kb]          max= score[i, k]
//   weights[i, kb, ki]     = exp(score[i, k] - top[i, kb])
//   total[i, kb]        add= weights[i, kb, ki]
//   products[i, kb, e]  add= weights[i, kb, ki] * value[k, e]
//   STAGE[i, e]     softmax= (products[i, kb, e], top[i, kb], total[i, kb])
//
// and for the moments:
//
//   sum[i, kb]          add= x[i, k]
//   mean[i, kb]            = sum[i, kb] / count
//   squares[i, kb]      add= (x[i, k] - mean[i, kb])^2
//   blocks[i, kb]          = (mean[i, kb], squares[i, kb])
//   STAGE[i]        moments= (blocks[i, kb], blocks.1[i, kb], count, 0, 0)
//
// The new stages' names start with "STAGE.", and the online stage's loop keeps its name.

#include "backend/schedule/plan.h"

namespace minitvm::schedule::transforms {

void blockwise(Plan& plan, StagePlan& online, const Name& loop, int64_t length);

}  // namespace minitvm::schedule::transforms
