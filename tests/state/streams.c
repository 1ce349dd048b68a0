/* Runs two streams of one library in turns. The model adds x to `sum`, appends x to `past`, and
   gives the largest element of each. */

#include <stdio.h>
#include <stdlib.h>

#include "stream.h"

enum { X, SUM, PAST, LENGTH, INPUTS, ROOM = 3 };

int main(void) {
  static float pasts[2][ROOM][2];
  static minitvm_tensor inputs[2][INPUTS];
  minitvm_context* context = stream_create(1, NULL, 0);
  for (int i = 0; i < 2; ++i) {
    inputs[i][PAST] = (minitvm_tensor){pasts[i], MINITVM_FLOAT32, 2, {ROOM, 2}};
    if (stream_initialize(context, inputs[i]) != 0) return puts(stream_error(context));
  }
  for (int step = 0; step < 2 * ROOM + 1; ++step) {
    float x[2] = {(float)step, 1};
    float y[2] = {0};
    minitvm_tensor* own = inputs[step % 2];
    own[X] = (minitvm_tensor){x, MINITVM_FLOAT32, 2, {1, 2}};
    minitvm_tensor outputs[2] = {{&y[0], MINITVM_FLOAT32, 0, {0}},
                                 {&y[1], MINITVM_FLOAT32, 0, {0}}};
    if (stream_run(context, own, outputs) != 0) puts(stream_error(context));
    printf("%g %g %g %d\n", y[0], y[1], *(float*)own[SUM].data, (int)*(int64_t*)own[LENGTH].data);
  }
  for (int i = 0; i < 2; ++i) {
    free(inputs[i][SUM].data);
    free(inputs[i][LENGTH].data);
  }
  stream_destroy(context);
  return 0;
}
