/* CUDA's driver interface, declared here so that neither building nor loading a library needs it.
   The device's primary context is the one that other libraries, such as PyTorch, use too. */

#include "runtime/gpu/driver.h"

typedef void* handle;

/* NOLINTBEGIN(readability-identifier-naming) */
#define FUNCTIONS(F)                                                                            \
  F(Init, unsigned)                                                                             \
  F(GetErrorString, int, const char**)                                                          \
  F(DeviceGetCount, int*)                                                                       \
  F(DeviceGetAttribute, int*, int, int)                                                         \
  F(DeviceGet, int*, int)                                                                       \
  F(DevicePrimaryCtxRetain, handle*, int)                                                       \
  F(DevicePrimaryCtxRelease_v2, int)                                                            \
  F(CtxPushCurrent_v2, handle)                                                                  \
  F(CtxPopCurrent_v2, handle*)                                                                  \
  F(ModuleLoadDataEx, handle*, const void*, unsigned, int*, void**)                             \
  F(ModuleUnload, handle)                                                                       \
  F(ModuleGetFunction, handle*, handle, const char*)                                            \
  F(StreamCreate, handle*, unsigned)                                                            \
  F(StreamDestroy_v2, handle)                                                                   \
  F(StreamSynchronize, handle)                                                                  \
  F(EventCreate, handle*, unsigned)                                                             \
  F(EventDestroy_v2, handle)                                                                    \
  F(EventRecord, handle, handle)                                                                \
  F(EventSynchronize, handle)                                                                   \
  F(EventElapsedTime, float*, handle, handle)                                                   \
  F(MemAlloc_v2, uint64_t*, size_t)                                                             \
  F(MemFree_v2, uint64_t)                                                                       \
  F(MemcpyHtoDAsync_v2, uint64_t, const void*, size_t, handle)                                  \
  F(MemcpyDtoHAsync_v2, void*, uint64_t, size_t, handle)                                        \
  F(MemcpyDtoDAsync_v2, uint64_t, uint64_t, size_t, handle)                                     \
  F(MemsetD8Async, uint64_t, unsigned char, size_t, handle)                                     \
  F(LaunchKernel, handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    handle, void**, void**)
#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
#define SPELL(name, ...) "cu" #name "\0"

static struct {
  FUNCTIONS(DECLARE)
} cu;
/* NOLINTEND(readability-identifier-naming) */

enum {
  OUT_OF_MEMORY = 2,
  UNSUPPORTED_PTX_VERSION = 222,
  STREAM_NON_BLOCKING = 1,
  JIT_ERROR_LOG_BUFFER = 5,
  JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
  COMPUTE_CAPABILITY_MAJOR = 75,
  COMPUTE_CAPABILITY_MINOR = 76
};

static int device;
static handle context;
static handle module;

struct mt_queue {
  handle stream;
  handle start;
  handle end;
  handle kernels[];
};

static const char* describe(int status) {
  const char* text = NULL;
  return cu.GetErrorString(status, &text) == 0 && text ? text : "a CUDA error";
}

static int enter(void) { return cu.CtxPushCurrent_v2(context); }

static void leave(void) {
  handle left = NULL;
  cu.CtxPopCurrent_v2(&left);
}

/* Gives the compute capability, such as 80 for sm_80, or 0 if the driver does not say. */
static int capability_of_device(void) {
  int major = 0;
  int minor = 0;
  cu.DeviceGetAttribute(&major, COMPUTE_CAPABILITY_MAJOR, device);
  cu.DeviceGetAttribute(&minor, COMPUTE_CAPABILITY_MINOR, device);
  return (10 * major) + minor;
}

static int capability_of_code(const char* ptx) {
  static const char directive[] = ".target sm_";
  const char* found = strstr(ptx, directive);
  return found ? (int)strtol(found + sizeof directive - 1, NULL, 10) : 0;
}

static bool load_module(const char* ptx, char* error) {
  char log[MT_ERROR_ROOM / 2] = "";
  int options[] = {JIT_ERROR_LOG_BUFFER, JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, (void*)(sizeof log - 1)};
  const int status = cu.ModuleLoadDataEx(&module, ptx, 2, options, values);
  if (!status) return true;
  module = NULL;
  const int has = capability_of_device();
  const int needs = capability_of_code(ptx);
  if (has > 0 && has < needs) {
    snprintf(log, sizeof log, "they need sm_%d, so compile for this GPU with the target sm_%d",
             needs, has);
  } else if (status == UNSUPPORTED_PTX_VERSION) {
    snprintf(log, sizeof log, "update the driver, or compile with an older NVRTC");
  }
  snprintf(error, MT_ERROR_ROOM, "the CUDA driver cannot load the kernels: %s (status %d)%s%s",
           describe(status), status, *log ? "; " : "", log);
  return false;
}

static bool open_device(const mt_device_code* code, char* error) {
  if (!mt_load_driver("libcuda.so.1", FUNCTIONS(SPELL), &cu, "NVIDIA's driver", error))
    return false;
  int status = cu.Init(0);
  int count = 0;
  if (!status) status = cu.DeviceGetCount(&count);
  if (!status) status = cu.DeviceGet(&device, mt_device_of_rank(count));
  if (!status) status = cu.DevicePrimaryCtxRetain(&context, device);
  if (!status) status = enter();
  if (status) {
    snprintf(error, MT_ERROR_ROOM, "there is no usable CUDA device: %s", describe(status));
    return false;
  }
  const bool is_loaded = load_module(code->text, error);
  leave();
  return is_loaded;
}

static void close_device(void) {
  if (module && enter() == 0) {
    cu.ModuleUnload(module);
    leave();
  }
  if (context) cu.DevicePrimaryCtxRelease_v2(device);
  module = context = NULL;
}

static void free_queue(mt_queue* queue) {
  if (queue->start) cu.EventDestroy_v2(queue->start);
  if (queue->end) cu.EventDestroy_v2(queue->end);
  if (queue->stream) cu.StreamDestroy_v2(queue->stream);
  mt_free(queue);
}

static int make_queue(mt_queue** made) {
  const int64_t bytes =
      (int64_t)(sizeof(mt_queue) + (sizeof(handle) * mt_the_device_code.kernel_count));
  mt_queue* queue = mt_aligned(bytes);
  if (!queue) return OUT_OF_MEMORY;
  memset(queue, 0, bytes);
  int status = cu.StreamCreate(&queue->stream, STREAM_NON_BLOCKING);
  if (!status) status = cu.EventCreate(&queue->start, 0);
  if (!status) status = cu.EventCreate(&queue->end, 0);
  if (status) free_queue(queue);
  if (!status) *made = queue;
  return status;
}

static uint64_t pointer(mt_place place) { return place.memory + place.offset; }

static int64_t largest_allocation(void) { return INT64_MAX; }
static int allocate(int64_t bytes, uint64_t* memory) { return cu.MemAlloc_v2(memory, bytes); }
static void release(uint64_t memory) { cu.MemFree_v2(memory); }
static int finish(mt_queue* queue) { return cu.StreamSynchronize(queue->stream); }

/* This waits for the copy, since the driver would read pinned memory only later. */
static int upload(mt_queue* queue, mt_place to, const void* from, int64_t bytes) {
  const int status = cu.MemcpyHtoDAsync_v2(pointer(to), from, bytes, queue->stream);
  return status ? status : finish(queue);
}

static int download(mt_queue* queue, void* to, mt_place from, int64_t bytes) {
  const int status = cu.MemcpyDtoHAsync_v2(to, pointer(from), bytes, queue->stream);
  return status ? status : finish(queue);
}

static int copy(mt_queue* queue, mt_place to, mt_place from, int64_t bytes) {
  return cu.MemcpyDtoDAsync_v2(pointer(to), pointer(from), bytes, queue->stream);
}

static int clear(mt_queue* queue, mt_place to, int64_t bytes) {
  return cu.MemsetD8Async(pointer(to), 0, bytes, queue->stream);
}

static int add_time(mt_queue* queue, int64_t* nanoseconds) {
  float milliseconds = 0;
  int status = cu.EventRecord(queue->end, queue->stream);
  if (!status) status = cu.EventSynchronize(queue->end);
  if (!status) status = cu.EventElapsedTime(&milliseconds, queue->start, queue->end);
  *nanoseconds += (int64_t)(milliseconds * 1e6);
  return status;
}

static int launch(mt_queue* queue, const mt_grid* grid, int64_t* nanoseconds) {
  uint64_t words[grid->buffer_count + grid->size_count];
  void* arguments[grid->buffer_count + grid->size_count];
  for (int64_t i = 0; i < grid->buffer_count + grid->size_count; ++i) {
    words[i] = i < grid->buffer_count ? pointer(grid->buffers[i])
                                      : (uint64_t)grid->sizes[i - grid->buffer_count];
    arguments[i] = &words[i];
  }
  handle* kernel = &queue->kernels[grid->kernel];
  const char* name = mt_the_device_code.kernel_names[grid->kernel];
  int status = *kernel ? 0 : cu.ModuleGetFunction(kernel, module, name);
  if (!status && nanoseconds) status = cu.EventRecord(queue->start, queue->stream);
  if (status) return status;
  status = cu.LaunchKernel(*kernel, grid->blocks, 1, 1, grid->threads, 1, 1, 0, queue->stream,
                           arguments, NULL);
  return status || !nanoseconds ? status : add_time(queue, nanoseconds);
}

const mt_driver mt_cuda_driver = {
    open_device, close_device, enter,  leave,    make_queue, free_queue, largest_allocation,
    allocate,    release,      upload, download, copy,       clear,      launch,
    finish,      describe};
