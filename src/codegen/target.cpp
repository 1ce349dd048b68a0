#include <llvm/ADT/StringMap.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>
#include <minitvm/target.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <functional>
#include <mutex>
#include <optional>

#include "base/containers.h"
#include "base/error.h"
#include "codegen/features.h"

namespace minitvm {
namespace {

using codegen::kX86Features;

Machine x86(std::string cpu, const std::function<bool(const std::string&)>& has) {
  Machine machine{Architecture::X86_64, std::move(cpu)};
  for (const mt_feature& feature : kX86Features) {
    if (has(feature.name)) machine.features.emplace_back(feature.name);
  }
  if (contains(machine.features, "avx512vl")) {
    machine.vector_bytes = 64;
    machine.vector_registers = 32;
    machine.l2_bytes = 1 << 20;
  } else if (contains(machine.features, "avx")) {
    machine.vector_bytes = 32;
  }
  return machine;
}

Machine aarch64(std::string cpu, bool has_dot_product) {
  return {.architecture = Architecture::AArch64,
          .cpu = std::move(cpu),
          .features = std::vector<std::string>(has_dot_product ? 1 : 0, codegen::kDotProduct.name),
          .vector_registers = 32,
          .l1_bytes = 64 << 10};
}

Machine native() {
  const std::string cpu = llvm::sys::getHostCPUName().str();
#if defined(__x86_64__)
  const auto features = llvm::sys::getHostCPUFeatures();
  Machine machine = x86(cpu, [&](const std::string& name) { return features.lookup(name); });
#else
  Machine machine = aarch64(cpu, ((getauxval(AT_HWCAP) >> codegen::kDotProduct.bit) & 1) != 0);
#endif
  if (const int64_t bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) machine.l1_bytes = bytes;
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) machine.l2_bytes = bytes;
  return machine;
}

/// Null unless LLVM knows the CPU.
std::unique_ptr<llvm::MCSubtargetInfo> subtarget(Architecture architecture,
                                                 const std::string& cpu) {
  codegen::initialise_llvm();
  const std::string triple = codegen::triple_of(architecture);
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  ensure(target != nullptr, error);
  std::unique_ptr<llvm::MCSubtargetInfo> info(target->createMCSubtargetInfo(triple, "", ""));
  if (!info->isCPUStringValid(cpu)) return nullptr;
  info.reset(target->createMCSubtargetInfo(triple, cpu, ""));
  return info;
}

Machine named(const std::string& cpu) {
  if (cpu == "aarch64") return aarch64("generic", true);
  const auto info = subtarget(Architecture::X86_64, cpu);
  if (info && info->checkFeatures("+64bit")) {
    return x86(cpu, [&](const std::string& name) { return info->checkFeatures("+" + name); });
  }
  if (const auto arm = subtarget(Architecture::AArch64, cpu)) {
    return aarch64(cpu, arm->checkFeatures("+dotprod"));
  }
  fail("unknown target '{}': use native, x86-64-v3, x86-64-v4, aarch64 or an LLVM CPU name", cpu);
}

}  // namespace

Target::Target(std::string_view name) {
  static const auto this_machine = std::make_shared<const Machine>(native());
  machine_ = name == "native" ? this_machine : std::make_shared<Machine>(named(std::string(name)));
}

std::string Target::name() const {
  return machine_->architecture == Architecture::AArch64 && machine_->cpu == "generic"
             ? "aarch64"
             : machine_->cpu;
}

std::string codegen::triple_of(Architecture architecture) {
  return architecture == Architecture::X86_64 ? "x86_64-unknown-linux-gnu"
                                              : "aarch64-unknown-linux-gnu";
}

void codegen::initialise_llvm() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

}  // namespace minitvm
