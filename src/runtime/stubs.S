/* Stand-ins for libc and libm to link against, so that a library names them as needed and any
   other undefined symbol is caught, without the target's own files. */

.macro functions names:vararg
  .irp name, \names
    .globl \name
    .type \name, %function
    \name:
  .endr
.endm

.text
#ifdef STUB_m
functions sin, cos, fmod, floor, ceil, roundeven
functions expf, sinf, cosf, fmodf, floorf, ceilf, roundevenf
#else
functions posix_memalign, free, madvise, memcpy, memmove, memset, snprintf, vsnprintf
functions _setjmp, _longjmp, clock_gettime, getpid, syscall, sched_getaffinity, sched_yield
functions strchr, strrchr, strstr, strtol, open, read, close, getauxval
functions getenv, dlopen, dlsym, dlerror
functions pthread_create, pthread_join, pthread_self, pthread_mutex_lock, pthread_mutex_unlock
functions pthread_getattr_np, pthread_attr_getstack, pthread_attr_destroy
#endif
  nop
