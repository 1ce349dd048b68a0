// Enough of CUDA C to run MiniTVM's kernels on a CPU. A block's threads are coroutines, the last of
// which goes first, and each runs as far as it can, so a missing barrier gives a wrong answer.

#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

static struct {
  unsigned x;
} blockIdx, threadIdx;

namespace fake {

constexpr int kMostThreads = 1024;
constexpr int kWarp = 32;

static ucontext_t scheduler, fibers[kMostThreads];
static unsigned block_size;
static bool is_done[kMostThreads];

struct Meeting {
  unsigned arrived, round;

  void attend(unsigned count) {
    const unsigned mine = round;
    if (++arrived == count) arrived = 0, ++round;
    while (round == mine) swapcontext(&fibers[threadIdx.x], &scheduler);
  }
};
static Meeting block_meeting;

template <class To, class From>
To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

static float convert(unsigned short x) { return same_bits<_Float16>(x); }
static unsigned short convert(float x) { return same_bits<unsigned short>((_Float16)x); }

/// By the fragments that the PTX manual gives for mma.m16n8k16.
static void mma(bool is_bfloat, float* (&&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  static struct {
    Meeting meeting;
    float a[16][16], b[16][8];
  } warps[kMostThreads / kWarp];
  auto& warp = warps[threadIdx.x / kWarp];
  const unsigned group = threadIdx.x % kWarp >> 2, in_group = threadIdx.x % 4;
  const auto element = [&](const unsigned* words, int i) {
    const auto bits = (unsigned short)(words[i / 2] >> (i % 2 * 16));
    return is_bfloat ? same_bits<float>((unsigned)bits << 16) : convert(bits);
  };
  for (int i = 0; i < 8; ++i) {
    const unsigned row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
    warp.a[row][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(a, i);
  }
  for (int i = 0; i < 4; ++i)
    warp.b[in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)][group] = element(b, i);
  warp.meeting.attend(kWarp);
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) {
      *c[i] += warp.a[i < 2 ? group : group + 8][k] * warp.b[k][in_group * 2 + (i & 1)];
    }
  }
  warp.meeting.attend(kWarp);
}

static void* kernel;
static long* words;

/// A function ignores spare arguments, and a kernel's are words that lie side by side.
static void run_thread() {
#define EIGHT(f, i) f(i), f(i + 1), f(i + 2), f(i + 3), f(i + 4), f(i + 5), f(i + 6), f(i + 7)
#define ALL(f) EIGHT(f, 0), EIGHT(f, 8), EIGHT(f, 16), EIGHT(f, 24)
#define TYPE(i) long
#define WORD(i) words[i]
  ((void (*)(ALL(TYPE)))kernel)(ALL(WORD));
  is_done[threadIdx.x] = true;
}

}  // namespace fake

extern "C" void launch(void* kernel, unsigned blocks, unsigned threads, void** arguments) {
  using namespace fake;
  static char stacks[kMostThreads][64 << 10];
  fake::kernel = kernel, words = (long*)arguments[0], block_size = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned t = 0; t < threads; ++t) {
      getcontext(&fibers[t]);
      fibers[t].uc_stack = {stacks[t], 0, sizeof stacks[t]};
      fibers[t].uc_link = &scheduler;
      makecontext(&fibers[t], run_thread, 0);
      is_done[t] = false;
    }
    for (unsigned left = threads; left > 0;) {
      for (threadIdx.x = threads; threadIdx.x-- > 0;) {
        if (is_done[threadIdx.x]) continue;
        swapcontext(&scheduler, &fibers[threadIdx.x]);
        left -= is_done[threadIdx.x];
      }
    }
  }
}

#define __syncthreads() fake::block_meeting.attend(fake::block_size)
#define __float_as_uint fake::same_bits<unsigned, float>
#define __uint_as_float fake::same_bits<float, unsigned>
#define __double_as_longlong fake::same_bits<long long, double>
#define __longlong_as_double fake::same_bits<double, long long>
#define FAKE_CVT(...) y = fake::convert(x)
#define FAKE_MMA(...) \
  fake::mma(__func__[4] == 'b', {&c0, &c1, &c2, &c3}, {a0, a1, a2, a3}, {b0, b1})
