/* Stands in for both NVRTC and the CUDA driver on a machine without a GPU. It compiles kernels as
   C++ with fake_device.h, and its "PTX" is the path of the result and a target. It refuses what the
   real driver would: memory that was not allocated, and calls without a current context. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* Where kernels are compiled, and by which command. */
#ifndef FOLDER
#define FOLDER "."
#define COMPILER "c++"
#endif

/* NOLINTBEGIN(readability-identifier-naming) */

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, ROOM = 4096 };

/* ---- NVRTC */

int nvrtcVersion(int* major, int* minor) { return *major = *minor = 0; }

int nvrtcCreateProgram(char** path, const char* source) {
  *path = malloc(ROOM);
  snprintf(*path, ROOM, "%s/kernels-XXXXXX", FOLDER);
  FILE* file = fdopen(mkstemp(*path), "w");
  fputs(source, file);
  return fclose(file);
}

int nvrtcCompileProgram(char* path, int count, const char* const* options) {
  char command[4 * ROOM];
  snprintf(command, sizeof command,
           "sed 's/asm volatile(/FAKE_MMA(/; s/asm(/FAKE_CVT(/' '%s' | %s -x c++ - -o '%s.so'",
           path, COMPILER, path);
  snprintf(strchr(path, '\0'), ROOM / 2, ".so\n.target sm_%s",
           count ? strrchr(options[0], '_') + 1 : "");
  return system(command);
}

int nvrtcGetPTXSize(const char* path, size_t* bytes) { return !(*bytes = strlen(path) + 1); }
int nvrtcGetPTX(const char* path, char* text) { return !memcpy(text, path, strlen(path) + 1); }
int nvrtcGetProgramLogSize(const char* path, size_t* bytes) { return nvrtcGetPTXSize(path, bytes); }
int nvrtcGetProgramLog(const char* path, char* text) { return nvrtcGetPTX(path, text); }

int nvrtcDestroyProgram(char** path) {
  free(*path);
  return 0;
}

/* ---- The driver */

static _Thread_local int depth;
#define IN_CONTEXT(status) (depth > 0 ? (status) : INVALID_CONTEXT)

/* Tests set these. */
int device_count = 1;
int capability = 90;
int load_status;
int crash_status;

/* Tests read these. */
int64_t live_bytes;
int chosen_device;
int64_t uploaded_bytes;
int64_t downloaded_bytes;

static struct {
  char* start;
  size_t bytes;
} allocations[ROOM];

static int check(const char* at, size_t bytes) {
  for (int i = 0; i < ROOM; ++i) {
    const char* start = allocations[i].start;
    if (start && at >= start && at + bytes <= start + allocations[i].bytes) return IN_CONTEXT(0);
  }
  return INVALID_VALUE;
}

int cuGetErrorString(int status, const char** text) {
  *text = status == OUT_OF_MEMORY ? "out of memory"
          : status == NO_DEVICE   ? "no CUDA-capable device is detected"
                                  : "invalid argument";
  return 0;
}

int cuInit(void) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  return visible && !*visible ? NO_DEVICE : 0;
}

int cuDeviceGetCount(int* count) { return !(*count = device_count); }

int cuDeviceGet(int* device, int ordinal) {
  *device = chosen_device = ordinal;
  return ordinal < device_count ? 0 : INVALID_VALUE;
}

int cuDeviceGetAttribute(int* value, int attribute) {
  enum { MAJOR = 75, MINOR = 76 };
  *value = attribute == MAJOR ? capability / 10 : capability % 10;
  return attribute == MAJOR || attribute == MINOR ? 0 : INVALID_VALUE;
}

int cuDevicePrimaryCtxRetain(void** context) { return !(*context = allocations); }
int cuDevicePrimaryCtxRelease_v2(void) { return 0; }
int cuCtxPushCurrent_v2(void* context) { return context ? !++depth : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void) { return IN_CONTEXT(depth-- < 1); }
int cuCtxSynchronize(void) { return IN_CONTEXT(crash_status); }

int cuModuleLoadDataEx(void** module, const char* ptx, unsigned count, const int* options,
                       void* const* values) {
  enum { ERROR_LOG = 5, INVALID_PTX = 218 };
  for (unsigned i = 0; i < count && load_status == INVALID_PTX; ++i) {
    if (options[i] == ERROR_LOG) strcpy(values[i], "line 7: a syntax error");
  }
  if (load_status) return load_status;
  if (atoi(strrchr(ptx, '_') + 1) > capability) return INVALID_PTX;
  char path[ROOM];
  snprintf(path, sizeof path, "%.*s", (int)strcspn(ptx, "\n"), ptx);
  return IN_CONTEXT(!(*module = dlopen(path, RTLD_NOW)));
}
int cuModuleUnload(void* module) { return IN_CONTEXT(dlclose(module)); }

typedef void Launcher(void* kernel, unsigned blocks, unsigned threads, void** arguments);
typedef struct {
  void* kernel;
  Launcher* launcher;
} Function;

int cuModuleGetFunction(Function** function, void* module, const char* name) {
  *function = malloc(sizeof **function);
  **function = (Function){dlsym(module, name), (Launcher*)dlsym(module, "launch")};
  return IN_CONTEXT(!(*function)->kernel);
}

int cuLaunchKernel(const Function* function, unsigned blocks, unsigned y, unsigned z,
                   unsigned threads, unsigned thread_y, unsigned thread_z, unsigned shared,
                   void* stream, void** arguments) {
  if (!blocks || threads > 1024 || y * z * thread_y * thread_z != 1 || shared || !stream) {
    return INVALID_VALUE;
  }
  function->launcher(function->kernel, blocks, threads, arguments);
  return IN_CONTEXT(0);
}

int cuStreamCreate(void** stream) { return IN_CONTEXT(!(*stream = allocations)); }
int cuStreamDestroy_v2(void) { return IN_CONTEXT(0); }
int cuStreamSynchronize(void) { return IN_CONTEXT(0); }

int cuEventCreate(struct timespec** event) {
  return IN_CONTEXT(!(*event = malloc(sizeof **event)));
}
int cuEventRecord(struct timespec* event) { return clock_gettime(CLOCK_MONOTONIC, event); }
int cuEventSynchronize(void) { return IN_CONTEXT(0); }

int cuEventDestroy_v2(void* event) {
  free(event);
  return 0;
}

int cuEventElapsedTime(float* milliseconds, const struct timespec* a, const struct timespec* b) {
  *milliseconds =
      ((float)(b->tv_sec - a->tv_sec) * 1e3F) + ((float)(b->tv_nsec - a->tv_nsec) / 1e6F);
  return 0;
}

int cuMemAlloc_v2(char** memory, size_t bytes) {
  if (!bytes) return INVALID_VALUE;
  for (int i = 0; i < ROOM && live_bytes + bytes <= 1 << 30; ++i) {
    if (allocations[i].start) continue;
    *memory = allocations[i].start = memset(aligned_alloc(256, (bytes | 255) + 1), 0xff, bytes);
    allocations[i].bytes = bytes;
    live_bytes += (int64_t)bytes;
    return IN_CONTEXT(0);
  }
  return OUT_OF_MEMORY;
}

int cuMemFree_v2(char* memory) {
  for (int i = 0; i < ROOM && depth > 0; ++i) {
    if (allocations[i].start != memory) continue;
    allocations[i].start = NULL;
    live_bytes -= (int64_t)allocations[i].bytes;
    free(memory);
    return 0;
  }
  abort();
}

int cuMemcpyHtoDAsync_v2(char* to, const char* from, size_t bytes) {
  uploaded_bytes += (int64_t)bytes;
  return check(to, bytes) || !memcpy(to, from, bytes);
}
int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t bytes) {
  downloaded_bytes += (int64_t)bytes;
  return check(from, bytes) || !memcpy(to, from, bytes);
}
int cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes) {
  return check(to, bytes) || check(from, bytes) || !memcpy(to, from, bytes);
}
int cuMemsetD8Async(char* to, unsigned char byte, size_t bytes) {
  return check(to, bytes) || !memset(to, byte, bytes);
}

/* NOLINTEND(readability-identifier-naming) */
