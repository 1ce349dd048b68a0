#include <minitvm/executable.h>

#include "base/error.h"
#include "codegen/codegen.h"
#include "compile/cache.h"
#include "compile/executable.h"
#include "compile/pipeline.h"
#include "graph/text.h"
#include "kernel/print.h"
#include "optimize/passes.h"

namespace minitvm {
namespace {

/// Everything that affects the code. The thread count does not.
std::string cache_key(const ir::Module& module, const Machine& machine) {
  return fmt::format("{}\n{} {} {} {} {} {} {}\n{}", codegen::compiler_identity(),
                     static_cast<int>(machine.architecture), machine.cpu, join(machine.features),
                     machine.vector_bytes, machine.vector_registers, machine.l1_bytes,
                     machine.l2_bytes, ir::print(module, ir::Elements::Digest));
}

/// `kept` names the weights that callers pass.
Executable compile_keeping(const Graph& graph, const CompileOptions& options,
                           const std::set<std::string>& kept) {
  expect_thread_count(options.threads);
  const Machine& machine = options.target.machine();
  const Graph bound(optimize::specialize(graph.module(), {options.shapes, options.dims, kept}));
  auto state = std::make_shared<Executable::State>(
      cached_library(cache_key(bound.module(), machine),
                     [&](const std::filesystem::path& path) {
                       write_library(lower::lower(optimized(bound.module()), machine), machine,
                                     path);
                     }),
      options.threads);
  if (!state->library->is_loaded()) {
    state->inputs = bound.inputs();
    state->outputs = bound.outputs();
  }
  for (const ir::Input& input : graph.module().inputs) {
    if (input.weight && input.overridable && kept.empty()) state->overridable.insert(input.name);
  }
  if (!state->overridable.empty())
    state->recompile = std::bind_front(compile_keeping, graph, options);
  return Executable(std::move(state));
}

}  // namespace

Executable compile(const Graph& graph, const CompileOptions& options) {
  return compile_keeping(graph, options, {});
}

Executable load_library(const std::filesystem::path& path, int threads) {
  expect_thread_count(threads);
  auto library = Library::open(path);
  if (!library->is_loaded()) fail("cannot load {}: it is for another architecture", path.string());
  return Executable(std::make_shared<Executable::State>(std::move(library), threads));
}

std::string inspect(const Graph& graph, Stage stage, const CompileOptions& options) {
  const Machine& machine = options.target.machine();
  const auto bound = [&] {
    return optimize::specialize(graph.module(), {options.shapes, options.dims});
  };
  const auto lowered = [&] { return lower::lower(optimized(bound()), machine); };
  const bool fixes_sizes = !options.shapes.empty() || !options.dims.empty();
  switch (stage) {
    case Stage::Graph:
      return ir::print(fixes_sizes ? bound() : graph.module(), ir::Elements::Digest);
    case Stage::Optimized: return ir::print(optimized(bound()), ir::Elements::Digest);
    case Stage::Kernels: return lower::list_kernels(lowered());
    case Stage::Loops: return host::print(lowered().program);
    case Stage::Llvm: return codegen::llvm_text(lowered().program, machine);
    case Stage::Asm: return codegen::assembly_text(lowered().program, machine);
  }
  fail("unknown stage {}", static_cast<int>(stage));
}

}  // namespace minitvm
