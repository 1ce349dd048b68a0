#ifndef MINITVM_SAMPLER_1
#define MINITVM_SAMPLER_1

#include <stdint.h>

/* How a language model chooses its next token. With all zeros it takes the likeliest. */
typedef struct minitvm_sampler {
  /* The logits are divided by this, unless it is 0. */
  double temperature;
  /* Only the top_k likeliest tokens are drawn from, unless this is 0. */
  int64_t top_k;
  /* Of those, only the fewest whose probabilities add up to top_p are, unless this is 0. */
  double top_p;
  /* Any number. Each draw advances it, and equal seeds give equal draws. */
  uint64_t seed;
} minitvm_sampler;

#endif
