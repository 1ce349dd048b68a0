/* Writes a line of text and arrays. An array looks like Python's nested lists of its numbers. */

#include "runtime/routines.h"
#include "runtime/runtime.h"

/* NUMBER_ROOM holds the largest double with 99 decimals. An array of more than MOST_SHOWN elements
   shows only EDGE of them at each end of an axis. */
enum { LINE_ROOM = 4096, NUMBER_ROOM = 448, MOST_SHOWN = 1000, EDGE = 3 };

/* A line that fits here is written at once, so that those of several threads do not mix. */
typedef struct {
  size_t length;
  char text[LINE_ROOM];
} line;

static void put(line* out, const char* text, size_t length) {
  for (size_t i = 0; i < length; ++i) {
    if (out->length == LINE_ROOM) {
      mt_write_output(out->text, out->length);
      out->length = 0;
    }
    out->text[out->length++] = text[i];
  }
}

static void put_text(line* out, const char* text) { put(out, text, strlen(text)); }

static void put_copies(line* out, char letter, int64_t count) {
  for (; count > 0; --count) put(out, &letter, 1);
}

/* ---- Numbers without their signs */

/* C libraries differ in their decimal points, and in the least digits of an exponent. */
static void make_portable(char* text) {
  for (; *text; ++text) {
    if (*text == ',') *text = '.';
    if (*text == 'e' && text[2] == '0' && strlen(text) == 5) {
      for (int i = 2; i < 5; ++i) text[i] = text[i + 1];
    }
  }
}

/* Writes the fewest digits that read back as the same number, laid out as by Python's repr. */
static void spell_shortest(char* text, double x, bool is_double) {
  enum { MOST_DIGITS = 17, LEAST_PLAIN_EXPONENT = -4, MOST_PLAIN_EXPONENT = 15 };
  int count = 0;
  double read_back = 0;
  do {
    snprintf(text, NUMBER_ROOM, "%.*e", count++, x);
    read_back = strtod(text, NULL);
  } while (count < MOST_DIGITS && (is_double ? read_back != x : (float)read_back != (float)x));

  char digits[MOST_DIGITS] = {text[0]};
  memcpy(digits + 1, text + 2, count - 1);
  const int exponent = (int)strtod(text + (count == 1 ? 2 : count + 2), NULL);
  if (exponent < LEAST_PLAIN_EXPONENT || exponent > MOST_PLAIN_EXPONENT) return;
  const int last = exponent - count + 1;
  for (int place = exponent > 0 ? exponent : 0; place >= -1 || place >= last; --place) {
    *text++ = place <= exponent && place >= last ? digits[exponent - place] : '0';
    if (place == 0) *text++ = '.';
  }
  *text = '\0';
}

static void spell_real(char* text, double x, const mt_print_field* field) {
  const int precision = (int)field->precision;
  if (!__builtin_isfinite(x)) {
    memcpy(text, __builtin_isnan(x) ? "nan" : "inf", sizeof "nan");
  } else if (field->conversion == 'e') {
    snprintf(text, NUMBER_ROOM, "%.*e", precision, x);
  } else if (field->conversion == 'f') {
    snprintf(text, NUMBER_ROOM, "%.*f", precision, x);
  } else if (field->conversion == 'g') {
    snprintf(text, NUMBER_ROOM, "%.*g", precision, x);
  } else {
    spell_shortest(text, x, field->type == MINITVM_FLOAT64);
  }
  make_portable(text);
}

/* ---- Elements */

static double real_of(uint64_t bits, int64_t type) {
  if (type == MINITVM_FLOAT64) {
    double wide = 0;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
  }
  uint32_t word = (uint32_t)(type == MINITVM_BFLOAT16 ? bits << 16 : bits);
  const bool is_half = type == MINITVM_FLOAT16;
  if (is_half) {
    /* In a float's places, the bits are those of a number that is 2^112 times too small. */
    const uint32_t not_finite = (word & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    word = ((word & 0x8000) << 16) | ((word & 0x7fff) << 13) | not_finite;
  }
  float narrow = 0;
  memcpy(&narrow, &word, sizeof narrow);
  return is_half ? narrow * 0x1p112 : narrow;
}

/* Writes an element's magnitude, and says whether it is negative. */
static bool spell(char* text, const char* element, const mt_print_field* field) {
  const int64_t type = field->type;
  uint64_t bits = 0;
  memcpy(&bits, element, field->element_bytes);
  const uint64_t sign = (uint64_t)1 << ((8 * field->element_bytes) - 1);
  if (type == MINITVM_FLOAT64 || type == MINITVM_FLOAT32 || type == MINITVM_FLOAT16 ||
      type == MINITVM_BFLOAT16) {
    const double magnitude = real_of(bits & ~sign, type);
    spell_real(text, magnitude, field);
    return (bits & sign) && !__builtin_isnan(magnitude);
  }
  const bool is_negative = (bits & sign) && (type == MINITVM_INT8 || type == MINITVM_INT16 ||
                                             type == MINITVM_INT32 || type == MINITVM_INT64);
  const uint64_t magnitude = is_negative ? (2 * sign) - bits : bits;
  if (field->conversion && field->conversion != 'd') {
    spell_real(text, (double)magnitude, field);
  } else if (type == MINITVM_BOOL && !field->conversion) {
    snprintf(text, NUMBER_ROOM, "%s", bits ? "True" : "False");
  } else {
    snprintf(text, NUMBER_ROOM, "%llu", (unsigned long long)magnitude);
  }
  return is_negative;
}

static void put_element(line* out, const char* element, const mt_print_field* field) {
  char text[NUMBER_ROOM];
  const char* plus = field->shows_plus ? "+" : "";
  const char* sign = spell(text, element, field) ? "-" : plus;
  const int64_t spare = field->width - (int64_t)(strlen(sign) + strlen(text));
  const char filler = field->pads_with_zeros ? '0' : ' ';
  if (!field->is_left_aligned && filler == ' ') put_copies(out, filler, spare);
  put_text(out, sign);
  if (!field->is_left_aligned && filler == '0') put_copies(out, filler, spare);
  put_text(out, text);
  if (field->is_left_aligned) put_copies(out, filler, spare);
}

/* ---- Arrays */

static const int64_t* extents_of(const mt_print_field* field) {
  return (const int64_t*)(field + 1);
}

static int64_t elements_from(const mt_print_field* field, int64_t axis) {
  int64_t count = 1;
  for (; axis < field->rank; ++axis) count *= extents_of(field)[axis];
  return count;
}

static void put_array(line* out, const char* data, const mt_print_field* field, int64_t axis) {
  if (axis == field->rank) {
    put_element(out, data, field);
    return;
  }
  const int64_t extent = extents_of(field)[axis];
  const int64_t stride = elements_from(field, axis + 1) * field->element_bytes;
  const bool is_cut = elements_from(field, 0) > MOST_SHOWN && extent - EDGE > EDGE;
  put_text(out, "[");
  for (int64_t i = 0; i < extent; ++i) {
    if (i > 0) put_text(out, ", ");
    if (is_cut && i == EDGE) {
      put_text(out, "..., ");
      i = extent - EDGE;
    }
    put_array(out, data + (i * stride), field, axis + 1);
  }
  put_text(out, "]");
}

void mt_print(const int64_t* arguments, int64_t first, int64_t last, char* scratch) {
  (void)first, (void)scratch;
  enum { WORD = sizeof(int64_t) };
  const mt_print_array* arrays = (const mt_print_array*)arguments;
  const int64_t count = last - 1;
  const int64_t* next = arguments + count;
  line out;
  out.length = 0;
  for (int64_t i = 0; i <= count; ++i) {
    const int64_t bytes = *next++;
    put(&out, (const char*)next, bytes);
    next += (bytes + WORD - 1) / WORD;
    if (i == count) break;
    const mt_print_field* field = (const mt_print_field*)next;
    put_array(&out, arrays[i].data, field, 0);
    next = extents_of(field) + field->rank;
  }
  put_text(&out, "\n");
  mt_write_output(out.text, out.length);
}
