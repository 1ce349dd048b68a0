/* Stand-ins for glibc's libraries to link against, so that a library names those that it needs and
   any other undefined symbol is caught, without the target's own files. Each function is where
   glibc 2.17 has it. */

.macro functions names:vararg
  .irp name, \names
    .globl \name
    .type \name, %function
    \name:
  .endr
.endm

.text
#if defined(STUB_m)
functions fmod, floor, ceil, rint
functions expf, fmodf, floorf, ceilf, rintf
#elif defined(STUB_dl)
functions dlopen, dlsym, dlerror
#elif defined(STUB_pthread)
functions pthread_create, pthread_join, pthread_getattr_np, pthread_attr_getstack
#else
functions posix_memalign, free, madvise, mmap, munmap, memcpy, memmove, memset, memcmp
functions snprintf, vsnprintf, strlen, strcmp, strchr, strrchr, strstr, strtol
functions _setjmp, _longjmp, clock_gettime, getpid, syscall, sched_getaffinity, sched_yield
functions open, read, lseek, close, getauxval, getenv, fopen, getline, fclose, strtoul
functions pthread_self, pthread_mutex_lock, pthread_mutex_unlock, pthread_attr_destroy
functions fwrite, fflush, strtod
.globl stdout
.type stdout, %object
stdout:
#endif
  nop
