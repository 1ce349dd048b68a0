/* What device.c needs of OpenCL or CUDA. A function that returns an int gives the driver's own
   status, which is 0 for success. */
#pragma once

#include "runtime/linux/libc.h"
#include "runtime/runtime.h"

typedef struct mt_place {
  uint64_t memory;
  int64_t offset;
} mt_place;

typedef struct mt_grid {
  int64_t kernel;
  int64_t blocks;
  int64_t threads;
  int64_t buffer_count;
  const mt_place* buffers;
  int64_t size_count;
  const int64_t* sizes;
} mt_grid;

/* Commands run in order, and each context has a queue of its own. */
typedef struct mt_queue mt_queue;

struct mt_driver {
  /* Finds a device and loads the code on it, or else says why not. `close` follows either way. */
  bool (*open)(const mt_device_code* code, char* error);
  void (*close)(void);
  /* A thread makes the calls below only between its `enter` and `leave`. */
  int (*enter)(void);
  void (*leave)(void);

  int (*make_queue)(mt_queue** queue);
  void (*free_queue)(mt_queue* queue);
  int64_t (*largest_allocation)(void);
  int (*allocate)(int64_t bytes, uint64_t* memory);
  void (*release)(uint64_t memory);

  /* These two are done with the host's memory when they return. */
  int (*upload)(mt_queue* queue, mt_place to, const void* from, int64_t bytes);
  int (*download)(mt_queue* queue, void* to, mt_place from, int64_t bytes);
  int (*copy)(mt_queue* queue, mt_place to, mt_place from, int64_t bytes);
  int (*clear)(mt_queue* queue, mt_place to, int64_t bytes);
  /* If `nanoseconds` is given, it waits for the kernel and adds the time between its events. */
  int (*launch)(mt_queue* queue, const mt_grid* grid, int64_t* nanoseconds);
  int (*finish)(mt_queue* queue);

  const char* (*describe)(int status);
};

/* Gives which of a machine's `count` devices this process takes. Under MPI, the ranks on one
   machine take them in turn. */
int mt_device_of_rank(int count);

/* Fills `functions` from a list of names. A zero ends each name, and another ends the list. The
   driver's library is never unloaded, since drivers keep threads of their own. */
bool mt_load_driver(const char* file, const char* names, void* functions, const char* what,
                    char* error);
