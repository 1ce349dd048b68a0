/* Ends a run with a message, by jumping back to where the run started. */

#include "runtime/runtime.h"

void mt_fail(minitvm_context* context, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(context->error, MT_ERROR_ROOM, format, arguments);
  va_end(arguments);
  _longjmp(&context->on_failure, 1);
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
  libc_opaque attributes;
  void* lowest = NULL;
  size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &lowest, &bytes);
    pthread_attr_destroy(&attributes);
  }
  /* On a stack that libc does not know, such as a coroutine's, assume little. */
  if (here - (uintptr_t)lowest > bytes) return here - (RESERVE / 8);
  return (uintptr_t)lowest + (bytes / 4 < RESERVE ? bytes / 4 : RESERVE);
}

void mt_check_stack(minitvm_context* context) {
  const uintptr_t here = (uintptr_t)__builtin_frame_address(0);
  if (context->stack_thread != pthread_self()) {
    context->stack_thread = pthread_self();
    context->stack_limit = find_stack_limit(here);
  }
  if (here >= context->stack_limit) return;
  context->stack_thread = 0;
  mt_fail(context, "the recursion is too deep for the stack");
}
