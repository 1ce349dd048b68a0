/* What the runtime's files share, and what generated code calls. A function that fails jumps
   straight back to the start of the run, which frees what the run holds; so generated code tests
   no results. */
#pragma once

#include <stdbool.h>

#include "runtime/libc.h"
#include "runtime/library.h"

enum { MT_ALIGNMENT = 64, MT_SIZE_CLASSES = 24, MT_ERROR_ROOM = 1024 };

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
  /* These two describe a pack. Its words are a pointer and a block for each field, and then the
     fields' extents. */
  int64_t fields;
  const char* layout;
  /* Links the sums of packs that are not finished. */
  struct mt_block* unfinished;
} mt_block;

typedef struct mt_pool mt_pool;
typedef struct mt_device mt_device;
typedef struct mt_sequence mt_sequence;

struct minitvm_context {
  const mt_program* program;
  int threads;
  bool owns_workspace;
  const char* missing_feature;
  mt_buffer workspace;
  mt_buffer scratch;
  mt_pool* pool;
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

  libc_thread stack_thread;
  uintptr_t stack_limit;

  const minitvm_tensor* inputs;
  minitvm_tensor* outputs;
  mt_buffer* offered;
  bool* output_is_ours;
  bool has_changed_state;
  libc_opaque on_failure;
  char error[MT_ERROR_ROOM];
};

/* What the code generator defines. */
extern const mt_program mt_the_program;
extern const mt_device_code mt_the_device_code;
__attribute__((visibility("default"))) extern const mt_state minitvm_state;
__attribute__((visibility("hidden"))) extern const char mt_weights[];

/* context.c */
__attribute__((visibility("default"))) extern const mt_memory minitvm_memory;
__attribute__((visibility("default"))) extern const mt_library minitvm_library;

/* Exports a function under a name that saving the library gives its own prefix. */
#define MT_PREFIX "minitvm_unnamed_model___________________________________________"
_Static_assert(sizeof(MT_PREFIX) == MT_PREFIX_ROOM + 1, "the prefix fills its room");
#define MT_EXPORT(name, function)                                          \
  extern __typeof__(function) exported_##name __asm__(MT_PREFIX "_" #name) \
      __attribute__((visibility("default"), alias(#function)))

/* Runs tasks first to last - 1 of a loop nest. */
typedef void (*mt_nest)(const int64_t* arguments, int64_t first, int64_t last, char* scratch);

/* errors.c */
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

/* memory.c */
void* mt_aligned(int64_t bytes);
void* mt_aligned_or_fail(minitvm_context* context, int64_t bytes);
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
void mt_launch(minitvm_context* context, mt_nest nest, const int64_t* arguments, int64_t tasks,
               int64_t work, int64_t scratch_bytes, int64_t site, int64_t calls, int64_t flops);
void mt_stop_pool(mt_pool* pool);
/* A forked child has the pool but not its threads. */
void mt_forget_lost_pool(minitvm_context* context);

/* device.c. What it calls a char* is an address on the device. */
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
