/* Preloaded, this counts the bytes that a program copies or fills through the C library, and prints
   their number when the program ends. Compile it without optimization, which would turn these loops
   into calls of the functions that they define. */

#include <stdio.h>

static _Atomic size_t total = 0;

void* memcpy(void* to, const void* from, size_t bytes) {
  total += bytes;
  for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}

void* memset(void* to, int byte, size_t bytes) {
  total += bytes;
  for (size_t i = 0; i < bytes; ++i) ((char*)to)[i] = (char)byte;
  return to;
}

__attribute__((destructor)) static void report(void) { fprintf(stderr, "%zu\n", (size_t)total); }
