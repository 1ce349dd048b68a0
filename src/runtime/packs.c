/* A pack is an immutable, reference-counted record of tensors and other packs, whose type is known
   only at run time. Differentiation needs to add two of them, field by field. */

#include "runtime/runtime.h"

mt_block* mt_pack(minitvm_context* context, const char* layout, int64_t fields, int64_t words) {
  mt_block* pack = mt_allocate_on_host(context, words * (int64_t)sizeof(int64_t));
  pack->fields = fields;
  pack->layout = layout;
  return pack;
}

/* A library holds each layout's text once, so addresses tell layouts apart. */
void mt_check_pack(minitvm_context* context, const mt_block* pack, const char* source,
                   const char* layout) {
  if (pack->layout == layout) return;
  mt_fail(context, "%s%sthe pack holds %s, not %s", source, *source ? ": " : "", pack->layout,
          layout);
}

typedef struct adder {
  minitvm_context* context;
  const char* source;
  mt_block* unfinished;
} adder;

/* One entry of a layout such as "(float32[_, _], pack)". */
typedef struct field_type {
  bool is_pack;
  int float_bytes; /* 0 for any other tensor */
  int rank;
} field_type;

static bool starts_with(const char* text, const char* start) {
  while (*start && *text == *start) ++text, ++start;
  return !*start;
}

static field_type next_type(const char** layout) {
  const char* at = *layout;
  while (*at < 'a') ++at;
  field_type type = {.is_pack = starts_with(at, "pack")};
  if (starts_with(at, "float32")) type.float_bytes = 4;
  if (starts_with(at, "float64")) type.float_bytes = 8;
  for (; *at != (type.is_pack ? 'k' : ']'); ++at) type.rank += *at == '_';
  *layout = at + 1;
  return type;
}

static void add_elements(field_type type, int64_t count, void* sum, const void* a, const void* b) {
  for (int64_t i = 0; i < count; ++i) {
    if (type.float_bytes == 4) {
      ((float*)sum)[i] = ((const float*)a)[i] + ((const float*)b)[i];
    } else {
      ((double*)sum)[i] = ((const double*)a)[i] + ((const double*)b)[i];
    }
  }
}

/* The types are known only at run time, so there is no compiled kernel for this sum. */
static mt_field add_tensors(adder* self, field_type type, int64_t count, mt_field a, mt_field b) {
  minitvm_context* context = self->context;
  const int64_t bytes = count * type.float_bytes;
  mt_block* sum = mt_allocate(context, bytes);
  if (mt_has_device(context)) {
    mt_block* terms = mt_allocate_on_host(context, 2 * bytes);
    mt_device_read(context, terms->data, a.data, bytes);
    mt_device_read(context, terms->data + bytes, b.data, bytes);
    add_elements(type, count, terms->data, terms->data, terms->data + bytes);
    mt_device_write(context, sum->data, terms->data, bytes);
    mt_release(context, terms);
  } else {
    add_elements(type, count, sum->data, a.data, b.data);
  }
  return (mt_field){sum->data, sum};
}

static _Noreturn void cannot_add(const adder* self) {
  mt_fail(self->context,
          "%s%sthe packs cannot be added: their fields differ, or are not wide floats",
          self->source, *self->source ? ": " : "");
}

/* Adds the tensors. A field that is a pack is left holding its two terms, one in each word. */
static mt_block* begin_sum(adder* self, mt_block* a, mt_block* b) {
  if (!a || !b) {
    mt_retain(a ? a : b);
    return a ? a : b;
  }
  if (a->layout != b->layout) cannot_add(self);
  int64_t words = 2 * a->fields;
  for (const char* at = a->layout; *at; ++at) words += *at == '_';
  mt_block* sum = mt_pack(self->context, a->layout, a->fields, words);
  mt_field* fields = memcpy(sum + 1, a + 1, words * sizeof(int64_t));
  const mt_field* others = (mt_field*)(b + 1);
  const int64_t* extent = (int64_t*)(fields + a->fields);
  const int64_t* other_extent = (const int64_t*)(others + a->fields);
  const char* layout = a->layout;
  for (int64_t i = 0; i < a->fields; ++i) {
    const field_type type = next_type(&layout);
    if (type.is_pack) {
      fields[i].data = others[i].block;
      continue;
    }
    int64_t count = 1;
    for (int axis = 0; axis < type.rank; ++axis) {
      if (*extent != *other_extent++) cannot_add(self);
      count *= *extent++;
    }
    if (!type.float_bytes) cannot_add(self);
    fields[i] = add_tensors(self, type, count, fields[i], others[i]);
  }
  sum->unfinished = self->unfinished;
  self->unfinished = sum;
  return sum;
}

mt_block* mt_add_packs(minitvm_context* context, mt_block* a, mt_block* b, const char* source) {
  adder self = {context, source, NULL};
  mt_block* total = begin_sum(&self, a, b);
  while (self.unfinished) {
    mt_block* sum = self.unfinished;
    self.unfinished = sum->unfinished;
    mt_field* fields = (mt_field*)(sum + 1);
    const char* layout = sum->layout;
    for (int64_t i = 0; i < sum->fields; ++i) {
      if (!next_type(&layout).is_pack) continue;
      mt_block* inner = begin_sum(&self, fields[i].block, fields[i].data);
      fields[i] = (mt_field){inner ? inner + 1 : NULL, inner};
    }
  }
  return total;
}
