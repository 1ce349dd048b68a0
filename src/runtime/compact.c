#include "runtime/routines.h"
#include "runtime/runtime.h"

/* Each position is written whether or not it is wanted, and is overwritten by the next if it is
   not. So the loop has no branch that a random mask could make the processor mispredict. */
void mt_true_positions(const int64_t* arguments, int64_t first, int64_t last, char* scratch) {
  (void)first, (void)last, (void)scratch;
  const mt_true_positions_arguments* a = (const mt_true_positions_arguments*)arguments;
  enum { WORD = sizeof(uint64_t) };
  const uint8_t* mask = a->mask;
  int64_t* positions = a->positions;
  const int64_t length = a->length;
  const int64_t count = a->count;
  int64_t found = 0;
  int64_t i = 0;
  for (; i + WORD <= length && found + WORD <= count; i += WORD) {
    uint64_t word = 0;
    __builtin_memcpy(&word, mask + i, WORD);
    if (word == 0) continue;
    for (int64_t j = i; j < i + WORD; ++j) {
      positions[found] = j;
      found += mask[j] != 0;
    }
  }
  for (; i < length && found < count; ++i) {
    if (mask[i]) positions[found++] = i;
  }
}
