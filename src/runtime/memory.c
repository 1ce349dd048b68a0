/* Allocates the workspace, and the reference-counted blocks for values that cannot be planned into
   it. A context lists its live blocks, so that a failed run can free them all. */

#include "runtime/runtime.h"

static _Noreturn void out_of_memory(minitvm_context* context, int64_t bytes) {
  mt_fail(context, "out of memory: cannot allocate %lld bytes", (long long)bytes);
}

void* mt_aligned_or_fail(minitvm_context* context, int64_t bytes) {
  void* memory = mt_aligned(bytes);
  if (!memory) out_of_memory(context, bytes);
  return memory;
}

void* mt_for_caller_or_fail(minitvm_context* context, int64_t bytes) {
  void* memory = mt_for_caller(bytes);
  if (!memory) out_of_memory(context, bytes);
  return memory;
}

char* mt_grow(minitvm_context* context, mt_buffer* buffer, int64_t bytes) {
  if (bytes <= buffer->bytes) return buffer->data;
  mt_free(buffer->data);
  *buffer = (mt_buffer){NULL, 0};
  *buffer = (mt_buffer){mt_aligned_or_fail(context, bytes), bytes};
  return buffer->data;
}

char* mt_workspace(minitvm_context* context, int64_t bytes) {
  if (context->owns_workspace) return mt_grow(context, &context->workspace, bytes);
  if ((uintptr_t)context->workspace.data % MT_ALIGNMENT != 0) {
    mt_fail(context, "the workspace is not aligned to %d bytes", MT_ALIGNMENT);
  }
  if (bytes > context->workspace.bytes) {
    mt_fail(context, "the workspace has %lld bytes, and this run needs %lld",
            (long long)context->workspace.bytes, (long long)bytes);
  }
  return context->workspace.data;
}

static mt_block* new_block(minitvm_context* context, int64_t bytes, bool on_device) {
  char* address = MT_HAS_GPUS && on_device ? mt_device_allocate(context, bytes) : NULL;
  mt_block* block = mt_aligned_or_fail(context, (int64_t)sizeof *block + (address ? 0 : bytes));
  context->block_bytes += bytes;
  block->data = address ? address : (char*)(block + 1);
  return block;
}

static bool is_on_device(const mt_block* block) {
  return MT_HAS_GPUS && block->size_class >= 0 && block->data != (char*)(block + 1);
}

static void free_block(minitvm_context* context, mt_block* block) {
  if (is_on_device(block)) mt_device_free(context, block->data);
  mt_free(block);
}

static mt_block* make_live(minitvm_context* context, mt_block* block, int size_class) {
  *block = (mt_block){
      .data = block->data, .next = context->live, .references = 1, .size_class = size_class};
  if (context->live) context->live->previous = block;
  return context->live = block;
}

/* All but the largest blocks come in powers of two and are kept for reuse: loops make one at every
   step, and fresh pages are slow to touch. */
static mt_block* take_block(minitvm_context* context, int64_t bytes, bool on_device) {
  if (bytes < 0 || bytes > INT64_MAX - MT_ALIGNMENT) out_of_memory(context, bytes);
  int size_class = bytes <= MT_ALIGNMENT ? 0 : 64 - __builtin_clzll((bytes - 1) / MT_ALIGNMENT);
  /* Rounding up must not take a block over a device's limit. */
  if (MT_HAS_GPUS && on_device && size_class < MT_SIZE_CLASSES &&
      (int64_t)MT_ALIGNMENT << size_class > mt_device_largest_allocation()) {
    size_class = MT_SIZE_CLASSES;
  }
  const bool is_small = size_class < MT_SIZE_CLASSES;
  mt_block* block = is_small ? context->spare[on_device][size_class] : NULL;
  if (block) {
    context->spare[on_device][size_class] = block->next;
  } else {
    block = new_block(context, is_small ? (int64_t)MT_ALIGNMENT << size_class : bytes, on_device);
  }
  return make_live(context, block, size_class);
}

mt_block* mt_allocate(minitvm_context* context, int64_t bytes) {
  return take_block(context, bytes, mt_has_device(context));
}

mt_block* mt_allocate_on_host(minitvm_context* context, int64_t bytes) {
  return take_block(context, bytes, false);
}

mt_block* mt_lend(minitvm_context* context, char* data, int64_t only_appends) {
  mt_block* block = new_block(context, 0, false);
  block->data = data;
  return make_live(context, block, only_appends ? MT_LENT_FOR_APPENDING : MT_LENT);
}

void mt_retain(mt_block* block) {
  if (block) ++block->references;
}

/* Moves a block that loses its last reference from the live list to `dead`. */
static void unreference(minitvm_context* context, mt_block* block, mt_block** dead) {
  if (!block || --block->references > 0) return;
  *(block->previous ? &block->previous->next : &context->live) = block->next;
  if (block->next) block->next->previous = block->previous;
  block->next = *dead;
  *dead = block;
}

/* This loops instead of recursing, since a pack may head a list of millions. */
void mt_release(minitvm_context* context, mt_block* block) {
  mt_block* dead = NULL;
  unreference(context, block, &dead);
  while (dead) {
    mt_block* done = dead;
    dead = done->next;
    const mt_field* fields = (mt_field*)(done + 1);
    for (int64_t i = 0; i < done->fields; ++i) unreference(context, fields[i].block, &dead);
    if (done->size_class >= 0 && done->size_class < MT_SIZE_CLASSES) {
      mt_block** spare = &context->spare[is_on_device(done)][done->size_class];
      done->next = *spare;
      *spare = done;
    } else {
      free_block(context, done);
    }
  }
}

mt_block* mt_make_unique(minitvm_context* context, char* data, mt_block* block, int64_t bytes) {
  if (block && block->references == 1 && data == block->data) {
    if (block->size_class == MT_LENT) mt_change_state(context);
    return block;
  }
  mt_block* copy = mt_allocate(context, bytes);
  if (mt_has_device(context)) {
    mt_device_copy(context, copy->data, data, bytes);
  } else if (bytes > 0) {
    memcpy(copy->data, data, bytes);
  }
  mt_release(context, block);
  return copy;
}

void mt_free_blocks(minitvm_context* context, mt_block* list) {
  while (list) {
    mt_block* next = list->next;
    free_block(context, list);
    list = next;
  }
}
