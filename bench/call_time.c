// Prints the nanoseconds that a call to a tiny model takes: the least mean over several rounds.

#include <stdio.h>
#include <time.h>

#include "model.h"

enum { SIZE = 8, CALLS = 100000, ROUNDS = 9 };

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (1e9 * (double)time.tv_sec) + (double)time.tv_nsec;
}

int main(void) {
  float x[SIZE] = {0};
  float y[SIZE];
  const minitvm_tensor input = {x, MINITVM_FLOAT32, 2, {1, SIZE}};
  minitvm_tensor output = {y, MINITVM_FLOAT32, 2, {1, SIZE}};
  minitvm_context* context = model_create(0, NULL, 0);
  double least = 1e18;
  for (int round = 0; round < ROUNDS; ++round) {
    const double start = now();
    for (int call = 0; call < CALLS; ++call) {
      if (model_run(context, &input, &output) != 0) return 1;
    }
    const double each = (now() - start) / CALLS;
    if (each < least) least = each;
  }
  model_destroy(context);
  printf("%.1f\n", least);
  return 0;
}
