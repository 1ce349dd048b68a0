/* Finds the stored weights, which are in the library, in a file or in the caller's memory. A
   portable library stores them in no variant's layout, so its first run also packs them. */

#include <stdatomic.h>

#include "runtime/runtime.h"
#include "runtime/weights_file.h"

enum { PATH_ROOM = 4096 };

/* All contexts share each variant's packed weights, which last until the library is unloaded. */
static _Atomic(char*) packed_by_variant[MT_MOST_VARIANTS];
static _Atomic int users;

void mt_unload(void) {
  /* A process may exit while other threads are still running the model. */
  if (atomic_load(&users) > 0) return;
  for (int i = 0; i < MT_MOST_VARIANTS; ++i) mt_free(atomic_exchange(&packed_by_variant[i], NULL));
}

void mt_open_weights(minitvm_context* context) {
  atomic_fetch_add(&users, 1);
  context->weights = mt_the_weights.data;
}

static void unmap(mt_buffer* file) {
  if (file->data) mt_unmap_file(file->data, file->bytes);
  *file = (mt_buffer){NULL, 0};
}

void mt_close_weights(minitvm_context* context) {
  unmap(&context->weights_file);
  mt_free(context->being_packed.data);
  atomic_fetch_sub(&users, 1);
}

/* Gives the reason why these bytes are not this library's file of weights, or null. */
static const char* objection_to(const char* file, int64_t bytes) {
  if (!file || bytes < MT_WEIGHTS_HEAD_BYTES ||
      memcmp(file, MT_WEIGHTS_MARK, sizeof MT_WEIGHTS_MARK) != 0) {
    return "MiniTVM did not write them";
  }
  if (bytes - MT_WEIGHTS_HEAD_BYTES != mt_the_weights.bytes) {
    return "they are cut off, or were not saved with this code";
  }
  if (mt_checksum(file + MT_WEIGHTS_HEAD_BYTES, mt_the_weights.bytes) != mt_the_weights.checksum) {
    return "they are damaged, or were not saved with this code";
  }
  return (uintptr_t)file % sizeof(int64_t) ? "they are not aligned to 8 bytes" : NULL;
}

void mt_use_weights(minitvm_context* context, const char* file, int64_t bytes) {
  const char* objection = objection_to(file, bytes);
  if (objection) mt_fail(context, "cannot use the weights: %s", objection);
  unmap(&context->weights_file);
  context->weights = file + MT_WEIGHTS_HEAD_BYTES;
}

void mt_load_weights(minitvm_context* context, const char* path) {
  mt_buffer file = {NULL, 0};
  file.data = path ? (char*)mt_map_file(path, &file.bytes) : NULL;
  const char* objection =
      file.data ? objection_to(file.data, file.bytes) : "it is missing, empty or cannot be read";
  if (objection) {
    unmap(&file);
    mt_fail(context, "cannot use the weights in '%s': %s", path ? path : "", objection);
  }
  unmap(&context->weights_file);
  context->weights_file = file;
  context->weights = file.data + MT_WEIGHTS_HEAD_BYTES;
}

void mt_find_weights(minitvm_context* context) {
  if (context->weights || !mt_the_weights.file) return;
  char path[PATH_ROOM];
  mt_path_beside_code(mt_the_weights.file, path, sizeof path);
  mt_load_weights(context, path);
}

/* Contexts that start together each pack a copy, and all but one are freed. A lock would spare
   that, but a fork could leave it held for ever. */
static void pack(minitvm_context* context, _Atomic(char*)* shared) {
  const int64_t bytes = context->program->packed_bytes;
  char* own = memset(mt_grow(context, &context->being_packed, bytes), 0, bytes);
  mt_site_profile* profile = context->profile;
  context->profile = NULL;
  context->packed = own;
  context->program->pack(context, NULL);
  context->profile = profile;
  context->being_packed = (mt_buffer){NULL, 0};
  char* none = NULL;
  if (!atomic_compare_exchange_strong(shared, &none, own)) mt_free(own);
  if (context->weights_file.data || mt_the_weights.is_mapped) {
    mt_evict(context->weights, mt_the_weights.bytes);
  }
}

void mt_prepare_weights(minitvm_context* context) {
  mt_find_weights(context);
  if (!context->program->pack) return;
  _Atomic(char*)* shared = &packed_by_variant[context->program - mt_the_variants];
  if (!atomic_load(shared)) pack(context, shared);
  context->packed = atomic_load(shared);
}

const char* mt_stored_weights(const minitvm_context* context) { return context->weights; }
char* mt_packed_weights(const minitvm_context* context) { return context->packed; }
