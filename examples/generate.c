/* Continues a sequence of token ids, and prints each new id as it is drawn.

   minitvm compile smollm/model.onnx --language-model -o language_model.so
   cc -I. examples/generate.c language_model.so -Wl,-rpath,'$ORIGIN'
   ./a.out 504 3575 282 4649 314 */
#include <stdio.h>
#include <stdlib.h>

#include "language_model.h"

enum { NEW_TOKENS = 20 };

int main(int argc, char** argv) {
  const int64_t end_of_text = 2; /* the tokenizer says which id this is */
  int64_t* prompt = malloc(argc * sizeof *prompt);
  if (!prompt) return 1;
  for (int i = 1; i < argc; ++i) prompt[i - 1] = strtoll(argv[i], NULL, 10);

  minitvm_context* context = language_model_create(0, NULL, 0);
  minitvm_sampler sampler = {.temperature = 0.7, .top_k = 40, .seed = 1};
  int64_t drawn = language_model_feed(context, prompt, argc - 1, NULL, 0) == 0 ? 1 : -1;
  for (int i = 0; i < NEW_TOKENS && drawn == 1; ++i) {
    int64_t token = 0;
    drawn = language_model_generate(context, &sampler, &end_of_text, 1, &token, 1);
    if (drawn == 1) printf("%lld\n", (long long)token);
  }
  if (drawn < 0) fprintf(stderr, "%s\n", language_model_error(context));
  language_model_destroy(context);
  free(prompt);
  return drawn < 0;
}
