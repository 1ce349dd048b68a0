/* Measures how fast threads can read memory. Each sums its own part of a buffer that is far larger
   than any cache, in several streams at once, and with prefetches. */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { BYTES = 1 << 30, HUGE_PAGE = 2 << 20, MOST_THREADS = 256, AHEAD = 64, ROUNDS = 3 };

typedef uint64_t line __attribute__((vector_size(64)));

typedef struct Part {
  const line* first;
  size_t count;
  size_t streams;
  uint64_t sum;
} Part;

static void* read_part(void* argument) {
  Part* own = argument;
  const size_t length = own->count / own->streams;
  line sum = {0};
  for (size_t i = 0; i < length; ++i) {
    for (size_t stream = 0; stream < own->streams; ++stream) {
      const line* at = own->first + (stream * length) + i;
      __builtin_prefetch(at + AHEAD, 0, 2);
      sum += *at;
    }
  }
  own->sum = sum[0] + sum[7];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + ((double)time.tv_nsec * 1e-9);
}

/* Takes the number of threads, and prints the best rate in bytes a second. */
int main(int argc, char** argv) {
  const long threads = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
  if (threads < 1 || threads > MOST_THREADS) return 1;
  line* memory = aligned_alloc(HUGE_PAGE, BYTES);
  if (!memory) return 1;
  madvise(memory, BYTES, MADV_HUGEPAGE);
  memset(memory, 1, BYTES);

  const size_t count = BYTES / sizeof(line) / threads;
  double best = 0;
  for (int round = 0; round < 3 * ROUNDS; ++round) {
    pthread_t running[MOST_THREADS];
    Part parts[MOST_THREADS];
    const double start = now();
    for (long i = 0; i < threads; ++i) {
      parts[i] = (Part){memory + (i * count), count, 1U << (round % 3), 0};
      pthread_create(&running[i], NULL, read_part, &parts[i]);
    }
    for (long i = 0; i < threads; ++i) pthread_join(running[i], NULL);
    const double rate = BYTES / (now() - start);
    best = rate > best ? rate : best;
  }
  printf("%.0f\n", best);
  free(memory);
  return 0;
}
