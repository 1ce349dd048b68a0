/* A thread's floating-point mode says how it rounds, whether it flushes denormal numbers to zero,
   and which exceptions trap. Audio hosts, PyTorch's set_flush_denormal and libraries that were
   built with -ffast-math all change it. Results must not depend on that, so the compiler and its
   libraries work in the standard mode, and give the caller's back afterwards. */
#pragma once

#include <stdint.h>

typedef uint64_t mt_float_mode;

#if defined(__x86_64__)
/* In MXCSR every exception is masked. Its low bits only record those that have happened. */
enum { MT_STANDARD_FLOAT_MODE = 0x1F80, MT_FLOAT_FLAGS = 0x3F };

static inline mt_float_mode mt_get_float_mode(void) { return __builtin_ia32_stmxcsr(); }
static inline void mt_set_float_mode(mt_float_mode mode) { __builtin_ia32_ldmxcsr((uint32_t)mode); }
#elif defined(__aarch64__)
enum { MT_STANDARD_FLOAT_MODE = 0, MT_FLOAT_FLAGS = 0 };

static inline mt_float_mode mt_get_float_mode(void) {
  mt_float_mode mode = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static inline void mt_set_float_mode(mt_float_mode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#elif defined(__wasm__)
/* There is no other mode. */
enum { MT_STANDARD_FLOAT_MODE = 0, MT_FLOAT_FLAGS = 0 };

static inline mt_float_mode mt_get_float_mode(void) { return MT_STANDARD_FLOAT_MODE; }
static inline void mt_set_float_mode(mt_float_mode mode) { (void)mode; }
#endif

/* Setting the mode stalls the processor, so it is set only if it has to be. */
static inline void mt_swap_float_mode(mt_float_mode callers, mt_float_mode next) {
  if ((callers & ~(mt_float_mode)MT_FLOAT_FLAGS) != MT_STANDARD_FLOAT_MODE) mt_set_float_mode(next);
}

/* Gives the caller's mode, for mt_restore_float_mode. */
static inline mt_float_mode mt_enter_standard_float_mode(void) {
  const mt_float_mode callers = mt_get_float_mode();
  mt_swap_float_mode(callers, MT_STANDARD_FLOAT_MODE);
  return callers;
}

static inline void mt_restore_float_mode(mt_float_mode callers) {
  mt_swap_float_mode(callers, callers);
}
