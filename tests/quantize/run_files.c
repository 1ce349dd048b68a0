/* Runs model.so on the files input0, input1, ..., and writes output0, output1, ... The arguments
   are the sizes of the outputs' elements, and every extent of the inputs is fixed. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

enum { MOST_TENSORS = 32, MOST_BYTES = 1 << 20 };

static FILE* numbered(const char* stem, int number, const char* mode) {
  char name[32];
  snprintf(name, sizeof name, "%s%d", stem, number);
  return fopen(name, mode);
}

int main(int argc, char** argv) {
  static minitvm_tensor inputs[MOST_TENSORS];
  static minitvm_tensor outputs[MOST_TENSORS];
  for (int i = 0; i < model_info()->input_count; ++i) {
    const minitvm_port* port = &model_info()->inputs[i];
    inputs[i] = (minitvm_tensor){malloc(MOST_BYTES), port->type, port->rank, {0}};
    for (int axis = 0; axis < port->rank; ++axis) inputs[i].shape[axis] = port->shape[axis];
    if (fread(inputs[i].data, 1, MOST_BYTES, numbered("input", i, "rb")) == 0) return 2;
  }
  minitvm_context* context = model_create(2, NULL, 0);
  if (model_run(context, inputs, outputs)) return fprintf(stderr, "%s\n", model_error(context)), 1;
  for (int i = 0; i + 1 < argc; ++i) {
    size_t count = 1;
    for (int axis = 0; axis < outputs[i].rank; ++axis) count *= outputs[i].shape[axis];
    fwrite(outputs[i].data, strtoul(argv[i + 1], NULL, 10), count, numbered("output", i, "wb"));
  }
  return 0;
}
