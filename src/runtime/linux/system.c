/* runtime/system.h on Linux. */

#include "runtime/linux/libc.h"

/* No architecture's small pages are larger than PAGE_MULTIPLE. */
enum { HUGE_PAGE = 2 << 20, PAGE_MULTIPLE = 64 << 10 };

static void* allocate(int64_t bytes, int64_t unit) {
  if (bytes < 0 || bytes > INT64_MAX - unit) return NULL;
  const int64_t room = bytes ? (bytes + unit - 1) / unit * unit : unit;
  void* memory = NULL;
  if (posix_memalign(&memory, unit, room) != 0) return NULL;
  if (unit == HUGE_PAGE) madvise(memory, room, LIBC_MADV_HUGEPAGE);
  return memory;
}

/* Large pages save faults on first touch, and misses in the TLB for strided kernels. */
void* mt_aligned(int64_t bytes) {
  return allocate(bytes, bytes >= HUGE_PAGE ? HUGE_PAGE : MT_ALIGNMENT);
}
void* mt_aligned_sparse(int64_t bytes) { return allocate(bytes, MT_ALIGNMENT); }
void mt_free(void* memory) { free(memory); }
void* mt_for_caller(int64_t bytes) { return mt_aligned(bytes); }

const char* mt_map_file(const char* path, int64_t* bytes) {
  const int file = open(path, LIBC_O_CLOEXEC);
  if (file < 0) return NULL;
  *bytes = lseek(file, 0, LIBC_SEEK_END);
  const char* data = mmap(NULL, *bytes, LIBC_PROT_READ, LIBC_MAP_PRIVATE, file, 0);
  close(file);
  return (intptr_t)data == -1 ? NULL : data;
}

void mt_unmap_file(const char* data, int64_t bytes) { munmap((void*)data, bytes); }

void mt_evict(const char* data, int64_t bytes) {
  const int64_t skipped = (int64_t)(-(uintptr_t)data % PAGE_MULTIPLE);
  const int64_t whole = (bytes - skipped) / PAGE_MULTIPLE * PAGE_MULTIPLE;
  if (whole > 0) madvise((char*)data + skipped, whole, LIBC_MADV_DONTNEED);
}

/* The loader's own path may be relative to a folder that the process has since left. A line of the
   map is "START-END ... PATH", and its path is absolute. */
void mt_path_beside_code(const char* name, char* path, size_t room) {
  snprintf(path, room, "%s", name);
  void* map = libc_fopen("/proc/self/maps", "re");
  if (!map) return;
  const uintptr_t here = (uintptr_t)mt_path_beside_code;
  char* line = NULL;
  for (size_t line_room = 0; getline(&line, &line_room, map) > 0;) {
    char* rest = line;
    if (here < strtoul(line, &rest, 16) || here >= strtoul(rest + 1, &rest, 16)) continue;
    const char* file = strchr(rest, '/');
    if (file) snprintf(path, room, "%.*s/%s", (int)(strrchr(file, '/') - file), file, name);
  }
  free(line);
  fclose(map);
}

void mt_write_output(const char* text, size_t bytes) {
  libc_fwrite(text, 1, bytes, stdout);
  fflush(stdout);
}

bool mt_start_thread(mt_thread* thread, void* (*start)(void*), void* data) {
  return pthread_create(thread, NULL, start, data) == 0;
}
void mt_join_thread(mt_thread thread) { pthread_join(thread, NULL); }
mt_thread mt_this_thread(void) { return pthread_self(); }
int mt_this_process(void) { return getpid(); }
void mt_yield(void) { sched_yield(); }

void mt_wait(_Atomic uint32_t* word, uint32_t value) {
  syscall(LIBC_SYS_FUTEX, word, LIBC_FUTEX_WAIT_PRIVATE, value, NULL);
}
void mt_wake_all(_Atomic uint32_t* word) {
  syscall(LIBC_SYS_FUTEX, word, LIBC_FUTEX_WAKE_PRIVATE, INT32_MAX);
}

int64_t mt_nanoseconds(void) {
  libc_time time;
  clock_gettime(LIBC_CLOCK_MONOTONIC, &time);
  return (time.seconds * 1000000000) + time.nanoseconds;
}

size_t mt_find_stack(uintptr_t* lowest) {
  libc_opaque attributes;
  void* start = NULL;
  size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &start, &bytes);
    pthread_attr_destroy(&attributes);
  }
  *lowest = (uintptr_t)start;
  return bytes;
}

bool mt_attempt(mt_exit* exit, void (*body)(void*), void* data) {
  if (_setjmp(exit)) return false;
  body(data);
  return true;
}

void mt_escape(mt_exit* exit) { _longjmp(exit, 1); }

__attribute__((destructor)) static void unload(void) { mt_unload(); }
