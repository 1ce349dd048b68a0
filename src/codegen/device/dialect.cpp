#include "codegen/device/dialect.h"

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
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64
typedef double f64;
VECTORS(f64, double)
#define bits_of_f64 as_ulong
#define f64_of_bits as_double
#endif
)",
    .kernel =
        "__kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))\n"
        "void {name}({parameters})",
    .parameter = "__global {type}* restrict {name}_buffer, i64 {name}_offset",
    .pointer =
        "__global {type}* {name} = (__global {type}*)((__global u8*){name}_buffer + "
        "{name}_offset);",
    .shared = "__local {type} {name}[{count}] __attribute__((aligned(16)));",
    .block = "get_group_id(0)",
    .thread = "get_local_id(0)",
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE);",
    .vector_type = "{type}x{count}",
    .vector_load = "vload{count}(0, {address})",
    .vector_store = "vstore{count}(({vector})({elements}), 0, {address});",
    .vector_lane = "{name}.s{lane}",
};

constexpr Dialect kCuda{
    .prelude = R"(#define FUNCTION static __device__ __forceinline__
#define HAS_F64
typedef double f64;
template <class T, int N> struct alignas(sizeof(T) * N) vector { T at[N]; };
#define bits_of_f32 __float_as_uint
#define f32_of_bits __uint_as_float
#define bits_of_f64 (u64)__double_as_longlong
#define f64_of_bits __longlong_as_double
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
#ifdef HAS_F64
FUNCTION f32 odd_f32(f64 x) {
  const f32 near = (f32)x;
  if (x != x || (f64)near == x) return near;
  return f32_of_bits((bits_of_f32(near) - (fabs((f64)near) > fabs(x) ? 1 : 0)) | 1);
}
#endif
)";

}  // namespace

const Dialect& dialect_of(const Device& device) {
  return device.api == Device::Api::Cuda ? kCuda : kOpenCl;
}

std::string whole_prelude(const Dialect& dialect) {
  return std::string(kIntegers).append(dialect.prelude).append(kFunctions);
}

}  // namespace minitvm::codegen
