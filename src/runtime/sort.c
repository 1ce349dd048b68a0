/* Sorting, and selecting the first few of an order. Both take linear time. */
#include "runtime/sort.h"

#include "runtime/routines.h"
#include "runtime/runtime.h"

_Static_assert(sizeof(mt_ranked) == MT_SORT_ITEM_BYTES, "the compiler sizes the scratch by this");

enum { DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS, MOST_INSERTED = 32 };

/* Puts an item among the first `place` sorted ones, and overwrites the one after them. */
static inline void insert(mt_ranked* items, int64_t place, mt_ranked item) {
  for (; place > 0 && items[place - 1].key > item.key; --place) items[place] = items[place - 1];
  items[place] = item;
}

/* This is a radix sort. It takes the highest bits in which the keys differ first, so that it soon
   works within the cache, and need not look at the lowest bits at all. */
void mt_sort_ranked(mt_ranked* items, mt_ranked* spare, int64_t count) {
  if (count <= MOST_INSERTED) {
    for (int64_t i = 1; i < count; ++i) insert(items, i, items[i]);
    return;
  }
  uint64_t least = UINT64_MAX;
  uint64_t greatest = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = items[i].key < least ? items[i].key : least;
    greatest = items[i].key > greatest ? items[i].key : greatest;
  }
  if (least == greatest) return;
  const int bits = 64 - __builtin_clzll(greatest - least);
  const int shift = bits > DIGIT_BITS ? bits - DIGIT_BITS : 0;

  int64_t starts[DIGITS + 1] = {0};
  for (int64_t i = 0; i < count; ++i) ++starts[((items[i].key - least) >> shift) + 1];
  for (int digit = 0; digit < DIGITS; ++digit) starts[digit + 1] += starts[digit];
  for (int64_t i = 0; i < count; ++i) spare[starts[(items[i].key - least) >> shift]++] = items[i];
  memcpy(items, spare, (size_t)count * sizeof *items);
  /* Each start has by now moved to the end of its digit's items. */
  for (int64_t digit = 0, first = 0; shift > 0 && first < count; first = starts[digit++]) {
    if (starts[digit] - first > 1) mt_sort_ranked(items + first, spare, starts[digit] - first);
  }
}

static inline uint64_t key_at(const void* elements, int64_t i, mt_sort_type type) {
  const uint64_t sign = UINT64_C(1) << 63;
  if (type == MT_SORT_FLOAT32) return mt_key_of_float32(((const float*)elements)[i]);
  if (type == MT_SORT_INT32) return (uint64_t)((const int32_t*)elements)[i] ^ sign;
  const uint64_t bits = ((const uint64_t*)elements)[i];
  if (type == MT_SORT_FLOAT64) return mt_key_of_float(bits, sign, UINT64_C(0x7ff) << 52);
  return type == MT_SORT_INT64 ? bits ^ sign : bits;
}

/* Gathers the elements that beat the worst one kept so far. If few are wanted, each is inserted at
   once. Otherwise they are sorted and cut back to `count` whenever they fill their room. */
static inline __attribute__((always_inline)) void sort_row(const mt_sort_arguments* a, int64_t row,
                                                           mt_ranked* items, mt_sort_type type) {
  const int64_t count = a->count;
  const int64_t length = a->length;
  const int64_t first = row * length;
  const bool is_few = count <= MOST_INSERTED;
  const int64_t wanted_room = is_few ? count : 2 * count;
  const int64_t room = wanted_room < length ? wanted_room : length;
  const uint64_t flip = a->is_descending ? UINT64_MAX : 0;
  const float* floats = (const float*)a->rows + first;
  const float sign = a->is_descending ? 1 : -1;

  for (int64_t i = 0; i < room; ++i)
    items[i] = (mt_ranked){key_at(a->rows, first + i, type) ^ flip, i};
  mt_sort_ranked(items, items + room, room);
  int64_t size = count;
  for (int64_t start = room; start < length; start += MT_SKIPPED_AT_ONCE) {
    const int64_t end = length - start < MT_SKIPPED_AT_ONCE ? length : start + MT_SKIPPED_AT_ONCE;
    if (type == MT_SORT_FLOAT32 && end - start == MT_SKIPPED_AT_ONCE &&
        mt_are_all_at_most(floats + start, sign, sign * floats[items[count - 1].position])) {
      continue;
    }
    for (int64_t i = start; i < end; ++i) {
      const uint64_t key = key_at(a->rows, first + i, type) ^ flip;
      if (key >= items[count - 1].key) continue;
      if (is_few) {
        insert(items, count - 1, (mt_ranked){key, i});
        continue;
      }
      items[size++] = (mt_ranked){key, i};
      if (size < room) continue;
      mt_sort_ranked(items, items + room, size);
      size = count;
    }
  }
  if (size > count) mt_sort_ranked(items, items + room, size);
  for (int64_t i = 0; i < count; ++i) a->positions[(row * count) + i] = items[i].position;
}

void mt_sort(const int64_t* arguments, int64_t first, int64_t last, char* scratch) {
  const mt_sort_arguments* a = (const mt_sort_arguments*)arguments;
  for (int64_t row = first; a->count > 0 && row < last; ++row) {
    /* The commonest type gets a copy of the code to itself. */
    if (a->type == MT_SORT_FLOAT32) {
      sort_row(a, row, (mt_ranked*)scratch, MT_SORT_FLOAT32);
    } else {
      sort_row(a, row, (mt_ranked*)scratch, (mt_sort_type)a->type);
    }
  }
}
