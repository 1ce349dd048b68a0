/* The little of Linux's libc that the runtime uses. It is declared here so that building for
   another architecture needs none of that architecture's headers. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming) */

/* This stands for any opaque type, such as a mutex, and is larger than any libc's. */
typedef struct {
  _Alignas(16) char bytes[512];
} libc_opaque;
typedef unsigned long libc_thread;
typedef struct {
  long seconds;
  long nanoseconds;
} libc_time;

#if defined(__x86_64__)
enum { LIBC_SYS_FUTEX = 202 };
#else
enum { LIBC_SYS_FUTEX = 98 };
#endif
enum {
  LIBC_FUTEX_WAIT_PRIVATE = 128,
  LIBC_FUTEX_WAKE_PRIVATE = 129,
  LIBC_CLOCK_MONOTONIC = 1,
  LIBC_MADV_HUGEPAGE = 14,
  LIBC_RTLD_NOW = 2
};

int posix_memalign(void** memory, size_t alignment, size_t bytes);
void free(void* memory);
int madvise(void* memory, size_t bytes, int advice);
void* memcpy(void* to, const void* from, size_t bytes);
void* memset(void* to, int byte, size_t bytes);
int snprintf(char* text, size_t room, const char* format, ...);
int vsnprintf(char* text, size_t room, const char* format, va_list arguments);
__attribute__((returns_twice)) int _setjmp(libc_opaque* place);
_Noreturn void _longjmp(libc_opaque* place, int value);
char* strchr(const char* text, int letter);
char* strrchr(const char* text, int letter);
char* strstr(const char* text, const char* part);
long strtol(const char* text, char** end, int base);
int open(const char* path, int flags, ...);
long read(int file, void* to, size_t bytes);
int close(int file);
float expf(float x);
int clock_gettime(int clock, libc_time* time);
int getpid(void);
char* getenv(const char* name);
void* dlopen(const char* file, int mode);
void* dlsym(void* library, const char* name);
char* dlerror(void);
unsigned long getauxval(unsigned long type);
long syscall(long number, ...);
int sched_getaffinity(int process, size_t bytes, void* mask);
int sched_yield(void);
int pthread_create(libc_thread* thread, const void* attributes, void* (*start)(void*), void* data);
int pthread_join(libc_thread thread, void** result);
libc_thread pthread_self(void);
int pthread_mutex_lock(libc_opaque* mutex);
int pthread_mutex_unlock(libc_opaque* mutex);
int pthread_getattr_np(libc_thread thread, libc_opaque* attributes);
int pthread_attr_getstack(const libc_opaque* attributes, void** lowest, size_t* bytes);
int pthread_attr_destroy(libc_opaque* attributes);

/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */
