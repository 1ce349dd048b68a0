/* runtime/system.h on Windows. */

#include "runtime/windows/imports.h"

enum { PATH_ROOM = 4096 };

/* Code that uses floats refers to this, which a program's start-up code would define. */
const int _fltused = 0; /* NOLINT(bugprone-reserved-identifier, readability-identifier-naming) */

/* msvcrt.dll has only this function's forerunner, which leaves a full buffer unterminated. */
int vsnprintf(char* text, size_t room, const char* format, va_list arguments) {
  const int length = _vsnprintf(text, room, format, arguments);
  text[room - 1] = '\0';
  return length < 0 ? (int)room : length;
}

int snprintf(char* text, size_t room, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(text, room, format, arguments);
  va_end(arguments);
  return length;
}

void* mt_aligned(int64_t bytes) {
  return bytes < 0 ? NULL : _aligned_malloc(bytes ? bytes : 1, MT_ALIGNMENT);
}
void* mt_aligned_sparse(int64_t bytes) { return mt_aligned(bytes); }
void mt_free(void* memory) { _aligned_free(memory); }
void* mt_for_caller(int64_t bytes) { return bytes < 0 ? NULL : malloc(bytes ? bytes : 1); }

const char* mt_map_file(const char* path, int64_t* bytes) {
  win_char wide[PATH_ROOM];
  if (!MultiByteToWideChar(WIN_CP_UTF8, 0, path, -1, wide, PATH_ROOM)) return NULL;
  win_handle file = CreateFileW(wide, WIN_FILE_READ_DATA, WIN_FILE_SHARE_READ_AND_DELETE, NULL,
                                WIN_OPEN_EXISTING, 0, NULL);
  if ((intptr_t)file == -1) return NULL;
  win_handle mapping = GetFileSizeEx(file, bytes)
                           ? CreateFileMappingW(file, NULL, WIN_PAGE_READONLY, 0, 0, NULL)
                           : NULL;
  CloseHandle(file);
  if (!mapping) return NULL;
  const char* data = MapViewOfFile(mapping, WIN_FILE_MAP_READ, 0, 0, 0);
  CloseHandle(mapping);
  return data;
}

void mt_unmap_file(const char* data, int64_t bytes) {
  (void)bytes;
  UnmapViewOfFile(data);
}

/* Unlocking pages that are not locked takes them out of the working set. */
void mt_evict(const char* data, int64_t bytes) { VirtualUnlock(data, bytes); }

void mt_path_beside_code(const char* name, char* path, size_t room) {
  win_char wide[PATH_ROOM];
  int length = (int)GetModuleFileNameW(__ImageBase, wide, PATH_ROOM);
  while (length > 0 && wide[length - 1] != '\\') --length;
  length = WideCharToMultiByte(WIN_CP_UTF8, 0, wide, length, path, (int)room - 1, NULL, NULL);
  snprintf(path + length, room - length, "%s", name);
}

int mt_available_cores(const char* root) {
  (void)root;
  uint64_t allowed = 0;
  uint64_t all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return allowed ? __builtin_popcountll(allowed) : 1;
}

/* Only a program that uses msvcrt.dll, as this library does, has its own buffer emptied first. */
void mt_write_output(const char* text, size_t bytes) {
  uint32_t written = 0;
  fflush(NULL);
  WriteFile(GetStdHandle(WIN_STD_OUTPUT_HANDLE), text, (uint32_t)bytes, &written, NULL);
}

bool mt_start_thread(mt_thread* thread, void* (*start)(void*), void* data) {
  *thread = (mt_thread)CreateThread(NULL, 0, start, data, 0, NULL);
  return *thread != 0;
}

void mt_join_thread(mt_thread thread) {
  win_handle handle = (win_handle)thread; /* NOLINT(performance-no-int-to-ptr) */
  WaitForSingleObject(handle, WIN_INFINITE);
  CloseHandle(handle);
}

mt_thread mt_this_thread(void) { return GetCurrentThreadId(); }
int mt_this_process(void) { return (int)GetCurrentProcessId(); }
void mt_yield(void) { SwitchToThread(); }

void mt_wait(_Atomic uint32_t* word, uint32_t value) {
  WaitOnAddress(word, &value, sizeof value, WIN_INFINITE);
}
void mt_wake_all(_Atomic uint32_t* word) { WakeByAddressAll(word); }

int64_t mt_nanoseconds(void) {
  int64_t count = 0;
  int64_t frequency = 1;
  QueryPerformanceCounter(&count);
  QueryPerformanceFrequency(&frequency);
  return (int64_t)((double)count * 1e9 / (double)frequency);
}

size_t mt_find_stack(uintptr_t* lowest) {
  uintptr_t highest = 0;
  GetCurrentThreadStackLimits(lowest, &highest);
  return highest - *lowest;
}

bool mt_attempt(mt_exit* exit, void (*body)(void*), void* data) {
  if (win_setjmp(exit, NULL)) return false;
  body(data);
  return true;
}

void mt_escape(mt_exit* exit) { longjmp(exit, 1); }

/* The DLL's entry point. `is_exiting` is null unless the whole process is ending. */
int mt_dll_main(win_handle module, uint32_t reason, void* is_exiting) {
  (void)module;
  if (reason == WIN_DLL_PROCESS_DETACH && !is_exiting) mt_unload();
  return 1;
}
