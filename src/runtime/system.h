/* All that the runtime asks of the system that it runs on. The folders linux, windows and wasm each
   define these functions. Nothing here includes a system's own headers, so the runtime is built for
   every system on any machine. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "runtime/cores.h"

/* Constants, so that the code which they rule out is not compiled. */
#if defined(__linux__)
enum { MT_HAS_THREADS = 1, MT_HAS_GPUS = 1 };
#elif defined(_WIN32)
enum { MT_HAS_THREADS = 1, MT_HAS_GPUS = 0 };
#else
enum { MT_HAS_THREADS = 0, MT_HAS_GPUS = 0 };
#endif

/* ---- Standard C */

void free(void* memory);
void* memcpy(void* to, const void* from, size_t bytes);
void* memset(void* to, int byte, size_t bytes);
int memcmp(const void* a, const void* b, size_t bytes);
int snprintf(char* text, size_t room, const char* format, ...);
int vsnprintf(char* text, size_t room, const char* format, va_list arguments);
size_t strlen(const char* text);
int strcmp(const char* a, const char* b);
double strtod(const char* text, char** end);
float expf(float x);

/* ---- Memory. A function that cannot allocate returns null. */

enum { MT_ALIGNMENT = 64 };

/* Allocates memory that is about to be filled, which mt_free takes back. */
void* mt_aligned(int64_t bytes);
/* This is for memory that may stay mostly untouched, and so should not get large pages. */
void* mt_aligned_sparse(int64_t bytes);
void mt_free(void* memory);
/* Allocates memory that the library's caller will give to free. */
void* mt_for_caller(int64_t bytes);

/* ---- Files, whose paths are UTF-8 */

/* Maps a whole file for reading, or returns null. */
const char* mt_map_file(const char* path, int64_t* bytes);
void mt_unmap_file(const char* data, int64_t bytes);
/* Says that these bytes of a mapped file need not stay in the process's memory. */
void mt_evict(const char* data, int64_t bytes);
/* Writes the path of a file in the folder of the library, or program, that holds this code. */
void mt_path_beside_code(const char* name, char* path, size_t room);

/* Writes UTF-8 to standard output now, after anything that the process has buffered for it in C. */
void mt_write_output(const char* text, size_t bytes);

/* ---- Threads and time */

typedef uintptr_t mt_thread;

bool mt_start_thread(mt_thread* thread, void* (*start)(void*), void* data);
void mt_join_thread(mt_thread thread);
mt_thread mt_this_thread(void);
int mt_this_process(void);
void mt_yield(void);
/* Sleeps if the word has this value, until a wake for it or for no reason. */
void mt_wait(_Atomic uint32_t* word, uint32_t value);
void mt_wake_all(_Atomic uint32_t* word);
int64_t mt_nanoseconds(void);
/* Gives the size of this thread's stack and its lowest address, or 0 if they are unknown. */
size_t mt_find_stack(uintptr_t* lowest);

/* ---- Leaving a computation early */

/* This has room for any system's jmp_buf. */
typedef struct {
  _Alignas(16) char bytes[512];
} mt_exit;

/* Calls `body`, and says whether it returned. It may instead end by calling mt_escape. */
bool mt_attempt(mt_exit* exit, void (*body)(void*), void* data);
_Noreturn void mt_escape(mt_exit* exit);

/* The system calls this, which weights.c defines, when it unloads the library. */
void mt_unload(void);
