#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <minitvm/target.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <charconv>
#include <functional>
#include <optional>

#include "backend/codegen/codegen.h"
#include "backend/codegen/core_caches.h"
#include "backend/codegen/features.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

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

Machine aarch64(std::string cpu, const std::function<bool(const mt_feature&)>& has) {
  Machine machine{.architecture = Architecture::AArch64,
                  .cpu = std::move(cpu),
                  .vector_registers = 32,
                  .l1_bytes = 64 << 10};
  for (const mt_feature& feature : codegen::kArmFeatures) {
    if (has(feature)) machine.features.emplace_back(feature.name);
  }
  return machine;
}

Machine native() {
  const std::string cpu = llvm::sys::getHostCPUName().str();
#if defined(__x86_64__)
  const auto features = llvm::sys::getHostCPUFeatures();
  Machine machine = x86(cpu, [&](const std::string& name) { return features.lookup(name); });
#else
  Machine machine =
      aarch64(cpu, [](const mt_feature& f) { return ((getauxval(f.leaf) >> f.bit) & 1) != 0; });
#endif
  // libc describes the core that the process started on, which is right only if all cores are
  // alike. If they are, libc's sizes are used even where Linux lists others, because tuning records
  // are keyed by them.
  codegen::CoreCaches caches{sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
  if (machine.architecture == Architecture::X86_64) {
    caches = codegen::caches_of_hybrid().value_or(caches);
  }
  if (caches.l1_bytes > 0) machine.l1_bytes = caches.l1_bytes;
  if (caches.l2_bytes > 0) machine.l2_bytes = caches.l2_bytes;
  machine.l3_bytes = std::max<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), machine.l2_bytes);
  return machine;
}

/// A GPU target. Its host code runs on any processor of this machine's architecture.
Machine with_device(std::string name, const Device& device) {
  return {.architecture = native().architecture, .cpu = std::move(name), .device = device};
}

std::optional<Machine> gpu(const std::string& name) {
  // An OpenCL library may be run on any device, so it keeps to limits that every desktop GPU meets.
  if (name == "opencl") return with_device(name, {Device::Api::OpenCl, 256, 32 << 10});
  int64_t capability = name == "cuda" ? 80 : 0;
  if (name.starts_with("sm_")) {
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + 3, end, capability).ptr != end) capability = 0;
  }
  if (capability <= 0) return std::nullopt;
  return with_device(name, {Device::Api::Cuda, 1024, 48 << 10, capability});
}

Machine named(const std::string& cpu) {
  if (const auto machine = gpu(cpu)) return *machine;
  if (cpu == "aarch64") {
    return aarch64("generic", [](const mt_feature& f) { return f.name == std::string("dotprod"); });
  }
  const auto features = codegen::backend().features_of(Architecture::X86_64, cpu);
  if (features && contains(*features, "64bit")) {
    return x86(cpu, [&](const std::string& name) { return contains(*features, name); });
  }
  if (const auto arm = codegen::backend().features_of(Architecture::AArch64, cpu)) {
    return aarch64(cpu, [&](const mt_feature& f) { return contains(*arm, f.name); });
  }
  const std::vector<std::string> usual{"native",  "x86-64-v3", "x86-64-v4",
                                       "aarch64", "opencl",    "cuda"};
  fail("unknown target '{}': use {} or an LLVM CPU name{}", cpu, join(usual),
       suggestion(cpu, usual));
}

}  // namespace

Target::Target(std::string_view name) {
  static const auto this_machine = std::make_shared<const State>(State{native()});
  state_ = name == "native" ? this_machine
                            : std::make_shared<const State>(State{named(std::string(name))});
}

std::string Target::name() const {
  const Machine& machine = machine_of(*this);
  return machine.architecture == Architecture::AArch64 && machine.cpu == "generic" ? "aarch64"
                                                                                   : machine.cpu;
}

}  // namespace minitvm
