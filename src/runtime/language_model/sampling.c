/* Chooses a token from its logits. Nothing sorts the whole vocabulary, which would take as long as
   a small model's step. */

#include "runtime/language_model/sampling.h"

#include <stdbool.h>

#include "runtime/system.h"

/* A token whose scaled logit is this far below the greatest is drawn less than once in 10^13. */
enum { NEGLIGIBLE = 30 };

/* Gives a number from [0, 1), by the generator SplitMix64. */
static double draw(uint64_t* seed) {
  uint64_t bits = *seed += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

static bool is_likelier(mt_candidate a, mt_candidate b) {
  return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

static void sift_down(mt_candidate* heap, int64_t size, int64_t at) {
  const mt_candidate moved = heap[at];
  for (int64_t child; (child = (2 * at) + 1) < size; at = child) {
    child += child + 1 < size && is_likelier(heap[child + 1], heap[child]);
    if (!is_likelier(heap[child], moved)) break;
    heap[at] = heap[child];
  }
  heap[at] = moved;
}

static void make_heap(mt_candidate* heap, int64_t size) {
  for (int64_t at = size / 2; at-- > 0;) sift_down(heap, size, at);
}

/* Moves the likeliest candidate to the end, past the heap that remains. */
static void pop(mt_candidate* heap, int64_t size) {
  const mt_candidate top = heap[0];
  heap[0] = heap[size - 1];
  sift_down(heap, size - 1, 0);
  heap[size - 1] = top;
}

/* Keeps the fewest candidates whose weights reach `wanted`, and gives their number. */
static int64_t keep_nucleus(mt_candidate** all, int64_t count, double total, double wanted) {
  mt_candidate* heap = *all;
  /* The tokens below this weight cannot together make up what is left out. */
  const double least = (total - wanted) / (double)count;
  int64_t size = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (heap[i].weight >= least || heap[i].weight == 1) heap[size++] = heap[i];
  }
  make_heap(heap, size);
  int64_t left = size;
  double taken = 0;
  while (left > 0 && taken < wanted) {
    taken += heap[0].weight;
    pop(heap, left--);
  }
  *all = heap + left;
  return size - left;
}

static double total_of(const mt_candidate* candidates, int64_t count) {
  double total = 0;
  for (int64_t i = 0; i < count; ++i) total += candidates[i].weight;
  return total;
}

int64_t mt_sample(const float* logits, int64_t count, minitvm_sampler* sampler,
                  mt_candidate* candidates) {
  int64_t best = 0;
  float top = logits[0];
  for (int64_t i = 0; i < count; ++i) {
    if (__builtin_expect(logits[i] <= top, 1)) continue;
    if (__builtin_isnan(logits[i])) return -1;
    top = logits[best = i];
  }
  if (__builtin_isinf(top)) return -1;
  if (sampler->temperature == 0) return best;

  int64_t size = 0;
  for (int64_t i = 0; i < count; ++i) {
    candidates[size] = (mt_candidate){logits[i], (int32_t)i};
    size += top - logits[i] <= NEGLIGIBLE * sampler->temperature;
  }
  if (sampler->top_k > 0 && sampler->top_k < size) {
    make_heap(candidates, size);
    for (int64_t i = 0; i < sampler->top_k; ++i) pop(candidates, size - i);
    candidates += size - sampler->top_k;
    size = sampler->top_k;
  }
  for (int64_t i = 0; i < size; ++i) {
    candidates[i].weight = expf((float)((candidates[i].weight - top) / sampler->temperature));
  }
  if (sampler->top_p > 0 && sampler->top_p < 1) {
    const double total = total_of(candidates, size);
    size = keep_nucleus(&candidates, size, total, total * sampler->top_p);
  }
  double rest = draw(&sampler->seed) * total_of(candidates, size);
  int64_t chosen = 0;
  while (chosen + 1 < size && (rest -= candidates[chosen].weight) >= 0) ++chosen;
  return candidates[chosen].token;
}
