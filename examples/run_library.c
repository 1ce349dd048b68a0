/* minitvm compile resnet18.onnx -o model.so
   cc -I. examples/run_library.c model.so -Wl,-rpath,'$ORIGIN' && ./a.out */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

int main(void) {
  static float image[3 * 224 * 224]; /* fill this with a normalised picture */
  const minitvm_tensor input = {image, MINITVM_FLOAT32, 4, {1, 3, 224, 224}};
  minitvm_tensor output = {0};
  minitvm_context* context = model_create(0, NULL, 0);
  if (model_run(context, &input, &output)) return fprintf(stderr, "%s\n", model_error(context)), 1;

  const float* scores = output.data;
  int best = 0;
  for (int i = 1; i < output.shape[1]; ++i) best = scores[i] > scores[best] ? i : best;
  printf("class %d, score %g\n", best, scores[best]);
  free(output.data);
  model_destroy(context);
}
