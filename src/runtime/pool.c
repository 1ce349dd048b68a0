/* The thread pool that runs a nest's tasks. Each thread starts on its own stretch of them, which
   keeps data in its cache from one nest to the next, and then steals from the others. The caller
   never waits for a thread that has not begun, so a launch finishes even if the others are asleep,
   preempted or lost in a fork.

   A host whose own threads spin between its jobs, as OpenMP's do, can lend them to the pool. They
   would otherwise take the cores from the pool's threads. */

#include <stdatomic.h>

#include "runtime/float_mode.h"
#include "runtime/runtime.h"

enum {
  /* A launch needs this many scalar operations to be worth sharing out, and a chunk of tasks this
     many to be worth an atomic exchange. */
  LEAST_SHARED_WORK = 32 << 10,
  LEAST_CHUNK_WORK = 8 << 10,
  /* An idle thread spins for this long before it sleeps, which bridges the gaps within a run. */
  SPIN_NANOSECONDS = 200 * 1000,
  SPINS_BETWEEN_YIELDS = 256
};

typedef struct worker {
  _Alignas(MT_ALIGNMENT) _Atomic int64_t next;
  int64_t end;
  mt_pool* pool;
  mt_thread thread;
} worker;

struct mt_pool {
  /* This counter rises as a job opens and closes, so it is odd while a job may be joined. */
  _Alignas(MT_ALIGNMENT) _Atomic uint32_t epoch;
  _Atomic bool stopping;
  int size;
  int process;
  bool is_lent;
  mt_nest nest;
  const int64_t* arguments;
  int64_t least_chunk;
  char* scratch;
  int64_t scratch_bytes;

  _Alignas(MT_ALIGNMENT) _Atomic int active;
  _Alignas(MT_ALIGNMENT) _Atomic int sleepers;
  worker workers[];
};

/* Says whether it gave up the processor, which it does now and then in case threads outnumber
   cores. */
static bool relax(unsigned* spins) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
  if (++*spins % SPINS_BETWEEN_YIELDS != 0) return false;
  mt_yield();
  return true;
}

static void take_tasks(mt_pool* pool, int self) {
  char* scratch = pool->scratch + (self * pool->scratch_bytes);
  for (int i = 0; i < pool->size; ++i) {
    worker* owner = &pool->workers[(self + i) % pool->size];
    int64_t first = atomic_load_explicit(&owner->next, memory_order_relaxed);
    while (first < owner->end) {
      /* Chunks shrink towards the end, so that threads finish together. */
      const int64_t left = owner->end - first;
      const int64_t wanted = left / 4 > pool->least_chunk ? left / 4 : pool->least_chunk;
      const int64_t last = first + (wanted < left ? wanted : left);
      if (atomic_compare_exchange_weak(&owner->next, &first, last)) {
        pool->nest(pool->arguments, first, last, scratch);
        first = last;
      }
    }
  }
}

static uint32_t wait_for_job(mt_pool* pool, uint32_t done) {
  unsigned spins = 0;
  int64_t deadline = 0;
  for (;;) {
    const uint32_t epoch = atomic_load(&pool->epoch);
    if (epoch % 2 == 1 && epoch != done) return epoch;
    if (!relax(&spins)) continue;
    if (!deadline) deadline = mt_nanoseconds() + SPIN_NANOSECONDS;
    if (mt_nanoseconds() < deadline) continue;
    atomic_fetch_add(&pool->sleepers, 1);
    mt_wait(&pool->epoch, epoch);
    atomic_fetch_sub(&pool->sleepers, 1);
    deadline = 0;
  }
}

static void* serve(void* data) {
  worker* self = data;
  mt_pool* pool = self->pool;
  for (uint32_t epoch = 0;;) {
    epoch = wait_for_job(pool, epoch);
    if (atomic_load(&pool->stopping)) return NULL;
    atomic_fetch_add(&pool->active, 1);
    if (atomic_load(&pool->epoch) == epoch) take_tasks(pool, (int)(self - pool->workers));
    atomic_fetch_sub(&pool->active, 1);
  }
}

static void serve_once(void* data) {
  mt_pool* pool = data;
  const mt_float_mode hosts = mt_enter_standard_float_mode();
  take_tasks(pool, atomic_fetch_add(&pool->active, 1));
  mt_restore_float_mode(hosts);
}

static void open_job(mt_pool* pool) {
  atomic_fetch_add(&pool->epoch, 1);
  if (atomic_load(&pool->sleepers) > 0) mt_wake_all(&pool->epoch);
}

/* Makes do with fewer threads if the system refuses some. */
static mt_pool* start_pool(minitvm_context* context) {
  const int64_t bytes = (int64_t)(sizeof(mt_pool) + (context->threads * sizeof(worker)));
  mt_pool* pool = memset(mt_aligned_or_fail(context, bytes), 0, bytes);
  pool->process = mt_this_process();
  pool->is_lent = context->team;
  for (pool->size = 1; pool->size < context->threads; ++pool->size) {
    worker* next = &pool->workers[pool->size];
    next->pool = pool;
    if (!pool->is_lent && !mt_start_thread(&next->thread, serve, next)) break;
  }
  return pool;
}

void mt_stop_pool(mt_pool* pool) {
  if (MT_HAS_THREADS && pool && !pool->is_lent && pool->process == mt_this_process()) {
    atomic_store(&pool->stopping, true);
    open_job(pool);
    for (int i = 1; i < pool->size; ++i) mt_join_thread(pool->workers[i].thread);
  }
  mt_free(pool);
}

void mt_forget_lost_pool(minitvm_context* context) {
  if (!context->pool || context->pool->process == mt_this_process()) return;
  mt_free(context->pool);
  context->pool = NULL;
}

static void lend(minitvm_context* context, mt_team team) {
  if (team == context->team) return;
  mt_stop_pool(context->pool);
  context->pool = NULL;
  context->team = team;
}

const mt_threads minitvm_threads = {lend};

static void share_out(minitvm_context* context, mt_nest nest, const int64_t* arguments,
                      int64_t tasks, int64_t work, int64_t scratch_bytes) {
  if (!context->pool) context->pool = start_pool(context);
  mt_pool* pool = context->pool;
  int64_t all_scratch = 0;
  if (__builtin_mul_overflow(scratch_bytes, pool->size, &all_scratch)) mt_fail_overflow(context);
  pool->scratch = mt_grow(context, &context->scratch, all_scratch);
  pool->scratch_bytes = scratch_bytes;
  pool->nest = nest;
  pool->arguments = arguments;
  pool->least_chunk = 1 + (tasks / (work / LEAST_CHUNK_WORK));
  for (int i = 0; i < pool->size; ++i) {
    atomic_store_explicit(&pool->workers[i].next, tasks * i / pool->size, memory_order_relaxed);
    pool->workers[i].end = tasks * (i + 1) / pool->size;
  }
  if (pool->is_lent) {
    atomic_store(&pool->active, 0);
    context->team(serve_once, pool, pool->size, 0);
    return;
  }
  open_job(pool);
  take_tasks(pool, 0);
  atomic_fetch_add(&pool->epoch, 1);
  for (unsigned spins = 0; atomic_load(&pool->active) > 0;) relax(&spins);
}

void mt_launch(minitvm_context* context, mt_nest nest, const int64_t* arguments, int64_t tasks,
               int64_t work, int64_t scratch_bytes, int64_t site, int64_t calls, int64_t flops) {
  const int64_t start = context->profile ? mt_nanoseconds() : 0;
  if (MT_HAS_THREADS && context->threads > 1 && tasks > 1 && work >= LEAST_SHARED_WORK) {
    share_out(context, nest, arguments, tasks, work, scratch_bytes);
  } else if (tasks > 0) {
    nest(arguments, 0, tasks, mt_grow(context, &context->scratch, scratch_bytes));
  }
  if (context->profile) {
    context->profile[site].calls += calls;
    context->profile[site].nanoseconds += mt_nanoseconds() - start;
    context->profile[site].flops += flops;
  }
}
