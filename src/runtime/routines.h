/* A routine is an algorithm whose steps depend on its data, so that no loop nest can express it.
   It is launched as a nest is. The structs give the order of its arguments. */
#pragma once

#include <stdint.h>

/* Generated code passes values in words of 64 bits. This gives a pointer a whole word, even on a
   system where it is shorter. */
#define MT_WORD __attribute__((aligned(8)))

typedef enum {
  MT_SORT_FLOAT32,
  MT_SORT_FLOAT64,
  MT_SORT_INT32,
  MT_SORT_INT64,
  MT_SORT_UINT64
} mt_sort_type;

/* mt_sort finds the positions of the first `count` elements of each row, once that is sorted. A
   task is a row. It needs scratch for twice min(length, 2 * count) items. */
typedef struct mt_sort_arguments {
  MT_WORD const void* rows;
  MT_WORD int64_t* positions;
  int64_t length;
  int64_t count;
  int64_t type;
  int64_t is_descending;
} mt_sort_arguments;
enum { MT_SORT_ITEM_BYTES = 16 };

/* mt_true_positions lists the places of a mask's `count` true elements, in one task. */
typedef struct mt_true_positions_arguments {
  MT_WORD const uint8_t* mask;
  MT_WORD int64_t* positions;
  int64_t length;
  int64_t count;
} mt_true_positions_arguments;

/* mt_suppress is non-maximum suppression, as graph/nn/ordering.h defines it. A task is one class of
   one sample. It needs scratch for two items a box, and five floats for each that may be kept. */
typedef struct mt_suppress_arguments {
  MT_WORD const float* corners;
  MT_WORD const float* scores;
  MT_WORD const float* most_overlap;
  MT_WORD const float* least_score;
  MT_WORD int64_t* kept;
  int64_t classes;
  int64_t boxes;
  int64_t most;
} mt_suppress_arguments;

/* mt_print writes a line in which texts and arrays take turns. A task is a text, and the launch
   declares no work, so it is never divided. The arguments start with the arrays' addresses. Then
   each text is its length and its bytes in whole words, and each array is a field and its extents.
 */
typedef struct mt_print_array {
  MT_WORD const char* data;
} mt_print_array;
typedef struct mt_print_field {
  int64_t type;
  int64_t element_bytes;
  int64_t is_left_aligned;
  int64_t shows_plus;
  int64_t pads_with_zeros;
  int64_t width;
  int64_t precision;
  int64_t conversion;
  int64_t rank;
} mt_print_field;
