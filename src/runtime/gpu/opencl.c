/* OpenCL 1.2, declared here so that neither building nor loading a library needs it. */

#include "runtime/gpu/driver.h"

typedef void* handle;

/* NOLINTBEGIN(readability-identifier-naming) */
#define FUNCTIONS(F)                                                                            \
  F(int, GetPlatformIDs, uint32_t, handle*, uint32_t*)                                          \
  F(int, GetDeviceIDs, handle, uint64_t, uint32_t, handle*, uint32_t*)                          \
  F(int, GetDeviceInfo, handle, uint32_t, size_t, void*, size_t*)                               \
  F(handle, CreateContext, const intptr_t*, uint32_t, const handle*, void*, void*, int*)        \
  F(int, ReleaseContext, handle)                                                                \
  F(handle, CreateProgramWithSource, handle, uint32_t, const char* const*, const size_t*, int*) \
  F(int, BuildProgram, handle, uint32_t, const handle*, const char*, void*, void*)              \
  F(int, GetProgramBuildInfo, handle, handle, uint32_t, size_t, void*, size_t*)                 \
  F(int, ReleaseProgram, handle)                                                                \
  F(handle, CreateCommandQueue, handle, handle, uint64_t, int*)                                 \
  F(int, ReleaseCommandQueue, handle)                                                           \
  F(handle, CreateKernel, handle, const char*, int*)                                            \
  F(int, ReleaseKernel, handle)                                                                 \
  F(handle, CreateBuffer, handle, uint64_t, size_t, void*, int*)                                \
  F(int, ReleaseMemObject, handle)                                                              \
  F(int, EnqueueWriteBuffer, handle, handle, uint32_t, size_t, size_t, const void*, EVENTS)     \
  F(int, EnqueueReadBuffer, handle, handle, uint32_t, size_t, size_t, void*, EVENTS)            \
  F(int, EnqueueCopyBuffer, handle, handle, handle, size_t, size_t, size_t, EVENTS)             \
  F(int, EnqueueFillBuffer, handle, handle, const void*, size_t, size_t, size_t, EVENTS)        \
  F(int, SetKernelArg, handle, uint32_t, size_t, const void*)                                   \
  F(int, EnqueueNDRangeKernel, handle, handle, uint32_t, void*, const size_t*, const size_t*,   \
    EVENTS)                                                                                     \
  F(int, WaitForEvents, uint32_t, const handle*)                                                \
  F(int, GetEventProfilingInfo, handle, uint32_t, size_t, void*, size_t*)                       \
  F(int, ReleaseEvent, handle)                                                                  \
  F(int, Finish, handle)
#define EVENTS uint32_t, const handle*, handle*
#define NO_EVENTS 0, NULL, NULL
#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define SPELL(result, name, ...) "cl" #name "\0"

static struct {
  FUNCTIONS(DECLARE)
} cl;
/* NOLINTEND(readability-identifier-naming) */

enum {
  DEVICE_TYPE_GPU = 1 << 2,
  DEVICE_TYPE_ANY = (1 << 1) | DEVICE_TYPE_GPU | (1 << 3),
  DEVICE_MAX_MEM_ALLOC_SIZE = 0x1010,
  DEVICE_MAX_PARAMETER_SIZE = 0x1017,
  DEVICE_SINGLE_FP_CONFIG = 0x101b,
  DEVICE_NAME = 0x102b,
  CORRECTLY_ROUNDED_DIVIDE_SQRT = 1 << 7,
  PROGRAM_BUILD_LOG = 0x1183,
  QUEUE_PROFILING_ENABLE = 1 << 1,
  MEM_READ_WRITE = 1 << 0,
  PROFILING_COMMAND_START = 0x1282,
  PROFILING_COMMAND_END = 0x1283,
  OUT_OF_HOST_MEMORY = -6,
  /* The specification lets no driver give this status. */
  TOO_MANY_ARGUMENTS = 1,
  MOST_FOUND = 64
};

static handle device;
static handle context;
static handle program;
static int64_t most_allocation_bytes;
static int64_t most_argument_bytes;

struct mt_queue {
  handle commands;
  /* A kernel holds its arguments, so threads cannot share one. */
  handle kernels[];
};

static const char* describe(int status) {
  switch (status) {
    case -4: return "too little device memory is free";
    case -5: return "the device is out of resources";
    case OUT_OF_HOST_MEMORY: return "the driver is out of memory";
    case -54: return "a block has more threads than the device allows this kernel";
    case TOO_MANY_ARGUMENTS: return "its arguments take more bytes than the device allows";
    default: return "an OpenCL error";
  }
}

/* This takes its devices from just one platform, since two may list the same device. */
static handle find_device(uint64_t type, const char* wanted) {
  handle platforms[MOST_FOUND];
  uint32_t platform_count = 0;
  if (cl.GetPlatformIDs(MOST_FOUND, platforms, &platform_count) != 0) return NULL;
  for (uint32_t p = 0; p < platform_count && p < MOST_FOUND; ++p) {
    handle devices[MOST_FOUND];
    uint32_t count = 0;
    if (cl.GetDeviceIDs(platforms[p], type, MOST_FOUND, devices, &count) != 0) continue;
    int matches = 0;
    for (uint32_t d = 0; d < count && d < MOST_FOUND; ++d) {
      char name[256] = "";
      cl.GetDeviceInfo(devices[d], DEVICE_NAME, sizeof name, name, NULL);
      if (strstr(name, wanted)) devices[matches++] = devices[d];
    }
    if (matches > 0) return devices[mt_device_of_rank(matches)];
  }
  return NULL;
}

static bool choose_device(char* error) {
  const char* wanted = getenv("MINITVM_OPENCL_DEVICE");
  if (!wanted) wanted = "";
  device = find_device(DEVICE_TYPE_GPU, wanted);
  if (!device) device = find_device(DEVICE_TYPE_ANY, wanted);
  if (device) return true;
  snprintf(error, MT_ERROR_ROOM,
           *wanted ? "no OpenCL device has '%s' in its name, as MINITVM_OPENCL_DEVICE asks"
                   : "there is no OpenCL device: install your GPU's OpenCL driver%s",
           wanted);
  return false;
}

static void report_build(int status, char* error) {
  size_t bytes = 0;
  if (program) cl.GetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char* log = bytes ? mt_aligned((int64_t)bytes) : NULL;
  const bool has_log =
      log && cl.GetProgramBuildInfo(program, device, PROGRAM_BUILD_LOG, bytes, log, NULL) == 0;
  snprintf(error, MT_ERROR_ROOM, "the OpenCL driver cannot build the kernels (status %d): %s",
           status, has_log ? log : describe(status));
  mt_free(log);
}

static int64_t limit_of(uint32_t what) {
  uint64_t limit = INT64_MAX;
  cl.GetDeviceInfo(device, what, sizeof limit, &limit, NULL);
  return limit < INT64_MAX ? (int64_t)limit : INT64_MAX;
}

static bool open_device(const mt_device_code* code, char* error) {
  if (!mt_load_driver("libOpenCL.so.1", FUNCTIONS(SPELL), &cl, "the OpenCL driver", error) ||
      !choose_device(error)) {
    return false;
  }
  most_allocation_bytes = limit_of(DEVICE_MAX_MEM_ALLOC_SIZE);
  most_argument_bytes = limit_of(DEVICE_MAX_PARAMETER_SIZE);
  uint64_t floats = 0;
  cl.GetDeviceInfo(device, DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL);
  const char* options =
      floats & CORRECTLY_ROUNDED_DIVIDE_SQRT ? "-w -cl-fp32-correctly-rounded-divide-sqrt" : "-w";
  int status = 0;
  context = cl.CreateContext(NULL, 1, &device, NULL, NULL, &status);
  if (!status) program = cl.CreateProgramWithSource(context, 1, &code->text, NULL, &status);
  if (!status) status = cl.BuildProgram(program, 1, &device, options, NULL, NULL);
  if (status) report_build(status, error);
  return status == 0;
}

static void close_device(void) {
  if (program) cl.ReleaseProgram(program);
  if (context) cl.ReleaseContext(context);
  program = context = NULL;
}

static int enter(void) { return 0; }
static void leave(void) {}

static int make_queue(mt_queue** made) {
  const int64_t bytes = (int64_t)sizeof(handle) * (1 + mt_the_device_code.kernel_count);
  mt_queue* queue = mt_aligned(bytes);
  if (!queue) return OUT_OF_HOST_MEMORY;
  memset(queue, 0, bytes);
  int status = 0;
  queue->commands = cl.CreateCommandQueue(context, device, QUEUE_PROFILING_ENABLE, &status);
  if (status) mt_free(queue);
  if (!status) *made = queue;
  return status;
}

static void free_queue(mt_queue* queue) {
  for (int64_t i = 0; i < mt_the_device_code.kernel_count; ++i) {
    if (queue->kernels[i]) cl.ReleaseKernel(queue->kernels[i]);
  }
  cl.ReleaseCommandQueue(queue->commands);
  mt_free(queue);
}

static handle buffer(mt_place place) { return (handle)(uintptr_t)place.memory; }

static int64_t largest_allocation(void) { return most_allocation_bytes; }

static int allocate(int64_t bytes, uint64_t* memory) {
  int status = 0;
  *memory = (uintptr_t)cl.CreateBuffer(context, MEM_READ_WRITE, bytes, NULL, &status);
  return status;
}

static void release(uint64_t memory) { cl.ReleaseMemObject((handle)(uintptr_t)memory); }

static int upload(mt_queue* queue, mt_place to, const void* from, int64_t bytes) {
  return cl.EnqueueWriteBuffer(queue->commands, buffer(to), true, to.offset, bytes, from,
                               NO_EVENTS);
}

static int download(mt_queue* queue, void* to, mt_place from, int64_t bytes) {
  return cl.EnqueueReadBuffer(queue->commands, buffer(from), true, from.offset, bytes, to,
                              NO_EVENTS);
}

static int copy(mt_queue* queue, mt_place to, mt_place from, int64_t bytes) {
  return cl.EnqueueCopyBuffer(queue->commands, buffer(from), buffer(to), from.offset, to.offset,
                              bytes, NO_EVENTS);
}

static int clear(mt_queue* queue, mt_place to, int64_t bytes) {
  const char zero = 0;
  return cl.EnqueueFillBuffer(queue->commands, buffer(to), &zero, 1, to.offset, bytes, NO_EVENTS);
}

static int add_time(handle event, int64_t* nanoseconds) {
  uint64_t start = 0;
  uint64_t end = 0;
  int status = cl.WaitForEvents(1, &event);
  if (!status) status = cl.GetEventProfilingInfo(event, PROFILING_COMMAND_START, 8, &start, NULL);
  if (!status) status = cl.GetEventProfilingInfo(event, PROFILING_COMMAND_END, 8, &end, NULL);
  cl.ReleaseEvent(event);
  *nanoseconds += (int64_t)(end - start);
  return status;
}

/* A kernel takes each buffer with its offset in bytes, and then the sizes. */
static int launch(mt_queue* queue, const mt_grid* grid, int64_t* nanoseconds) {
  /* Kernels keep to what OpenCL's full profile promises, but an embedded device may have less. */
  if (8 * ((2 * grid->buffer_count) + grid->size_count) > most_argument_bytes) {
    return TOO_MANY_ARGUMENTS;
  }
  int status = 0;
  handle* kernel = &queue->kernels[grid->kernel];
  if (!*kernel) {
    *kernel = cl.CreateKernel(program, mt_the_device_code.kernel_names[grid->kernel], &status);
  }
  uint32_t next = 0;
  for (int64_t i = 0; !status && i < grid->buffer_count; ++i) {
    status = cl.SetKernelArg(*kernel, next++, sizeof(handle), &grid->buffers[i].memory);
    if (!status) status = cl.SetKernelArg(*kernel, next++, 8, &grid->buffers[i].offset);
  }
  for (int64_t i = 0; !status && i < grid->size_count; ++i) {
    status = cl.SetKernelArg(*kernel, next++, 8, &grid->sizes[i]);
  }
  if (status) return status;
  const size_t threads = grid->threads;
  const size_t all = grid->blocks * threads;
  handle event = NULL;
  status = cl.EnqueueNDRangeKernel(queue->commands, *kernel, 1, NULL, &all, &threads, 0, NULL,
                                   nanoseconds ? &event : NULL);
  return status || !nanoseconds ? status : add_time(event, nanoseconds);
}

static int finish(mt_queue* queue) { return cl.Finish(queue->commands); }

const mt_driver mt_opencl_driver = {
    open_device, close_device, enter,  leave,    make_queue, free_queue, largest_allocation,
    allocate,    release,      upload, download, copy,       clear,      launch,
    finish,      describe};
