#pragma once

#include <array>
#include <span>
#include <string_view>

#include "runtime/library.h"
#include "support/base/system.h"

namespace minitvm::codegen {

/// The extensions that x86 code may use. LLVM is given these alone, not all that the CPU has, so a
/// library can check for exactly what it needs.
inline constexpr std::array<mt_feature, 19> kX86Features{{
    {"ssse3", 1, 2, 9, 0},         {"sse4.1", 1, 2, 19, 0},        {"sse4.2", 1, 2, 20, 0},
    {"popcnt", 1, 2, 23, 0},       {"avx", 1, 2, 28, 0x06},        {"f16c", 1, 2, 29, 0x06},
    {"fma", 1, 2, 12, 0x06},       {"avx2", 7, 1, 5, 0x06},        {"bmi", 7, 1, 3, 0},
    {"bmi2", 7, 1, 8, 0},          {"lzcnt", 0x80000001, 2, 5, 0}, {"avx512f", 7, 1, 16, 0xe6},
    {"avx512dq", 7, 1, 17, 0xe6},  {"avx512cd", 7, 1, 28, 0xe6},   {"avx512bw", 7, 1, 30, 0xe6},
    {"avx512vl", 7, 1, 31, 0xe6},  {"avx512vnni", 7, 2, 11, 0xe6}, {"avxvnni", 7, 4, 4, 0x06},
    {"avx512bf16", 7, 4, 5, 0xe6},
}};

/// No code needs this extension. Asking for it keeps a variant from running on Intel's processors.
inline constexpr mt_feature kOnlyOnAmd{"sse4a", 0x80000001, 2, 6, 0};

/// Linux gives these in AT_HWCAP, which is 16, and in AT_HWCAP2, which is 26.
inline constexpr std::array<mt_feature, 3> kArmFeatures{{
    {"dotprod", 16, 0, 20, 0},
    {"i8mm", 26, 0, 13, 0},
    {"bf16", 26, 0, 14, 0},
}};

/// LLVM never uses these extensions of its own accord, so a library asks for one only if it has an
/// instruction that needs it.
inline constexpr std::array<std::string_view, 4> kFeaturesOnDemand{"avx512bf16", "dotprod", "i8mm",
                                                                   "bf16"};

/// The extensions that the runtime can look for on a processor.
inline std::span<const mt_feature> checkable_features(Architecture architecture) {
  switch (architecture) {
    case Architecture::X86_64: return kX86Features;
    case Architecture::AArch64: return kArmFeatures;
    case Architecture::Wasm32: break;
  }
  return {};
}

}  // namespace minitvm::codegen
