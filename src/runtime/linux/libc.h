/* The little of Linux's libc that the runtime uses, all of which glibc 2.17 and musl have. */
#pragma once

#include "runtime/system.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming) */

/* This stands for any opaque type, such as a mutex, and is larger than any libc's. */
typedef struct {
  _Alignas(16) char bytes[512];
} libc_opaque;
typedef struct {
  long seconds;
  long nanoseconds;
} libc_time;

#if defined(__x86_64__)
enum { LIBC_SYS_FUTEX = 202 };
#elif defined(__aarch64__)
enum { LIBC_SYS_FUTEX = 98 };
#endif
enum {
  LIBC_FUTEX_WAIT_PRIVATE = 128,
  LIBC_FUTEX_WAKE_PRIVATE = 129,
  LIBC_CLOCK_MONOTONIC = 1,
  LIBC_MADV_DONTNEED = 4,
  LIBC_MADV_HUGEPAGE = 14,
  LIBC_MAP_PRIVATE = 2,
  LIBC_O_CLOEXEC = 02000000,
  LIBC_PROT_READ = 1,
  LIBC_RTLD_NOW = 2,
  LIBC_SEEK_END = 2
};

int posix_memalign(void** memory, size_t alignment, size_t bytes);
int madvise(void* memory, size_t bytes, int advice);
void* mmap(void* place, size_t bytes, int protection, int flags, int file, long offset);
int munmap(void* memory, size_t bytes);
__attribute__((returns_twice)) int _setjmp(mt_exit* place);
_Noreturn void _longjmp(mt_exit* place, int value);
char* strchr(const char* text, int letter);
char* strrchr(const char* text, int letter);
char* strstr(const char* text, const char* part);
long strtol(const char* text, char** end, int base);
unsigned long strtoul(const char* text, char** end, int base);
/* Clang warns if this or fwrite is declared under its own name, with no FILE. */
void* libc_fopen(const char* path, const char* mode) __asm__("fopen");
long getline(char** line, size_t* room, void* file);
int fclose(void* file);
extern void* stdout;
size_t libc_fwrite(const void* items, size_t bytes, size_t count, void* file) __asm__("fwrite");
int fflush(void* file);
int open(const char* path, int flags, ...);
long read(int file, void* to, size_t bytes);
long lseek(int file, long offset, int from);
int close(int file);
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
int pthread_create(mt_thread* thread, const void* attributes, void* (*start)(void*), void* data);
int pthread_join(mt_thread thread, void** result);
mt_thread pthread_self(void);
int pthread_mutex_lock(libc_opaque* mutex);
int pthread_mutex_unlock(libc_opaque* mutex);
int pthread_getattr_np(mt_thread thread, libc_opaque* attributes);
int pthread_attr_getstack(const libc_opaque* attributes, void** lowest, size_t* bytes);
int pthread_attr_destroy(libc_opaque* attributes);

/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */
