/* What the runtime's files share, and what generated code calls. A function that fails jumps
   straight back to the start of the run, which frees what the run holds; so generated code tests
   no results. */
#pragma once

#include "runtime/library.h"
#include "runtime/routines.h"
#include "runtime/system.h"

#define MT_TOO_DEEP "the recursion is too deep for the stack"

enum { MT_SIZE_CLASSES = 24, MT_ERROR_ROOM = 1024 };

/* The size classes of a block whose bytes are the caller's state. Changing state that is only
   appended to does no harm until its length changes too. */
enum { MT_LENT = -1, MT_LENT_FOR_APPENDING = -2 };

/* The header of a reference-counted block of memory. */
typedef struct mt_block {
  /* The bytes follow this header, unless they are lent or are a tensor's on a device. */
  _Alignas(MT_ALIGNMENT) char* data;
  struct mt_block* next;
  struct mt_block* previous;
  int64_t references;
  int64_t size_class;
  /* These two describe a pack. Its bytes are an mt_field for each field, and then the fields'
     extents. */
  int64_t fields;
  const char* layout;
  /* Links the sums of packs that are not finished. */
  struct mt_block* unfinished;
} mt_block;

typedef struct mt_field {
  MT_WORD void* data;
  MT_WORD mt_block* block;
} mt_field;

typedef struct mt_pool mt_pool;
typedef struct mt_device mt_device;
typedef struct mt_sequence mt_sequence;

struct minitvm_context {
  const mt_library* library;
  const mt_program* program;
  int threads;
  bool owns_workspace;
  const char* missing_feature;
  mt_buffer workspace;
  mt_buffer scratch;
  mt_pool* pool;
  mt_team team;
  mt_block* live;
  int64_t block_bytes;
  /* Freed blocks that are kept for reuse, by size class: first the host's, and then the
     device's. */
  mt_block* spare[2][MT_SIZE_CLASSES];
  mt_device* device;
  bool holds_state;
  mt_site_profile* profile;
  /* A language model keeps its tokens' keys and values here. */
  mt_sequence* sequence;

  const char* weights;
  char* packed;
  mt_buffer weights_file;
  mt_buffer being_packed;
  uint64_t seed;
  /* The process that drew the seed, or 0 if the caller gave it. */
  int seed_process;

  mt_thread stack_thread;
  uintptr_t stack_limit;

  const minitvm_tensor* inputs;
  minitvm_tensor* outputs;
  mt_buffer* offered;
  bool* output_is_ours;
  bool has_changed_state;
  mt_exit on_failure;
  char error[MT_ERROR_ROOM];
};

static inline bool mt_has_device(const minitvm_context* context) {
  return MT_HAS_GPUS && context->device;
}

/* What the code generator defines. */
extern const mt_program mt_the_variants[];
extern const int64_t mt_the_variant_count;
extern const mt_weights mt_the_weights;
extern const mt_device_code mt_the_device_code;
__attribute__((visibility("default"))) extern const mt_state minitvm_state;

/* context.c */
__attribute__((visibility("default"))) extern const mt_memory minitvm_memory;
__attribute__((visibility("default"))) extern const mt_library minitvm_library;
/* Gives the seed of the run that is under way. */
uint64_t mt_seed(minitvm_context* context);

/* Offers a function as mt_exported_NAME. Linking exports it with the library's own prefix. */
#define MT_EXPORT(name, function) \
  extern __typeof__(function) mt_exported_##name __attribute__((alias(#function)))

/* Runs tasks first to last - 1 of a loop nest. */
typedef void (*mt_nest)(const int64_t* arguments, int64_t first, int64_t last, char* scratch);

/* errors.c */
/* Clears the last error, and returns 0 if the context is one of this library's. */
int mt_begin_call(minitvm_context* context);
/* This is for an exported function that fails outside an attempt. It returns 1. */
__attribute__((format(printf, 2, 3))) int mt_refuse(minitvm_context* context, const char* format,
                                                    ...);
__attribute__((format(printf, 2, 3))) _Noreturn void mt_fail(minitvm_context* context,
                                                             const char* format, ...);
_Noreturn void mt_fail_check(minitvm_context* context, const char* source, const char* message,
                             const int64_t* shown, int64_t count);
_Noreturn void mt_fail_overflow(minitvm_context* context);
void mt_check_stack(minitvm_context* context);

/* tensors.c */
int64_t mt_bytes_of(const minitvm_tensor* tensor);
void mt_check_inputs(minitvm_context* context);
void mt_initialize_state(minitvm_context* context, minitvm_tensor* inputs);
void mt_change_state(minitvm_context* context);
void mt_write_back(minitvm_context* context, char* to, const char* from, int64_t bytes);
void* mt_result(minitvm_context* context, int64_t index, const int64_t* shape);

/* weights.c */
void mt_open_weights(minitvm_context* context);
void mt_close_weights(minitvm_context* context);
void mt_use_weights(minitvm_context* context, const char* file, int64_t bytes);
void mt_load_weights(minitvm_context* context, const char* path);
/* Maps the file beside the library, if the weights are there and the context has none yet. */
void mt_find_weights(minitvm_context* context);
/* Finds the weights, and packs them if the context's variant needs that. */
void mt_prepare_weights(minitvm_context* context);
const char* mt_stored_weights(const minitvm_context* context);
char* mt_packed_weights(const minitvm_context* context);

/* memory.c */
void* mt_aligned_or_fail(minitvm_context* context, int64_t bytes);
void* mt_for_caller_or_fail(minitvm_context* context, int64_t bytes);
char* mt_grow(minitvm_context* context, mt_buffer* buffer, int64_t bytes);
char* mt_workspace(minitvm_context* context, int64_t bytes);
/* Allocates a block for a tensor, on the device if there is one. */
mt_block* mt_allocate(minitvm_context* context, int64_t bytes);
mt_block* mt_allocate_on_host(minitvm_context* context, int64_t bytes);
/* Makes a block of the caller's state, so that an update through its one reference is in place. */
mt_block* mt_lend(minitvm_context* context, char* data, int64_t only_appends);
void mt_retain(mt_block* block);
void mt_release(minitvm_context* context, mt_block* block);
mt_block* mt_make_unique(minitvm_context* context, char* data, mt_block* block, int64_t bytes);
void mt_free_blocks(minitvm_context* context, mt_block* list);

/* packs.c */
mt_block* mt_pack(minitvm_context* context, const char* layout, int64_t fields, int64_t words);
void mt_check_pack(minitvm_context* context, const mt_block* pack, const char* source,
                   const char* layout);
mt_block* mt_add_packs(minitvm_context* context, mt_block* a, mt_block* b, const char* source);

/* pool.c */
__attribute__((visibility("default"))) extern const mt_threads minitvm_threads;
void mt_launch(minitvm_context* context, mt_nest nest, const int64_t* arguments, int64_t tasks,
               int64_t work, int64_t scratch_bytes, int64_t site, int64_t calls, int64_t flops);
void mt_stop_pool(mt_pool* pool);
/* A forked child has the pool but not its threads. */
void mt_forget_lost_pool(minitvm_context* context);

/* gpu/device.c. What it calls a char* is an address on the device. */
void mt_device_enter(minitvm_context* context);
/* Waits for the device, and copies the outputs and any state that is not held. */
void mt_device_deliver(minitvm_context* context);
void mt_device_leave(minitvm_context* context);
void mt_device_close(minitvm_context* context);
char* mt_device_input(minitvm_context* context, int64_t index);
char* mt_device_result(minitvm_context* context, int64_t index, const int64_t* shape);
char* mt_device_weights(minitvm_context* context);
/* `words` has the offsets of `count` buffers, which this may change, and then their lengths. */
char* mt_device_workspace(minitvm_context* context, int64_t bytes, int64_t* words, int64_t count);
/* Copies buffers into one, behind a table of their offsets there and of some sizes. `words` has
   their addresses, their lengths and the sizes. The result lasts until the next call. */
char* mt_device_bundle(minitvm_context* context, int64_t* words, int64_t count, int64_t size_count);
int64_t mt_device_largest_allocation(void);
char* mt_device_allocate(minitvm_context* context, int64_t bytes);
/* This does nothing outside a run, since closing the device frees everything. */
void mt_device_free(minitvm_context* context, char* address);
void mt_device_write(minitvm_context* context, char* to, const void* from, int64_t bytes);
void mt_device_read(minitvm_context* context, void* to, const char* from, int64_t bytes);
void mt_device_copy(minitvm_context* context, char* to, const char* from, int64_t bytes);
void mt_device_clear(minitvm_context* context, char* to, int64_t bytes);
void mt_device_launch(minitvm_context* context, int64_t kernel, const int64_t* arguments,
                      int64_t buffer_count, int64_t size_count, int64_t blocks, int64_t threads,
                      int64_t site, int64_t calls, int64_t flops);

/* cpu.c */
const char* mt_missing_feature(const mt_program* program);
