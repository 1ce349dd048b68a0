/* A library for a GPU keeps every tensor there. The host program still adds offsets to addresses,
   which OpenCL's buffers do not have, so an address is an allocation's number above an offset. */

#include "runtime/gpu/driver.h"

enum { OFFSET_BITS = 40, WEIGHTS = 1, FIRST_ROOM = 64 };

/* An allocation that holds the weights from `start` on. They are one piece if the device allows. */
typedef struct piece {
  int64_t start;
  uint64_t memory;
} piece;

/* A library's contexts share its code and weights. */
static struct {
  libc_opaque lock;
  int users;
  int process;
  piece* weights;
  int64_t piece_count;
} shared;

/* An input's or output's copy on the device. */
typedef struct port {
  mt_buffer buffer;
  void* host;
  int64_t bytes;
  bool is_state;
  /* Whether the host's copy is out of date. */
  bool is_newer;
} port;

typedef struct allocation {
  uint64_t memory;
  int64_t next_unused;
} allocation;

/* An allocation that stands for a stretch of the workspace. */
typedef struct window {
  int64_t start;
  int64_t end;
  mt_buffer buffer;
} window;

struct mt_device {
  mt_queue* queue;
  bool is_entered;
  allocation* allocations;
  int64_t count;
  int64_t room;
  int64_t unused;
  mt_buffer workspace;
  /* These take the place of a workspace that is too large for one allocation. */
  window* windows;
  mt_buffer bundle;
  /* The inputs, then the outputs. */
  port ports[];
};

static const mt_driver* driver(void) { return mt_the_device_code.driver; }

static int port_count(const minitvm_context* context) {
  return context->program->info.input_count + context->program->info.output_count;
}

static void check(minitvm_context* context, int status, const char* doing) {
  if (status == 0) return;
  mt_fail(context, "the device failed to %s: %s (status %d)", doing, driver()->describe(status),
          status);
}

bool mt_load_driver(const char* file, const char* names, void* functions, const char* what,
                    char* error) {
  void* library = dlopen(file, LIBC_RTLD_NOW);
  for (void** next = functions; library && *names; names = strchr(names, '\0') + 1) {
    if (!(*next++ = dlsym(library, names))) library = NULL;
  }
  if (!library) snprintf(error, MT_ERROR_ROOM, "cannot load %s: %s", what, dlerror());
  return library;
}

int mt_device_of_rank(int count) {
  /* Open MPI comes first, since under Slurm its ranks inherit the variables of one task. */
  const char* names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"};
  for (size_t i = 0; i < sizeof names / sizeof *names && count > 0; ++i) {
    const char* rank = getenv(names[i]);
    if (rank) return (int)((unsigned long)strtol(rank, NULL, 10) % count);
  }
  return 0;
}

/* ---- Memory */

static char* address_of(int64_t number) { return (char*)(uintptr_t)(number << OFFSET_BITS); }

static mt_place place_of(const minitvm_context* context, const char* address) {
  const uintptr_t number = (uintptr_t)address >> OFFSET_BITS;
  const int64_t offset = (int64_t)((uintptr_t)address - (number << OFFSET_BITS));
  if (number != WEIGHTS) return (mt_place){context->device->allocations[number].memory, offset};
  const piece* holder = &shared.weights[shared.piece_count - 1];
  while (holder > shared.weights && holder->start > offset) --holder;
  return (mt_place){holder->memory, offset - holder->start};
}

int64_t mt_device_largest_allocation(void) {
  const int64_t addressable = ((int64_t)1 << OFFSET_BITS) - 1;
  const int64_t allowed = driver()->largest_allocation();
  return allowed < addressable ? allowed : addressable;
}

static void say_out_of_memory(char* error, int64_t bytes, const char* purpose, const char* cause) {
  snprintf(error, MT_ERROR_ROOM, "out of device memory: cannot allocate %lld bytes%s: %s",
           (long long)bytes, purpose, cause);
}

/* Gives 0 if it fails, and says why. Some drivers would accept too large a size, and fail later. */
static uint64_t allocate(int64_t bytes, const char* purpose, char* error) {
  if (bytes < 0 || bytes > mt_device_largest_allocation()) {
    char cause[MT_ERROR_ROOM / 8];
    snprintf(cause, sizeof cause, "the device allows %lld in one allocation",
             (long long)mt_device_largest_allocation());
    say_out_of_memory(error, bytes, purpose, cause);
    return 0;
  }
  uint64_t memory = 0;
  const int status = driver()->allocate(bytes ? bytes : 1, &memory);
  if (status) say_out_of_memory(error, bytes, purpose, driver()->describe(status));
  return status ? 0 : memory;
}

static void make_room(minitvm_context* context) {
  mt_device* device = context->device;
  const int64_t room = device->room ? 2 * device->room : FIRST_ROOM;
  if (room > (int64_t)1 << (63 - OFFSET_BITS)) mt_fail(context, "too many tensors on the device");
  allocation* larger = mt_aligned_or_fail(context, room * (int64_t)sizeof *larger);
  if (device->count) memcpy(larger, device->allocations, device->count * sizeof *larger);
  mt_free(device->allocations);
  device->allocations = larger;
  device->room = room;
}

char* mt_device_allocate(minitvm_context* context, int64_t bytes) {
  mt_device* device = context->device;
  if (device->count == device->room) make_room(context);
  char error[MT_ERROR_ROOM];
  const uint64_t memory = allocate(bytes, "", error);
  if (!memory) mt_fail(context, "%s", error);
  const int64_t number = device->unused ? device->unused : device->count++;
  if (device->unused) device->unused = device->allocations[number].next_unused;
  device->allocations[number] = (allocation){memory, 0};
  return address_of(number);
}

void mt_device_free(minitvm_context* context, char* address) {
  mt_device* device = context->device;
  if (!address || !device->is_entered) return;
  const int64_t number = (int64_t)((uintptr_t)address >> OFFSET_BITS);
  driver()->finish(device->queue);
  driver()->release(device->allocations[number].memory);
  device->allocations[number] = (allocation){0, device->unused};
  device->unused = number;
}

static char* grow(minitvm_context* context, mt_buffer* buffer, int64_t bytes) {
  if (buffer->data && bytes <= buffer->bytes) return buffer->data;
  mt_device_free(context, buffer->data);
  *buffer = (mt_buffer){NULL, 0};
  *buffer = (mt_buffer){mt_device_allocate(context, bytes), bytes};
  return buffer->data;
}

char* mt_device_weights(minitvm_context* context) {
  (void)context;
  return address_of(WEIGHTS);
}

/* The first window with room for a buffer, or else the one after the last. */
static window* window_for(window* windows, int64_t count, int64_t offset, int64_t bytes) {
  const int64_t most = mt_device_largest_allocation();
  window* each = windows;
  while (each < windows + count && (offset < each->start || offset + bytes - each->start > most)) {
    ++each;
  }
  return each;
}

/* Buffers that are live together do not overlap in the workspace, and so not in a window either.
   Windows may overlap each other, since each is an allocation of its own. */
static char* spread_workspace(minitvm_context* context, int64_t* offsets, int64_t count) {
  mt_device* device = context->device;
  const int64_t* lengths = offsets + count;
  if (!device->windows) {
    const int64_t bytes = count * (int64_t)sizeof(window);
    device->windows = memset(mt_aligned_or_fail(context, bytes), 0, bytes);
  }
  int64_t used = 0;
  for (int64_t i = 0; i < count; ++i) {
    window* home = window_for(device->windows, used, offsets[i], lengths[i]);
    if (home == device->windows + used) {
      home->start = home->end = offsets[i];
      ++used;
    }
    if (home->end < offsets[i] + lengths[i]) home->end = offsets[i] + lengths[i];
  }
  for (window* each = device->windows; each < device->windows + used; ++each) {
    grow(context, &each->buffer, each->end - each->start);
  }
  char* lowest = address_of(WEIGHTS);
  for (int64_t i = 0; i < count; ++i) {
    const window* home = window_for(device->windows, used, offsets[i], lengths[i]);
    offsets[i] += (home->buffer.data - lowest) - home->start;
  }
  return lowest;
}

char* mt_device_workspace(minitvm_context* context, int64_t bytes, int64_t* words, int64_t count) {
  if (count > 0 && bytes > mt_device_largest_allocation()) {
    return spread_workspace(context, words, count);
  }
  return grow(context, &context->device->workspace, bytes);
}

void mt_device_write(minitvm_context* context, char* to, const void* from, int64_t bytes) {
  if (bytes <= 0) return;
  check(context, driver()->upload(context->device->queue, place_of(context, to), from, bytes),
        "take data");
}

void mt_device_read(minitvm_context* context, void* to, const char* from, int64_t bytes) {
  if (bytes <= 0) return;
  check(context, driver()->download(context->device->queue, to, place_of(context, from), bytes),
        "give a result");
}

void mt_device_copy(minitvm_context* context, char* to, const char* from, int64_t bytes) {
  if (bytes <= 0 || to == from) return;
  mt_queue* queue = context->device->queue;
  check(context, driver()->copy(queue, place_of(context, to), place_of(context, from), bytes),
        "copy");
}

void mt_device_clear(minitvm_context* context, char* to, int64_t bytes) {
  if (bytes <= 0) return;
  check(context, driver()->clear(context->device->queue, place_of(context, to), bytes), "clear");
}

/* ---- The caller's tensors */

static char* attach(minitvm_context* context, port* copy, const minitvm_tensor* tensor) {
  copy->host = tensor->data;
  copy->bytes = mt_bytes_of(tensor);
  return grow(context, &copy->buffer, copy->bytes);
}

char* mt_device_input(minitvm_context* context, int64_t index) {
  port* input = &context->device->ports[index];
  char* address = attach(context, input, &context->inputs[index]);
  if (!input->is_newer) mt_device_write(context, address, input->host, input->bytes);
  input->is_newer = input->is_state;
  return address;
}

char* mt_device_result(minitvm_context* context, int64_t index, const int64_t* shape) {
  mt_result(context, index, shape);
  port* output = &context->device->ports[context->program->info.input_count + index];
  char* address = attach(context, output, &context->outputs[index]);
  output->is_newer = true;
  return address;
}

static bool is_held(const minitvm_context* context, const port* each) {
  return each->is_state && context->holds_state;
}

void mt_device_deliver(minitvm_context* context) {
  check(context, driver()->finish(context->device->queue), "run a kernel");
  for (int i = 0; i < port_count(context); ++i) {
    port* each = &context->device->ports[i];
    if (!each->is_newer || is_held(context, each)) continue;
    mt_device_read(context, each->host, each->buffer.data, each->bytes);
    each->is_newer = false;
  }
}

/* ---- Kernels */

static int64_t aligned(int64_t bytes) { return (bytes + MT_ALIGNMENT - 1) & -MT_ALIGNMENT; }

char* mt_device_bundle(minitvm_context* context, int64_t* words, int64_t count,
                       int64_t size_count) {
  /* The lengths turn into the offsets, which then stand before the sizes as the kernel wants. */
  int64_t* table = words + count;
  const int64_t table_bytes = (count + size_count) * (int64_t)sizeof *table;
  int64_t end = aligned(table_bytes);
  for (int64_t i = 0; i < count; ++i) end += aligned(table[i]);
  char* bundle = grow(context, &context->device->bundle, end);
  for (int64_t i = count; i-- > 0;) {
    end -= aligned(table[i]);
    mt_device_copy(context, bundle + end, (const char*)(uintptr_t)words[i], table[i]);
    table[i] = end;
  }
  mt_device_write(context, bundle, table, table_bytes);
  return bundle;
}

void mt_device_launch(minitvm_context* context, int64_t kernel, const int64_t* arguments,
                      int64_t buffer_count, int64_t size_count, int64_t blocks, int64_t threads,
                      int64_t site, int64_t calls, int64_t flops) {
  if (blocks > INT32_MAX) {
    mt_fail(context, "the kernel %s needs %lld blocks, which is more than a grid holds",
            mt_the_device_code.kernel_names[kernel], (long long)blocks);
  }
  mt_place buffers[buffer_count];
  for (int64_t i = 0; i < buffer_count; ++i) {
    buffers[i] = place_of(context, (const char*)(uintptr_t)arguments[i]);
  }
  const mt_grid grid = {
      kernel, blocks, threads, buffer_count, buffers, size_count, arguments + buffer_count};
  mt_site_profile* profile = context->profile ? &context->profile[site] : NULL;
  int64_t* nanoseconds = profile ? &profile->nanoseconds : NULL;
  const int status = blocks > 0 ? driver()->launch(context->device->queue, &grid, nanoseconds) : 0;
  if (status != 0) {
    mt_fail(context, "the device failed to launch the kernel %s: %s (status %d)",
            mt_the_device_code.kernel_names[kernel], driver()->describe(status), status);
  }
  if (profile) {
    profile->calls += calls;
    profile->flops += flops;
  }
}

/* ---- Opening and closing */

static bool load_piece(const char* weights, int64_t start, int64_t bytes, char* error) {
  const uint64_t memory = allocate(bytes, " for the weights", error);
  if (!memory) return false;
  shared.weights[shared.piece_count++] = (piece){start, memory};
  mt_queue* queue = NULL;
  int status = driver()->make_queue(&queue);
  if (!status && bytes) {
    status = driver()->upload(queue, (mt_place){memory, 0}, weights + start, bytes);
  }
  if (!status) status = driver()->finish(queue);
  if (queue) driver()->free_queue(queue);
  if (status) say_out_of_memory(error, bytes, " for the weights", driver()->describe(status));
  return status == 0;
}

/* Each piece takes as many whole tensors as fit. */
static bool load_weights(const char* weights, char* error) {
  const int64_t count = mt_the_device_code.weight_count;
  const int64_t* offsets = mt_the_device_code.weight_offsets;
  shared.weights = mt_aligned(count * (int64_t)sizeof(piece));
  if (!shared.weights) {
    snprintf(error, MT_ERROR_ROOM, "out of memory");
    return false;
  }
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && offsets[end + 1] - offsets[first] <= mt_device_largest_allocation())
      ++end;
    if (!load_piece(weights, offsets[first], offsets[end] - offsets[first], error)) return false;
  }
  return true;
}

static void close_shared(void) {
  if (shared.piece_count > 0 && driver()->enter() == 0) {
    for (int64_t i = 0; i < shared.piece_count; ++i) driver()->release(shared.weights[i].memory);
    driver()->leave();
  }
  mt_free(shared.weights);
  shared.weights = NULL;
  shared.piece_count = 0;
  driver()->close();
}

static bool open_shared(const char* weights, char* error) {
  shared.process = getpid();
  bool is_open = driver()->open(&mt_the_device_code, error) && driver()->enter() == 0;
  if (is_open) {
    is_open = load_weights(weights, error);
    driver()->leave();
  }
  if (!is_open) close_shared();
  return is_open;
}

static void join_shared(minitvm_context* context) {
  const int64_t bytes = (int64_t)(sizeof(mt_device) + (port_count(context) * sizeof(port)));
  mt_device* device = memset(mt_aligned_or_fail(context, bytes), 0, bytes);
  char error[MT_ERROR_ROOM] = "the device cannot be used on this thread";
  pthread_mutex_lock(&shared.lock);
  const bool is_open = shared.users > 0 || open_shared(context->weights, error);
  shared.users += is_open;
  pthread_mutex_unlock(&shared.lock);
  if (!is_open) {
    mt_free(device);
    mt_fail(context, "%s", error);
  }
  for (int64_t i = 0; i < minitvm_state.count; ++i) {
    device->ports[minitvm_state.inputs[i].input].is_state = true;
  }
  context->device = device;
}

static bool is_lost(void) { return shared.process && shared.process != getpid(); }

void mt_device_enter(minitvm_context* context) {
  if (is_lost()) mt_fail(context, "a device that was opened before a fork cannot be used after it");
  if (!context->device) join_shared(context);
  mt_device* device = context->device;
  check(context, driver()->enter(), "start");
  device->is_entered = true;
  if (!device->queue) check(context, driver()->make_queue(&device->queue), "make a queue");
  if (device->count > 0) return;
  make_room(context);
  device->allocations[0] = (allocation){0, 0};
  device->count = WEIGHTS + 1;
}

void mt_device_leave(minitvm_context* context) {
  mt_device* device = context->device;
  if (!device || !device->is_entered) return;
  /* A failed run loses the outputs that it did not deliver. */
  for (int i = 0; i < port_count(context); ++i) {
    device->ports[i].is_newer &= is_held(context, &device->ports[i]);
  }
  device->is_entered = false;
  driver()->leave();
}

void mt_device_close(minitvm_context* context) {
  mt_device* device = context->device;
  if (!device) return;
  if (!is_lost()) {
    if (device->queue && driver()->enter() == 0) {
      driver()->finish(device->queue);
      for (int64_t i = WEIGHTS + 1; i < device->count; ++i) {
        if (device->allocations[i].memory) driver()->release(device->allocations[i].memory);
      }
      driver()->free_queue(device->queue);
      driver()->leave();
    }
    pthread_mutex_lock(&shared.lock);
    if (--shared.users == 0) close_shared();
    pthread_mutex_unlock(&shared.lock);
  }
  mt_free(device->allocations);
  mt_free(device->windows);
  mt_free(device);
}
