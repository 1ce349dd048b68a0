// The loops arrive vectorized and unrolled, so LLVM only tidies up, selects instructions and
// allocates registers.

#include "backend/codegen/llvm/generate.h"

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
#include <pthread.h>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

/// LICM keeps a tile of sums in registers only if its loop has at most 250 loads and stores, so
/// repeated loads are first merged across the stores. It goes on to the loops around that one only
/// if the inner ones are sure to run, so the tests of constant extents are first removed.
constexpr const char* kPasses =
    "function(sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,adce,simplifycfg,"
    "loop-mssa(licm),simplifycfg)";

#define MINITVM_INITIALIZE(target)      \
  LLVMInitialize##target##TargetInfo(); \
  LLVMInitialize##target##Target();     \
  LLVMInitialize##target##TargetMC();   \
  LLVMInitialize##target##AsmPrinter()

const llvm::Target& target_of(const System& system) {
  [[maybe_unused]] static const bool kIsInitialized = [] {
    MINITVM_INITIALIZE(X86);
    MINITVM_INITIALIZE(AArch64);
    MINITVM_INITIALIZE(WebAssembly);
    return true;
  }();
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(system.triple, error);
  ensure(target != nullptr, error);
  return *target;
}

std::unique_ptr<llvm::TargetMachine> make_target_machine(const Machine& machine) {
  const System& system = *machine.system;
  auto features = map_each(machine.features, [](const std::string& name) { return "+" + name; });
  if (machine.has("avx512f")) features.emplace_back("+evex512");
  const auto model = system.format == ObjectFormat::Wasm ? llvm::Reloc::Static : llvm::Reloc::PIC_;
  return std::unique_ptr<llvm::TargetMachine>(target_of(system).createTargetMachine(
      system.triple, system.baseline_cpu, join(features, ","), {}, model));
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

/// A WebAssembly load adds its constant offset without wrapping round, so LLVM folds one into it
/// only if it knows that the address is in bounds. Nothing lies in the lowest part of a module's
/// memory, so no small offset can wrap on its way to a valid address.
void allow_folding_offsets(llvm::Module& module) {
  constexpr int64_t kUnusedBytes = 128 << 10;
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* address = llvm::dyn_cast_or_null<llvm::GetElementPtrInst>(
          llvm::getLoadStorePointerOperand(&instruction));
      llvm::APInt offset(32, 0);
      if (address != nullptr && address->accumulateConstantOffset(module.getDataLayout(), offset) &&
          offset.ult(kUnusedBytes)) {
        address->setIsInBounds();
      }
    }
  }
}

void run_passes(llvm::Module& module, llvm::TargetMachine& target, const char* passes) {
  // The C interface, because PassBuilder's own header takes longer to compile than this folder.
  const std::unique_ptr<LLVMOpaquePassBuilderOptions, decltype(&LLVMDisposePassBuilderOptions)>
      options(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  if (LLVMErrorRef error =
          LLVMRunPasses(llvm::wrap(&module), passes,
                        reinterpret_cast<LLVMTargetMachineRef>(&target), options.get())) {
    internal_error(LLVMGetErrorMessage(error));
  }
}

void optimize(llvm::Module& module, llvm::TargetMachine& target) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream)) internal_error(problems);
  run_passes(module, target, kPasses);
  hide_quotients(module);
  if (!target.getTargetTriple().isWasm()) return;
  // Strength reduction makes the addresses anew, so it has to come first.
  run_passes(module, target, "function(loop(loop-reduce))");
  allow_folding_offsets(module);
}

/// Leaves out one of the passes that generate code. On x86 it is the one that moves integer code
/// into AVX-512's mask registers, which takes time in proportion to the square of a function's
/// size, when our masks are made in those registers anyway. WebAssembly has had its strength
/// reduction already.
class SkipPass : public llvm::OptPassGate {
 public:
  explicit SkipPass(Architecture architecture)
      : skipped_(architecture == Architecture::Wasm32 ? "Loop Strength Reduction"
                                                      : "X86 Domain Reassignment Pass") {}

  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*function*/) override {
    return pass != skipped_;
  }

 private:
  llvm::StringRef skipped_;
};

}  // namespace

std::shared_mutex& llvm_globals() {
  static std::shared_mutex mutex;
  // The child of a fork has a new thread id, so it cannot unlock what its parent locked.
  [[maybe_unused]] static const int kHandlers = pthread_atfork(
      [] { mutex.lock(); }, [] { mutex.unlock(); }, [] { std::construct_at(&mutex); });
  return mutex;
}

std::string generate(const Machine& machine, const std::string& name, Output output,
                     const std::function<void(llvm::Module&)>& define) {
  const std::shared_lock lock(llvm_globals());
  const auto target = make_target_machine(machine);
  SkipPass gate(machine.architecture());
  llvm::LLVMContext context;
  context.setOptPassGate(gate);
  llvm::Module module(name, context);
  module.setTargetTriple(target->getTargetTriple().str());
  module.setDataLayout(target->createDataLayout());
  define(module);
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

std::optional<std::vector<std::string>> llvm_features_of(const System& system,
                                                         const std::string& cpu) {
  const auto subtarget = [&](const std::string& name) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        target_of(system).createMCSubtargetInfo(system.triple, name, ""));
  };
  if (!subtarget("")->isCPUStringValid(cpu)) return std::nullopt;
  return map_each(subtarget(cpu)->getEnabledProcessorFeatures(),
                  [](const auto& feature) { return std::string(feature.Key); });
}

}  // namespace minitvm::codegen
