/* Checks that the processor has the extensions that a library was compiled for. */

#include "runtime/runtime.h"

#if defined(__x86_64__)

#include <cpuid.h>

static bool has(const mt_feature* feature) {
  enum { OSXSAVE = 1U << 27 };
  unsigned regs[4];
  if (!__get_cpuid_count(feature->leaf, feature->reg / 4, &regs[0], &regs[1], &regs[2], &regs[3]) ||
      !((regs[feature->reg % 4] >> feature->bit) & 1)) {
    return false;
  }
  if (!feature->state) return true;
  __cpuid(1, regs[0], regs[1], regs[2], regs[3]);
  if (!(regs[2] & OSXSAVE)) return false;
  __asm__ volatile("xgetbv" : "=a"(regs[0]), "=d"(regs[3]) : "c"(0));
  return (regs[0] & feature->state) == feature->state;
}

#elif defined(__aarch64__)

#include "runtime/linux/libc.h"

static bool has(const mt_feature* feature) {
  return (getauxval(feature->leaf) >> feature->bit) & 1;
}

#elif defined(__wasm__)

/* An engine does not load a module that has an instruction which it lacks. */
static bool has(const mt_feature* feature) {
  (void)feature;
  return true;
}

#endif

const char* mt_missing_feature(const mt_program* program) {
  for (int64_t i = 0; i < program->feature_count; ++i) {
    if (!has(&program->features[i])) return program->features[i].name;
  }
  return NULL;
}
