/* runtime/system.h in WebAssembly, which has one thread and no files. The C library is wasi-libc,
   of which only the parts that call no system are used. */

#include "runtime/system.h"

#define FROM_LOADER(name) __attribute__((import_module("minitvm"), import_name(#name)))

/* A module cannot unwind its own stack, so the loader throws an exception and catches it. */
FROM_LOADER(attempt) bool loader_attempt(void (*body)(void*), void* data);
FROM_LOADER(escape) _Noreturn void loader_escape(void);
FROM_LOADER(milliseconds) double loader_milliseconds(void);
FROM_LOADER(write) void loader_write(const char* text, size_t bytes);

int posix_memalign(void** memory, size_t alignment, size_t bytes);

double fmod(double x, double y);
float fmodf(float x, float y);
/* NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming) */
__int128 __multi3(__int128 a, __int128 b);

/* Generated code may call these, and so may a language model. Naming them here gets them out of the
   C library, and the linker later drops those that a model does not need. */
const void* const mt_called_by_models[] = {fmod, fmodf, expf, __multi3};

/* The linker puts the stack first in memory, and defines this at its top. */
extern char
    __stack_high[]; /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

/* snprintf refers to these, to complain of a long double, which the runtime never prints. With
   them defined, a module needs nothing of WASI. */
/* NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming) */
char __stderr_FILE;
int fputs(const char* text, void* file) { return (void)text, (void)file, 0; }
/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */

void* mt_aligned(int64_t bytes) {
  void* memory = NULL;
  const bool fits = bytes >= 0 && bytes <= INT32_MAX;
  return fits && posix_memalign(&memory, MT_ALIGNMENT, bytes ? bytes : 1) == 0 ? memory : NULL;
}
void* mt_aligned_sparse(int64_t bytes) { return mt_aligned(bytes); }
void mt_free(void* memory) { free(memory); }
void* mt_for_caller(int64_t bytes) { return mt_aligned(bytes); }

const char* mt_map_file(const char* path, int64_t* bytes) {
  (void)path;
  *bytes = 0;
  return NULL;
}
void mt_unmap_file(const char* data, int64_t bytes) { (void)data, (void)bytes; }
void mt_evict(const char* data, int64_t bytes) { (void)data, (void)bytes; }
void mt_path_beside_code(const char* name, char* path, size_t room) {
  snprintf(path, room, "%s", name);
}

void mt_write_output(const char* text, size_t bytes) { loader_write(text, bytes); }

mt_thread mt_this_thread(void) { return 1; }
int mt_this_process(void) { return 1; }
int64_t mt_nanoseconds(void) { return (int64_t)(loader_milliseconds() * 1e6); }

size_t mt_find_stack(uintptr_t* lowest) {
  *lowest = 0;
  return (size_t)__stack_high;
}

bool mt_attempt(mt_exit* exit, void (*body)(void*), void* data) {
  (void)exit;
  /* An exception leaves the stack pointer where it was thrown. A function that has a frame, as this
     variable forces, puts it back on returning. */
  volatile bool has_returned = loader_attempt(body, data);
  return has_returned;
}

void mt_escape(mt_exit* exit) {
  (void)exit;
  loader_escape();
}
