/* Is linked with a language model's library, and is timed from outside. It reads a prompt of the
   given length, and prints one token. Last it prints the most memory that it has held, in bytes. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "language_model.h"

static long peak_kilobytes(void) {
  FILE* status = fopen("/proc/self/status", "r");
  char line[256];
  long peak = -1;
  while (status && fgets(line, sizeof line, status)) {
    if (strncmp(line, "VmHWM:", 6) == 0) peak = strtol(line + 6, NULL, 10);
  }
  if (status) fclose(status);
  return peak;
}

/* Takes the number of threads, and the prompt's length. */
int main(int argc, char** argv) {
  static int64_t prompt[language_model_MAX_LENGTH];
  const long length = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
  if (length < 1 || length >= language_model_MAX_LENGTH) return 1;
  for (long i = 0; i < length; ++i) prompt[i] = i % language_model_VOCABULARY_SIZE;
  minitvm_context* context = language_model_create((int)strtol(argv[1], NULL, 10), NULL, 0);
  int64_t token = 0;
  if (language_model_feed(context, prompt, length, NULL, 0) != 0 ||
      language_model_generate(context, NULL, NULL, 0, &token, 1) != 1) {
    return 1;
  }
  printf("%lld %ld\n", (long long)token, 1024 * peak_kilobytes());
  language_model_destroy(context);
  return 0;
}
