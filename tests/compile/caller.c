/* Uses two saved libraries, and prints the outcome of each call.
   pair.so gives the sum and difference of two [batch, 3] arrays; layers.so takes and gives [64,
   32]. */
#include <stdio.h>
#include <stdlib.h>

#include "layers.h"
#include "pair.h"

static float left[6] = {1, 2, 3, 4, 5, 6};
static float right[6] = {6, 5, 4, 3, 2, 1};
static float sum[6];
static float difference[6];
static minitvm_tensor inputs[2];
static minitvm_tensor outputs[2];

static void reset(void) {
  inputs[0] = (minitvm_tensor){left, MINITVM_FLOAT32, 2, {2, 3}};
  inputs[1] = (minitvm_tensor){right, MINITVM_FLOAT32, 2, {2, 3}};
  outputs[0] = (minitvm_tensor){sum, MINITVM_FLOAT32, 2, {2, 3}};
  outputs[1] = (minitvm_tensor){difference, MINITVM_FLOAT32, 2, {2, 3}};
}

static void attempt(minitvm_context* context, const minitvm_tensor* in, minitvm_tensor* out) {
  if (pair_run(context, in, out) != 0) {
    puts(pair_error(context));
  } else {
    printf("%g %g\n", sum[5], difference[5]);
  }
  reset();
}

static void attempt_layers(char* workspace, int64_t bytes) {
  static float x[64 * 32] = {1};
  const minitvm_tensor input = {x, MINITVM_FLOAT32, 2, {64, 32}};
  minitvm_tensor output = {0};
  minitvm_context* context = layers_create(2, workspace, bytes);
  if (layers_run(context, &input, &output) != 0) {
    puts(layers_error(context));
  } else {
    printf("%.4f\n", *(const float*)output.data);
  }
  free(output.data);
  layers_destroy(context);
}

int main(void) {
  const minitvm_port* port = &pair_info()->inputs[1];
  printf("version %d: %s [%s, %d]\n", pair_info()->format_version, port->name, port->sizes[0],
         (int)port->shape[1]);

  minitvm_context* context = pair_create(1, NULL, 0);
  minitvm_context* foreign = layers_create(1, NULL, 0);
  reset();
  attempt(NULL, inputs, outputs);
  attempt(foreign, inputs, outputs);
  attempt(context, NULL, outputs);
  attempt(context, inputs, NULL);
  inputs[0].type = MINITVM_INT32;
  attempt(context, inputs, outputs);
  inputs[0].rank = 1;
  attempt(context, inputs, outputs);
  inputs[0].shape[0] = -2;
  attempt(context, inputs, outputs);
  inputs[1].shape[0] = 1;
  attempt(context, inputs, outputs);
  inputs[1].data = NULL;
  attempt(context, inputs, outputs);
  outputs[0].shape[0] = 1;
  attempt(context, inputs, outputs);
  outputs[1].data = left;
  attempt(context, inputs, outputs);
  outputs[1].data = sum;
  attempt(context, inputs, outputs);
  attempt(context, inputs, outputs);
  layers_destroy(foreign);
  pair_destroy(context);
  pair_destroy(NULL);

  const int64_t bytes = layers_info()->workspace_bytes;
  char* memory = malloc(bytes + 128);
  char* aligned = memory + (64 - ((uintptr_t)memory % 64));
  attempt_layers(aligned, bytes);
  attempt_layers(aligned, bytes - 1);
  attempt_layers(aligned + 4, bytes);
  free(memory);
}
