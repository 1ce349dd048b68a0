// Prints the most float32 GFLOP/s that this CPU reaches: the best of several short rounds.
// Build: cc -O2 -march=native -ffp-contract=fast -pthread fma_peak.c     Usage: fma_peak THREADS

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

// Twelve chains hide the latency of an FMA, and still fit in sixteen registers.
enum { CHAINS = 12, STEPS = 5000000, ROUNDS = 8, MAX_THREADS = 256 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float))));

static void* work(void* unused) {
  // Volatile, so that the compiler can neither fold the chains, merge them nor drop them.
  volatile Vector opaque = (Vector){0} + 0.5F;
  const Vector scale = opaque;
  const Vector offset = opaque;
  Vector chains[CHAINS];
#pragma GCC unroll 12
  for (int i = 0; i < CHAINS; ++i) {
    chains[i] = opaque;
  }
  for (int step = 0; step < STEPS; ++step) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; ++i) {
      chains[i] = chains[i] * scale + offset;
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < CHAINS; ++i) {
    opaque = chains[i];
  }
  return unused;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

int main(int argc, char** argv) {
  const long threads = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  if (threads < 1 || threads > MAX_THREADS) {
    fputs("usage: fma_peak THREADS\n", stderr);
    return 2;
  }
  double best = 0;
  for (int round = 0; round < ROUNDS; ++round) {
    pthread_t workers[MAX_THREADS];
    const double start = now();
    for (long i = 0; i < threads; ++i) {
      if (pthread_create(&workers[i], NULL, work, NULL) != 0) {
        fputs("fma_peak: cannot start a thread\n", stderr);
        return 1;
      }
    }
    for (long i = 0; i < threads; ++i) {
      pthread_join(workers[i], NULL);
    }
    const double rate = 2e-9 * LANES * CHAINS * STEPS * (double)threads / (now() - start);
    best = rate > best ? rate : best;
  }
  printf("%.1f\n", best);
  return 0;
}
