#include "backend/codegen/device/dialect.h"

#include <fmt/core.h>

#include "backend/codegen/device/soft_float64.h"

namespace minitvm::codegen {
namespace {

constexpr std::string_view kIntegers = R"(typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef float f32;
)";

constexpr Dialect kOpenCl{
    .prelude = R"(#pragma OPENCL FP_CONTRACT OFF
#define FUNCTION static inline
#define VECTORS(ours, theirs) \
  typedef theirs##2 ours##x2; typedef theirs##4 ours##x4; typedef theirs##8 ours##x8;
VECTORS(i8, char) VECTORS(i16, short) VECTORS(i32, int) VECTORS(i64, long)
VECTORS(u8, uchar) VECTORS(u16, ushort) VECTORS(u32, uint) VECTORS(u64, ulong) VECTORS(f32, float)
#define i8 char
#define bits_of_f32 as_uint
#define f32_of_bits as_float
FUNCTION f32 from_f16(u16 x) { return vload_half(0, (const __private half*)&x); }
FUNCTION u16 to_f16(f32 x) { u16 y; vstore_half_rte(x, 0, (__private half*)&y); return y; }
)",
    .float64 = R"(#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
VECTORS(f64, double)
#define bits_of_f64 as_ulong
#define f64_of_bits as_double
)",
    .float64_macro = "cl_khr_fp64",
    .kernel =
        "__kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))\n"
        "void {name}({parameters})",
    .parameter = "__global {type}* restrict {name}_buffer, i64 {name}_offset",
    .pointer =
        "__global {type}* {name} = (__global {type}*)((__global u8*){name}_buffer + "
        "{name}_offset);",
    .global = "__global ",
    .shared = "__local {type} {name}[{count}] __attribute__((aligned(16)));",
    .block = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
    .vector_type = "{type}x{count}",
    .vector_load = "vload{count}(0, {address})",
    .vector_store = "vstore{count}(({vector})({elements}), 0, {address});",
    .vector_lane = "{name}.s{lane}",
    .parameter_bytes = 16,
    .most_argument_bytes = 1024,
};

constexpr Dialect kCuda{
    .prelude = R"(#define FUNCTION static __device__ __forceinline__
template <class T, int N> struct alignas(sizeof(T) * N) vector { T at[N]; };
#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
FUNCTION f32 from_f16(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
FUNCTION u16 to_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#define MMA(type) \
  FUNCTION void mma_##type(f32& c0, f32& c1, f32& c2, f32& c3, \
                           u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) { \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." #type "." #type ".f32 " \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) \
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1)); \
  }
MMA(f16)
MMA(bf16)
)",
    .float64 = R"(typedef double f64;
#define bits_of_f64 (u64)__double_as_longlong
#define f64_of_bits __longlong_as_double
)",
    .kernel =
        "extern \"C\" __global__ __launch_bounds__({threads}, {blocks})\nvoid {name}({parameters})",
    .parameter = "{type}* __restrict__ {name}",
    .shared = "__shared__ __align__(16) {type} {name}[{count}];",
    .block = "blockIdx.x",
    .thread = "threadIdx.x",
    .barrier = "__syncthreads();",
    .vector_type = "vector<{type}, {count}>",
    .vector_load = "*(const {vector}*)({address})",
    .vector_store = "*({vector}*)({address}) = {{{{{elements}}}}};",
    .vector_lane = "{name}.at[{lane}]",
    .parameter_bytes = 8,
    .most_argument_bytes = 4096,
};

// Rounding to odd leaves a mark of what was cut off, so that rounding again gives what rounding
// once would.
constexpr std::string_view kFunctions =
    R"(FUNCTION f32 from_bf16(u16 x) { return f32_of_bits((u32)x << 16); }
FUNCTION u16 to_bf16(f32 x) {
  const u32 bits = bits_of_f32(x);
  return (u16)((x != x ? bits | 0x400000 : bits + ((bits >> 16) & 1) + 0x7fff) >> 16);
}
FUNCTION u64 odd_u64(u64 x) { return x >> 53 ? (x | ((x & 2047) + 2047)) & ~(u64)2047 : x; }
FUNCTION i64 odd_i64(i64 x) { return (i64)(x < 0 ? 0 - odd_u64(0 - (u64)x) : odd_u64((u64)x)); }
)";

// Kernels reach float64 only through these names, which software can define too.
constexpr std::string_view kHardwareFloat64 = R"(#define f64_from_f32 (f64)
#define f64_from_i64(x) (f64)(i64)(x)
#define f64_from_u64(x) (f64)(u64)(x)
#define f64_to_f32 (f32)
#define f64_to_i64 (i64)
#define f64_to_u64 (u64)
#define f64_equal(a, b) ((a) == (b))
#define f64_less(a, b) ((a) < (b))
#define f64_less_equal(a, b) ((a) <= (b))
#define f64_neg(x) (-(x))
#define f64_add(a, b) ((a) + (b))
#define f64_sub(a, b) ((a) - (b))
#define f64_mul(a, b) ((a) * (b))
#define f64_div(a, b) ((a) / (b))
#define f64_mul_add fma
#define f64_rem fmod
#define f64_abs fabs
#define f64_round rint
#define f64_floor floor
#define f64_ceil ceil
#define f64_sqrt sqrt
#define f64_exp exp
#define f64_expm1 expm1
#define f64_log log
#define f64_log1p log1p
#define f64_tanh tanh
#define f64_erf erf
#define f64_sin sin
#define f64_cos cos
#define f64_pow pow
#define f64_atan2 atan2
)";

constexpr std::string_view kFloat64Functions =
    R"(FUNCTION f64 f64_min(f64 a, f64 b) { return f64_less(b, a) || !f64_equal(b, b) ? b : a; }
FUNCTION f64 f64_max(f64 a, f64 b) { return f64_less(a, b) || !f64_equal(b, b) ? b : a; }
FUNCTION f32 odd_f32(f64 x) {
  const f32 near = f64_to_f32(x);
  const f64 back = f64_from_f32(near);
  if (!f64_equal(x, x) || f64_equal(back, x)) return near;
  return f32_of_bits((bits_of_f32(near) - (f64_less(f64_abs(x), f64_abs(back)) ? 1 : 0)) | 1);
}
)";

}  // namespace

const Dialect& dialect_of(const Device& device) {
  return device.api == Device::Api::Cuda ? kCuda : kOpenCl;
}

std::string whole_prelude(const Dialect& dialect) {
  return std::string(kIntegers).append(dialect.prelude).append(kFunctions);
}

std::string float64_prelude(const Dialect& dialect) {
  std::string text = std::string(dialect.float64).append(kHardwareFloat64);
  if (!dialect.float64_macro.empty()) {
    text =
        fmt::format("#ifdef {}\n{}#else\n{}#endif\n", dialect.float64_macro, text, soft_float64());
  }
  return text.append(kFloat64Functions);
}

}  // namespace minitvm::codegen
