#pragma once

// The systems that libraries are made for. Another is a row here, a folder in runtime/ that defines
// runtime/system.h, and if its object format is new, a linker in backend/codegen/llvm/link.cpp.

#include <cstdint>
#include <string_view>

namespace minitvm {

enum class Architecture : uint8_t { X86_64, AArch64, Wasm32 };
enum class ObjectFormat : uint8_t { Elf, Coff, Wasm };

struct System {
  /// The runtime's build for the system has this name.
  std::string_view name;
  std::string_view triple;
  Architecture architecture;
  ObjectFormat format;
  /// LLVM's name for the processor that has no extensions.
  std::string_view baseline_cpu;
  /// What a user needs in order to run a library, apart from a processor's extensions.
  std::string_view description;
};

inline constexpr System kLinuxOnX86{"x86_64-linux",
                                    "x86_64-unknown-linux-gnu",
                                    Architecture::X86_64,
                                    ObjectFormat::Elf,
                                    "x86-64",
                                    "x86-64 Linux with glibc 2.17 or musl"};
inline constexpr System kLinuxOnArm{"aarch64-linux",
                                    "aarch64-unknown-linux-gnu",
                                    Architecture::AArch64,
                                    ObjectFormat::Elf,
                                    "generic",
                                    "AArch64 Linux with glibc 2.17 or musl"};
inline constexpr System kWindowsOnX86{
    "x86_64-windows", "x86_64-pc-windows-msvc",   Architecture::X86_64, ObjectFormat::Coff,
    "x86-64",         "x86-64 Windows 8 or later"};
inline constexpr System kWebAssembly{"wasm32",
                                     "wasm32-unknown-unknown",
                                     Architecture::Wasm32,
                                     ObjectFormat::Wasm,
                                     "mvp",
                                     "a JavaScript engine with WebAssembly SIMD"};

#if defined(__x86_64__)
inline constexpr const System* kThisSystem = &kLinuxOnX86;
#elif defined(__aarch64__)
inline constexpr const System* kThisSystem = &kLinuxOnArm;
#endif

}  // namespace minitvm
