/* Tunes the gains of controller.py for a pole of another length, with no MiniTVM at hand.

   python examples/controller.py
   cc -I. examples/controller.c model.so -lm -Wl,-rpath,'$ORIGIN' && ./a.out */
#include <math.h>
#include <stdio.h>

#include "model.h"

enum { GAINS = 4, STEPS = 300 };

int main(void) {
  double gains[GAINS] = {0, 0, 1, 0};
  double length = 1;
  double log_cost = 0;
  double gradient[GAINS];
  const minitvm_tensor inputs[] = {{gains, MINITVM_FLOAT64, 1, {GAINS}},
                                   {&length, MINITVM_FLOAT64, 0, {0}}};
  minitvm_tensor outputs[] = {{&log_cost, MINITVM_FLOAT64, 0, {0}},
                              {gradient, MINITVM_FLOAT64, 1, {GAINS}}};

  minitvm_context* context = model_create(1, NULL, 0);
  for (int step = 0; step <= STEPS; ++step) {
    if (model_run(context, inputs, outputs))
      return fprintf(stderr, "%s\n", model_error(context)), 1;
    if (step % 100 == 0) printf("step %d: cost %.4f\n", step, exp(log_cost));
    double norm = 0;
    for (int i = 0; i < GAINS; ++i) norm = hypot(norm, gradient[i]);
    for (int i = 0; i < GAINS; ++i) gains[i] -= 0.05 * pow(0.99, step) * gradient[i] / norm;
  }
  printf("gains %.4f %.4f %.4f %.4f\n", gains[0], gains[1], gains[2], gains[3]);
  model_destroy(context);
  return 0;
}
