/* Runs a model whose inputs have fixed shapes: their bytes come from stdin, and those of the
   outputs go to stdout. */

#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "model.h"

enum { MOST_TENSORS = 32 };

static size_t bytes_of(const minitvm_tensor* tensor) {
  /* By ONNX's number for the type. */
  static const size_t kSizes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2};
  size_t bytes = kSizes[tensor->type];
  for (int axis = 0; axis < tensor->rank; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

int main(void) {
  static minitvm_tensor inputs[MOST_TENSORS];
  static minitvm_tensor outputs[MOST_TENSORS];
#ifdef _WIN32
  _setmode(0, _O_BINARY);
  _setmode(1, _O_BINARY);
#endif
  const minitvm_info* info = model_info();
  for (int i = 0; i < info->input_count; ++i) {
    const minitvm_port* port = &info->inputs[i];
    inputs[i] = (minitvm_tensor){.type = port->type, .rank = port->rank};
    for (int axis = 0; axis < port->rank; ++axis) inputs[i].shape[axis] = port->shape[axis];
    inputs[i].data = malloc(bytes_of(&inputs[i]) + 1);
    if (fread(inputs[i].data, 1, bytes_of(&inputs[i]), stdin) != bytes_of(&inputs[i])) return 1;
  }
  minitvm_context* context = model_create(2, NULL, 0);
#ifdef SAY_VARIANT
  printf("%s\n", model_variant(context));
#endif
  if (model_run(context, inputs, outputs) != 0) {
    fprintf(stderr, "%s\n", model_error(context));
    return 1;
  }
  for (int i = 0; i < info->output_count; ++i)
    fwrite(outputs[i].data, 1, bytes_of(&outputs[i]), stdout);
  model_destroy(context);
  return 0;
}
