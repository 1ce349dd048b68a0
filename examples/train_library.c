/* Teaches the demo's model, with no MiniTVM at hand, to tell which row of an image is lit.

   minitvm train examples/digits/model.onnx --data examples/digits/samples.npz --batch-size 8 \
       --epochs 0 -o unchanged.onnx --library step.so
   cc -I. examples/train_library.c step.so -Wl,-rpath,'$ORIGIN' && ./a.out */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "step.h"

enum { BATCH = 8, SIDE = 8, STEPS = 100 };

/* The weights are the state whose names have no colon, as in the ONNX model. */
static void write_weights(const minitvm_tensor* state, FILE* file) {
  for (int i = 0; i < step_STATE_COUNT; ++i) {
    size_t count = 1;
    for (int axis = 0; axis < state[i].rank; ++axis) count *= state[i].shape[axis];
    if (!strchr(step_info()->inputs[i].name, ':'))
      fwrite(state[i].data, sizeof(float), count, file);
  }
}

int main(void) {
  static float images[BATCH][SIDE][SIDE];
  int64_t labels[BATCH];
  for (int i = 0; i < BATCH; ++i) {
    labels[i] = i;
    for (int column = 0; column < SIDE; ++column) images[i][i][column] = 1;
  }
  double lr = 1e-2;
  float loss = 0;
  char updated = 0;
  minitvm_tensor inputs[step_INPUT_COUNT] = {{0}};
  inputs[step_STATE_COUNT] = (minitvm_tensor){images, MINITVM_FLOAT32, 4, {BATCH, 1, SIDE, SIDE}};
  inputs[step_STATE_COUNT + 1] = (minitvm_tensor){labels, MINITVM_INT64, 1, {BATCH}};
  inputs[step_STATE_COUNT + 2] = (minitvm_tensor){&lr, MINITVM_FLOAT64, 0, {0}};
  minitvm_tensor outputs[] = {{&loss, MINITVM_FLOAT32, 0, {0}}, {&updated, MINITVM_BOOL, 0, {0}}};

  minitvm_context* context = step_create(0, NULL, 0);
  int failed = step_initialize(context, inputs);
  for (int step = 0; step < STEPS && !failed; ++step) {
    failed = step_run(context, inputs, outputs);
    if (!failed && step % 33 == 0) printf("step %d: loss %g\n", step, loss);
  }
  if (failed) return fprintf(stderr, "%s\n", step_error(context)), 1;

  FILE* file = fopen("weights.bin", "wb");
  if (!file) return perror("weights.bin"), 1;
  write_weights(inputs, file);
  for (int i = 0; i < step_STATE_COUNT; ++i) free(inputs[i].data);
  step_destroy(context);
  return fclose(file);
}
