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
#include "backend/codegen/processors.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace {

using State = StateOf<Target>;

Machine machine_that(const System& system, std::string cpu,
                     const std::function<bool(const mt_feature&)>& has) {
  std::vector<std::string> features;
  for (const mt_feature& feature : codegen::checkable_features(system.architecture)) {
    if (has(feature)) features.emplace_back(feature.name);
  }
  return codegen::machine_with(system, std::move(cpu), std::move(features));
}

Machine find_native() {
#if defined(__x86_64__)
  const auto features = llvm::sys::getHostCPUFeatures();
  const auto has = [&](const mt_feature& f) { return features.lookup(f.name); };
#else
  const auto has = [](const mt_feature& f) { return ((getauxval(f.leaf) >> f.bit) & 1) != 0; };
#endif
  Machine machine = machine_that(*kThisSystem, llvm::sys::getHostCPUName().str(), has);
  // libc describes the core that the process started on, which is right only if all cores are
  // alike. If they are, libc's sizes are used even where Linux lists others, because tuning records
  // are keyed by them.
  codegen::CoreCaches caches{sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
  if (machine.architecture() == Architecture::X86_64) {
    caches = codegen::caches_of_hybrid().value_or(caches);
  }
  if (caches.l1_bytes > 0) machine.l1_bytes = caches.l1_bytes;
  if (caches.l2_bytes > 0) machine.l2_bytes = caches.l2_bytes;
  machine.l3_bytes = std::max<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), machine.l2_bytes);
  return machine;
}

const Machine& native() {
  static const Machine machine = find_native();
  return machine;
}

/// A GPU target. Its host code runs on any processor of this machine's architecture.
Machine with_device(std::string name, const Device& device) {
  return {.cpu = std::move(name), .device = device};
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
  if (cpu == "aarch64") return codegen::machine_with(kLinuxOnArm, "generic", {"dotprod"});
  if (cpu == "wasm32") {
    return codegen::machine_with(kWebAssembly, cpu,
                                 {"simd128", "bulk-memory", "nontrapping-fptoint", "sign-ext"});
  }
  for (const System* system : {&kLinuxOnX86, &kLinuxOnArm}) {
    const auto features = codegen::backend().features_of(*system, cpu);
    if (!features || (system == &kLinuxOnX86 && !contains(*features, "64bit"))) continue;
    return machine_that(*system, cpu,
                        [&](const mt_feature& f) { return contains(*features, f.name); });
  }
  const std::vector<std::string> usual{"native",  "portable",  "x86-64-windows",
                                       "wasm32",  "x86-64-v3", "x86-64-v4",
                                       "aarch64", "opencl",    "cuda"};
  fail("unknown target '{}': use {} or an LLVM CPU name{}", cpu, join(usual),
       suggestion(cpu, usual));
}

State portable(const std::string& name, const System& system) {
  const bool is_like_this = system.architecture == kThisSystem->architecture;
  Machine machine = is_like_this              ? native()
                    : &system == &kLinuxOnArm ? named("aarch64")
                                              : named("x86-64-v3");
  machine.system = &system;
  return {name, machine, codegen::processor_levels(system)};
}

State state_named(const std::string& name) {
  if (name == "portable") return portable(name, *kThisSystem);
  if (name == "x86-64-portable") return portable(name, kLinuxOnX86);
  if (name == "aarch64-portable") return portable(name, kLinuxOnArm);
  if (name == "x86-64-windows") return portable(name, kWindowsOnX86);
  Machine machine = name == "native" ? native() : named(name);
  return {name_of(machine), std::move(machine)};
}

}  // namespace

Target::Target(std::string_view name) {
  static const auto this_machine = std::make_shared<const State>(state_named("native"));
  state_ = name == "native" ? this_machine
                            : std::make_shared<const State>(state_named(std::string(name)));
}

std::string Target::name() const { return state_of(*this).name; }

}  // namespace minitvm
