/* Stands before the real OpenCL library, and makes its device a small one, which
   has no float64, takes 1024 bytes of arguments, and allocates little at a time. It refuses what
   such a device would. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef REAL_LIBRARY
#define REAL_LIBRARY ""
#endif

/* NOLINTBEGIN(readability-identifier-naming) */

enum { MOST_ARGUMENT_BYTES = 1024, MOST_ALLOCATION_BYTES = 300000 };

/* Every argument of these functions is one word, and a function ignores spare ones. */
typedef intptr_t word;
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i

static word call(const char* name, WORDS) {
  void* function = dlsym(dlopen(REAL_LIBRARY, RTLD_NOW), name);
  return ((word(*)(WORDS))function)(a, b, c, d, e, f, g, h, i);
}
#define REAL() call(__func__, a, b, c, d, e, f, g, h, i)

word clGetDeviceInfo(WORDS) {
  enum { MAX_MEM_ALLOC_SIZE = 0x1010, MAX_PARAMETER_SIZE = 0x1017 };
  const word status = REAL();
  if ((int)b == MAX_MEM_ALLOC_SIZE) *(uint64_t*)d = MOST_ALLOCATION_BYTES;
  if ((int)b == MAX_PARAMETER_SIZE) *(size_t*)d = MOST_ARGUMENT_BYTES;
  return status;
}

word clCreateContext(WORDS) {
  char name[256] = "";
  call("clGetDeviceInfo", *(word*)c, 0x102b, sizeof name, (word)name, 0, 0, 0, 0, 0);
  fprintf(stderr, "opened %s\n", name);
  return REAL();
}

word clCreateProgramWithSource(WORDS) {
  const char* texts[] = {"#undef cl_khr_fp64\n#define double no_such_type\n", *(const char**)c};
  b = 2;
  c = (word)texts;
  return REAL();
}

word clCreateBuffer(WORDS) {
  if (c > MOST_ALLOCATION_BYTES) abort();
  return REAL();
}

word clSetKernelArg(WORDS) {
  if (((int)b + 1) * c > MOST_ARGUMENT_BYTES) abort();
  return REAL();
}

#define PASS_ON(name) \
  word cl##name(WORDS) { return REAL(); }
PASS_ON(GetPlatformIDs);
PASS_ON(GetDeviceIDs);
PASS_ON(ReleaseContext);
PASS_ON(BuildProgram);
PASS_ON(GetProgramBuildInfo);
PASS_ON(ReleaseProgram);
PASS_ON(CreateCommandQueue);
PASS_ON(ReleaseCommandQueue);
PASS_ON(CreateKernel);
PASS_ON(ReleaseKernel);
PASS_ON(ReleaseMemObject);
PASS_ON(EnqueueWriteBuffer);
PASS_ON(EnqueueReadBuffer);
PASS_ON(EnqueueCopyBuffer);
PASS_ON(EnqueueFillBuffer);
PASS_ON(EnqueueNDRangeKernel);
PASS_ON(WaitForEvents);
PASS_ON(GetEventProfilingInfo);
PASS_ON(ReleaseEvent);
PASS_ON(Finish);

/* NOLINTEND(readability-identifier-naming) */
