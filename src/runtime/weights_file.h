/* The file that holds a library's weights apart from its code. The compiler and the runtime share
   this definition. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* The file starts with this line, padded with zeros so that the weights after it are aligned. */
#define MT_WEIGHTS_MARK "minitvm weights 1\n"
enum { MT_WEIGHTS_HEAD_BYTES = 64 };

/* `bytes` is a multiple of 64. Every step is reversible, so a change to any one word changes the
   result. Eight independent sums keep the multiplier busy. */
static inline uint64_t mt_checksum(const char* data, size_t bytes) {
  enum { LANES = 8 };
  const uint64_t odd = 0x9e3779b97f4a7c15;
  uint64_t sums[LANES] = {0};
  for (const char* end = data + bytes; data < end; data += sizeof sums) {
    for (int i = 0; i < LANES; ++i) {
      uint64_t word = 0;
      __builtin_memcpy(&word, data + (i * sizeof word), sizeof word);
      const uint64_t mixed = (sums[i] + word + 1) * odd;
      sums[i] = mixed ^ (mixed >> 32);
    }
  }
  uint64_t total = 0;
  for (const uint64_t* sum = sums; sum < sums + LANES; ++sum) total = (total + *sum) * odd;
  return total;
}
