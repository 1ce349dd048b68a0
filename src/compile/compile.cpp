#include <minitvm/executable.h>

#include "base/error.h"
#include "codegen/codegen.h"
#include "compile/compilation.h"
#include "compile/executable.h"
#include "graph/text.h"
#include "kernel/print.h"

namespace minitvm {
namespace {

/// `kept` names the weights that callers pass.
Executable compile_keeping(const Graph& graph, const CompileOptions& options,
                           const std::set<std::string>& kept) {
  Compilation compilation(graph, options, kept);
  auto state = compilation.build(compilation.chosen());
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
  Compilation compilation(graph, options);
  const auto lowered = [&] { return compilation.lower(compilation.chosen()); };
  const bool fixes_sizes = !options.shapes.empty() || !options.dims.empty();
  switch (stage) {
    case Stage::Graph:
      return ir::print(fixes_sizes ? compilation.bound().module() : graph.module(),
                       ir::Elements::Digest);
    case Stage::Optimized: return ir::print(compilation.optimized(), ir::Elements::Digest);
    case Stage::Kernels: return lower::list_kernels(lowered());
    case Stage::Loops: return host::print(lowered().program);
    case Stage::Llvm: return codegen::llvm_text(lowered().program, machine);
    case Stage::Asm: return codegen::assembly_text(lowered().program, machine);
  }
  fail("unknown stage {}", static_cast<int>(stage));
}

}  // namespace minitvm
