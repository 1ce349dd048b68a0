// The loops arrive vectorized and unrolled, so LLVM only tidies up, selects instructions and
// allocates registers.

#include <llvm-c/Transforms/PassBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <atomic>
#include <future>

#include "backend/codegen/codegen.h"
#include "backend/codegen/device/device_code.h"
#include "backend/codegen/llvm/link.h"
#include "backend/codegen/llvm/modules.h"
#include "backend/ir/print.h"
#include "runtime/cores.h"
#include "runtime/embedded.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

/// LICM keeps a tile of sums in registers only if its loop has at most 250 loads and stores, so
/// repeated loads are first merged across the stores. It goes on to the loops around that one only
/// if the inner ones are sure to run, so the tests of constant extents are first removed.
constexpr const char* kPasses =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,adce,simplifycfg,"
    "loop-mssa(licm),simplifycfg)";
constexpr size_t kNestsPerPart = 4;

enum class Output : uint8_t { Llvm, Assembly, Object };

const char* triple_of(Architecture architecture) {
  return architecture == Architecture::X86_64 ? "x86_64-unknown-linux-gnu"
                                              : "aarch64-unknown-linux-gnu";
}

const llvm::Target& target_of(Architecture architecture) {
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple_of(architecture), error);
  ensure(target != nullptr, error);
  return *target;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const Machine& machine) {
  auto features = map_each(machine.features, [](const std::string& name) { return "+" + name; });
  if (contains(machine.features, "avx512f")) features.emplace_back("+evex512");
  const char* baseline = machine.architecture == Architecture::X86_64 ? "x86-64" : "generic";
  return std::unique_ptr<llvm::TargetMachine>(
      target_of(machine.architecture)
          .createTargetMachine(triple_of(machine.architecture), baseline, join(features, ","), {},
                               llvm::Reloc::PIC_));
}

/// Strength reduction recomputes, inside the innermost loop, any address that has a division by a
/// variable in it, for fear of dividing by zero. It cannot see through a freeze.
void hide_quotients(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (instruction.getOpcode() != llvm::Instruction::UDiv) continue;
      auto* frozen = new llvm::FreezeInst(&instruction, "", std::next(instruction.getIterator()));
      instruction.replaceUsesWithIf(frozen,
                                    [&](llvm::Use& use) { return use.getUser() != frozen; });
    }
  }
}

void optimize(llvm::Module& module, llvm::TargetMachine& target) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) internal_error(problems);
  // The C interface, because PassBuilder's own header takes longer to compile than this folder.
  const std::unique_ptr<LLVMOpaquePassBuilderOptions, decltype(&LLVMDisposePassBuilderOptions)>
      options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error =
          LLVMRunPasses(llvm::wrap(&module), kPasses,
                        reinterpret_cast<LLVMTargetMachineRef>(&target), options.get())) {
    internal_error(LLVMGetErrorMessage(error));
  }
  hide_quotients(module);
}

/// Leaves out the pass that moves integer code into AVX-512's mask registers. It takes time in
/// proportion to the square of a function's size, and our masks are made in those registers anyway.
class SkipDomainReassignment : public llvm::OptPassGate {
 public:
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*function*/) override {
    return pass != "X86 Domain Reassignment Pass";
  }
};

/// Compiles some of the nests, or if none are given, the host code.
std::string compile_part(const host::Program& program, std::span<const kernel::Nest> nests,
                         const Machine& machine, Output output, int64_t weight_bytes = 0) {
  const std::shared_lock lock(llvm_globals());
  const auto target = make_target_machine(machine);
  SkipDomainReassignment gate;
  llvm::LLVMContext context;
  context.setOptPassGate(gate);
  llvm::Module module(nests.empty() ? "host" : nests.front().name, context);
  module.setTargetTriple(target->getTargetTriple().str());
  module.setDataLayout(target->createDataLayout());
  if (nests.empty()) {
    define_description(module, machine, program, define_host(module, machine, program));
    define_device_code(module, machine, program, weight_bytes);
  }
  for (const kernel::Nest& nest : nests) define_nest(module, machine, nest);
  optimize(module, *target);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  if (output == Output::Llvm) {
    module.print(stream, nullptr);
  } else {
    llvm::legacy::PassManager passes;
    const auto type = output == Output::Object ? llvm::CodeGenFileType::ObjectFile
                                               : llvm::CodeGenFileType::AssemblyFile;
    ensure(!target->addPassesToEmitFile(passes, stream, nullptr, type), "LLVM cannot emit code");
    passes.run(module);
  }
  return std::string(bytes);
}

std::vector<std::string> compile_parts(const host::Program& program, const Machine& machine,
                                       Output output, int64_t weight_bytes = 0) {
  if (machine.device) return {compile_part(program, {}, machine, output, weight_bytes)};
  std::vector<std::span<const kernel::Nest>> groups(1);
  for (std::span rest(program.nests); !rest.empty(); rest = rest.subspan(groups.back().size())) {
    groups.push_back(rest.first(std::min(rest.size(), kNestsPerPart)));
  }
  std::vector<std::string> parts(groups.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < parts.size(); i = next++) {
      parts[i] = compile_part(program, groups[i], machine, output);
    }
  };
  std::vector<std::future<void>> others;
  const size_t threads = std::min<size_t>(parts.size(), mt_available_cores(""));
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  work();
  for (auto& other : others) other.get();
  return parts;
}

class LlvmBackend : public Backend {
 public:
  LlvmBackend() {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  }

  LibraryImage build(const host::Program& program, const Tensor& weights,
                     const Machine& machine) const override {
    auto objects = compile_parts(program, machine, Output::Object, weights.bytes());
    if (program.decoder) {
      const bool is_x86 = machine.architecture == Architecture::X86_64;
      const mt_file& file = is_x86 ? mt_language_model_x86_64 : mt_language_model_aarch64;
      objects.emplace_back(file.data, file.size);
    }
    return link(objects, weights, machine.architecture);
  }

  std::string build(const host::Program& program, const Machine& machine,
                    CompiledNests& known) const override {
    if (machine.device) return build(program, {}, machine).head;
    std::vector<std::string> objects{compile_part(program, {}, machine, Output::Object)};
    for (const kernel::Nest& nest : program.nests) {
      std::string& object = known[print(nest)];
      if (object.empty()) object = compile_part(program, {&nest, 1}, machine, Output::Object);
      objects.push_back(object);
    }
    return link(objects, {}, machine.architecture).head;
  }

  std::string llvm_text(const host::Program& program, const Machine& machine) const override {
    if (machine.device) return device_source(program.nests, *machine.device);
    return join(compile_parts(program, machine, Output::Llvm), "\n");
  }

  std::string assembly_text(const host::Program& program, const Machine& machine) const override {
    if (machine.device) return device_code(program.nests, *machine.device);
    return join(compile_parts(program, machine, Output::Assembly), "\n");
  }

  std::optional<std::vector<std::string>> features_of(Architecture architecture,
                                                      const std::string& cpu) const override {
    const auto subtarget = [&](const std::string& name) {
      return std::unique_ptr<llvm::MCSubtargetInfo>(
          target_of(architecture).createMCSubtargetInfo(triple_of(architecture), name, ""));
    };
    if (!subtarget("")->isCPUStringValid(cpu)) return std::nullopt;
    return map_each(subtarget(cpu)->getEnabledProcessorFeatures(),
                    [](const auto& feature) { return std::string(feature.Key); });
  }
};

}  // namespace
}  // namespace minitvm::codegen

const minitvm::codegen::Backend* minitvm_backend() {
  static const minitvm::codegen::LlvmBackend backend;
  return &backend;
}
