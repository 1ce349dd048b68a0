/* Ends a run with a message, by jumping back to where the run started. */

#include "runtime/runtime.h"

int mt_begin_call(minitvm_context* context) {
  if (!context) return 1;
  context->error[0] = '\0';
  return context->library == &minitvm_library
             ? 0
             : mt_refuse(context, "the context is another library's");
}

int mt_refuse(minitvm_context* context, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->error, MT_ERROR_ROOM, format, arguments);
  va_end(arguments);
  return 1;
}

void mt_fail(minitvm_context* context, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->error, MT_ERROR_ROOM, format, arguments);
  va_end(arguments);
  mt_escape(&context->on_failure);
}

void mt_fail_check(minitvm_context* context, const char* source, const char* message,
                   const int64_t* shown, int64_t count) {
  enum { NUMBER_ROOM = 21 };
  char text[MT_ERROR_ROOM];
  int length = 0;
  for (; *message && length < MT_ERROR_ROOM - NUMBER_ROOM; ++message) {
    if (message[0] == '{' && message[1] == '}' && count-- > 0) {
      length += snprintf(text + length, NUMBER_ROOM, "%lld", (long long)*shown++);
      ++message;
    } else {
      text[length++] = *message;
    }
  }
  mt_fail(context, "%s%s%.*s", source, *source ? ": " : "", length, text);
}

void mt_fail_overflow(minitvm_context* context) { mt_fail(context, "a size overflows 64 bits"); }

/* The lowest address that calls may reach on this thread, leaving room for kernels and libc. */
static uintptr_t find_stack_limit(uintptr_t here) {
  enum { RESERVE = 256 << 10 };
  uintptr_t lowest = 0;
  const size_t bytes = mt_find_stack(&lowest);
  /* On a stack that the system does not know, such as a coroutine's, assume little. */
  if (here - lowest > bytes) return here - (RESERVE / 8);
  return lowest + (bytes / 4 < RESERVE ? bytes / 4 : RESERVE);
}

void mt_check_stack(minitvm_context* context) {
  const uintptr_t here = (uintptr_t)__builtin_frame_address(0);
  if (context->stack_thread != mt_this_thread()) {
    context->stack_thread = mt_this_thread();
    context->stack_limit = find_stack_limit(here);
  }
  if (here >= context->stack_limit) return;
  context->stack_thread = 0;
  mt_fail(context, MT_TOO_DEEP);
}
