#pragma once

#include "runtime/sampler.h"

typedef struct mt_candidate {
  /* This is first the token's logit, and then its probability up to a common factor. */
  float weight;
  int32_t token;
} mt_candidate;

/* Chooses one of `count` tokens, or gives -1 if a logit is NaN or the greatest is infinite.
   `candidates` is room for as many. */
int64_t mt_sample(const float* logits, int64_t count, minitvm_sampler* sampler,
                  mt_candidate* candidates);
