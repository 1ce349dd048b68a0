// Cuts a library into parts, and compiles them on all the cores.

#include <atomic>
#include <future>

#include "backend/codegen/codegen.h"
#include "backend/codegen/device/device_code.h"
#include "backend/codegen/llvm/generate.h"
#include "backend/codegen/llvm/link.h"
#include "backend/codegen/llvm/modules.h"
#include "backend/ir/print.h"
#include "runtime/cores.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

constexpr size_t kNestsPerPart = 4;

/// What goes into one LLVM module.
struct Part {
  const Machine* machine;
  std::string name;
  std::function<void(llvm::Module&)> define;

  std::string compile(Output output) const { return generate(*machine, name, output, define); }
};

Part part_with(std::span<const kernel::Nest> nests, const Machine& machine,
               const std::string& scope) {
  return {&machine, nests.front().name, [=, &machine](llvm::Module& module) {
            for (const kernel::Nest& nest : nests) define_nest(module, machine, nest, scope);
          }};
}

/// The first part has the first variant's host code, and describes them all.
Part first_part(std::span<const Variant> variants, int64_t weight_bytes) {
  return {variants[0].machine, "host", [=](llvm::Module& module) {
            const auto& [name, machine, program, packing, packed_bytes] = variants[0];
            define_host(module, *machine, *program, scope_of(0));
            define_description(module, variants);
            define_device_code(module, *machine, *program, weight_bytes);
          }};
}

std::vector<Part> parts_of(std::span<const Variant> variants, int64_t weight_bytes) {
  std::vector<Part> parts{first_part(variants, weight_bytes)};
  const auto add = [&](const host::Program& program, const Machine& machine,
                       const std::string& scope) {
    if (&program != variants[0].program) {
      parts.push_back({&machine, "host", [&, scope](llvm::Module& module) {
                         define_host(module, machine, program, scope);
                       }});
    }
    for (std::span rest(program.nests); !machine.device && !rest.empty();) {
      const size_t count = std::min(rest.size(), kNestsPerPart);
      parts.push_back(part_with(rest.first(count), machine, scope));
      rest = rest.subspan(count);
    }
  };
  for (size_t i = 0; i < variants.size(); ++i) {
    const auto& [name, machine, program, packing, packed_bytes] = variants[i];
    add(*program, *machine, scope_of(i));
    if (packing != nullptr) add(*packing, *machine, packing_scope_of(i));
  }
  return parts;
}

std::vector<std::string> compile_all(const std::vector<Part>& parts, Output output) {
  std::vector<std::string> compiled(parts.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < parts.size(); i = next++) compiled[i] = parts[i].compile(output);
  };
  std::vector<std::future<void>> others;
  const size_t threads = std::min<size_t>(parts.size(), mt_available_cores(""));
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  work();
  for (auto& other : others) other.get();
  return compiled;
}

Traits traits_of(std::span<const Variant> variants) {
  const Variant& least = variants.back();
  const auto name = [](const mt_feature& feature) { return std::string(feature.name); };
  return {map_each(variants, std::mem_fn(&Variant::name)), map_each(needed_features(least), name),
          least.program->decoder.has_value(), least.program->is_random};
}

class LlvmBackend : public Backend {
 public:
  ObjectCode compile(std::span<const Variant> variants, const Tensor& weights) const override {
    ObjectCode code{variants[0].machine->system, {}, weights, traits_of(variants)};
    const size_t step = code.system->format == ObjectFormat::Wasm ? 1 : variants.size();
    for (size_t first = 0; first < variants.size(); first += step) {
      const auto parts = parts_of(variants.subspan(first, step), weights.bytes());
      code.archives.push_back(archive_of(compile_all(parts, Output::Object)));
    }
    return code;
  }

  ObjectCode compile(const host::Program& program, const Machine& machine,
                     CompiledNests& known) const override {
    const std::array only{Variant{machine.cpu, &machine, &program}};
    if (machine.device) return compile(only, {});
    std::vector<std::string> objects{first_part(only, 0).compile(Output::Object)};
    for (const kernel::Nest& nest : program.nests) {
      std::string& object = known[print(nest)];
      if (object.empty()) object = part_with({&nest, 1}, machine, "").compile(Output::Object);
      objects.push_back(object);
    }
    return {machine.system, {archive_of(objects)}, {}, traits_of(only)};
  }

  std::string link(const ObjectCode& code, const Linkage& linkage,
                   const Sink& library) const override {
    return codegen::link(code, linkage, library);
  }

  std::string llvm_text(const host::Program& program, const Machine& machine) const override {
    return machine.device ? device_source(program.nests, *machine.device)
                          : text(program, machine, Output::Llvm);
  }

  std::string assembly_text(const host::Program& program, const Machine& machine) const override {
    return machine.device ? device_code(program.nests, *machine.device)
                          : text(program, machine, Output::Assembly);
  }

  std::optional<std::vector<std::string>> features_of(const System& system,
                                                      const std::string& cpu) const override {
    return llvm_features_of(system, cpu);
  }

 private:
  static std::string text(const host::Program& program, const Machine& machine, Output output) {
    const std::array only{Variant{machine.cpu, &machine, &program}};
    return join(compile_all(parts_of(only, 0), output), "\n");
  }
};

}  // namespace
}  // namespace minitvm::codegen

const minitvm::codegen::Backend* minitvm_backend() {
  static const minitvm::codegen::LlvmBackend backend;
  return &backend;
}
