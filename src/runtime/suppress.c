/* Non-maximum suppression. Only the boxes that score well enough are sorted, and each is compared
   only with those that have been kept. */
#include "runtime/routines.h"
#include "runtime/runtime.h"
#include "runtime/sort.h"

/* The kept boxes lie in columns, so that a candidate is compared with a vector of them at once. */
typedef struct {
  float* corners[4];
  float* areas;
  int64_t count;
} kept_boxes;

static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }
static inline float area_of(const float* box) { return (box[2] - box[0]) * (box[3] - box[1]); }

static bool is_covered(const float* box, const kept_boxes* kept, float most_overlap) {
  enum { AT_ONCE = 32 };
  const float area = area_of(box);
  int covers = 0;
  for (int64_t start = 0; start < kept->count && !covers; start += AT_ONCE) {
    const int64_t end = kept->count - start < AT_ONCE ? kept->count : start + AT_ONCE;
    for (int64_t i = start; i < end; ++i) {
      const float height =
          lesser(box[2], kept->corners[2][i]) - greater(box[0], kept->corners[0][i]);
      const float width =
          lesser(box[3], kept->corners[3][i]) - greater(box[1], kept->corners[1][i]);
      const float shared = greater(height, 0) * greater(width, 0);
      covers |= (shared > 0) & (shared / (area + kept->areas[i] - shared) > most_overlap);
    }
  }
  return covers;
}

static int64_t find_candidates(const float* scores, int64_t count, float least, mt_ranked* found) {
  const bool takes_all = __builtin_isnan(least);
  int64_t size = 0;
  for (int64_t start = 0; start < count; start += MT_SKIPPED_AT_ONCE) {
    const int64_t end = count - start < MT_SKIPPED_AT_ONCE ? count : start + MT_SKIPPED_AT_ONCE;
    if (end - start == MT_SKIPPED_AT_ONCE && mt_are_all_at_most(scores + start, 1, least)) continue;
    for (int64_t i = start; i < end; ++i) {
      if (takes_all || scores[i] > least)
        found[size++] = (mt_ranked){~mt_key_of_float32(scores[i]), i};
    }
  }
  return size;
}

void mt_suppress(const int64_t* arguments, int64_t first, int64_t last, char* scratch) {
  const mt_suppress_arguments* a = (const mt_suppress_arguments*)arguments;
  mt_ranked* items = (mt_ranked*)scratch;
  float* columns = (float*)(items + (2 * a->boxes));
  for (int64_t task = first; task < last; ++task) {
    const float* corners = a->corners + (task / a->classes * a->boxes * 4);
    int64_t* positions = a->kept + (task * a->most);
    const int64_t candidates =
        find_candidates(a->scores + (task * a->boxes), a->boxes, *a->least_score, items);
    mt_sort_ranked(items, items + a->boxes, candidates);

    kept_boxes kept = {.areas = columns + (4 * a->most)};
    for (int k = 0; k < 4; ++k) kept.corners[k] = columns + (k * a->most);
    for (int64_t i = 0; i < candidates && kept.count < a->most; ++i) {
      const float* box = corners + (4 * items[i].position);
      if (is_covered(box, &kept, *a->most_overlap)) continue;
      for (int k = 0; k < 4; ++k) kept.corners[k][kept.count] = box[k];
      kept.areas[kept.count] = area_of(box);
      positions[kept.count++] = items[i].position;
    }
    for (int64_t i = kept.count; i < a->most; ++i) positions[i] = -1;
  }
}
