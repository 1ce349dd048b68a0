/* The little of Windows that the runtime uses. The .def files beside this one list the same
   functions by their DLLs, all of which come with Windows 8 and later. */
#pragma once

#include "runtime/system.h"

/* NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming) */

typedef void* win_handle;
typedef uint16_t win_char;

enum {
  WIN_CP_UTF8 = 65001,
  WIN_DLL_PROCESS_DETACH = 0,
  WIN_FILE_MAP_READ = 4,
  WIN_FILE_READ_DATA = 1,
  WIN_FILE_SHARE_READ_AND_DELETE = 5,
  WIN_OPEN_EXISTING = 3,
  WIN_PAGE_READONLY = 2,
  WIN_STD_OUTPUT_HANDLE = -11
};
#define WIN_INFINITE UINT32_MAX

/* The linker defines this at the start of the DLL, which is also its handle. */
extern char __ImageBase[];

void* malloc(size_t bytes);
void* _aligned_malloc(size_t bytes, size_t alignment);
void _aligned_free(void* memory);
int _vsnprintf(char* text, size_t room, const char* format, va_list arguments);
int fflush(void* file);
/* Given no frame, the jump back does not unwind, which generated code has no tables for. */
__attribute__((returns_twice)) int win_setjmp(mt_exit* place, void* frame) __asm__("_setjmp");
_Noreturn void longjmp(mt_exit* place, int value);

int MultiByteToWideChar(uint32_t page, uint32_t flags, const char* text, int length, win_char* wide,
                        int room);
int WideCharToMultiByte(uint32_t page, uint32_t flags, const win_char* wide, int length, char* text,
                        int room, const char* substitute, int* has_substituted);
uint32_t GetModuleFileNameW(win_handle module, win_char* path, uint32_t room);
win_handle CreateFileW(const win_char* path, uint32_t access, uint32_t sharing, void* security,
                       uint32_t creation, uint32_t flags, win_handle model);
int GetFileSizeEx(win_handle file, int64_t* bytes);
win_handle CreateFileMappingW(win_handle file, void* security, uint32_t protection,
                              uint32_t bytes_high, uint32_t bytes_low, const win_char* name);
void* MapViewOfFile(win_handle mapping, uint32_t access, uint32_t offset_high, uint32_t offset_low,
                    size_t bytes);
int UnmapViewOfFile(const void* data);
int VirtualUnlock(const void* data, size_t bytes);
int CloseHandle(win_handle handle);
win_handle GetStdHandle(int which);
int WriteFile(win_handle file, const void* data, uint32_t bytes, uint32_t* written,
              void* overlapped);
win_handle CreateThread(void* security, size_t stack_bytes, void* (*start)(void*), void* data,
                        uint32_t flags, uint32_t* id);
uint32_t WaitForSingleObject(win_handle handle, uint32_t milliseconds);
uint32_t GetCurrentThreadId(void);
uint32_t GetCurrentProcessId(void);
win_handle GetCurrentProcess(void);
int GetProcessAffinityMask(win_handle process, uint64_t* of_process, uint64_t* of_system);
int SwitchToThread(void);
int WaitOnAddress(volatile void* address, void* unwanted, size_t bytes, uint32_t milliseconds);
void WakeByAddressAll(void* address);
int QueryPerformanceCounter(int64_t* count);
int QueryPerformanceFrequency(int64_t* counts_a_second);
void GetCurrentThreadStackLimits(uintptr_t* low, uintptr_t* high);

/* NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming) */
