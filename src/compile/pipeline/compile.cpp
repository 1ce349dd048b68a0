#include <minitvm/executable.h>

#include "backend/codegen/codegen.h"
#include "backend/ir/print.h"
#include "compile/library/executable.h"
#include "compile/pipeline/compilation.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/text/text.h"
#include "support/base/error.h"
#include "support/base/machine.h"

namespace minitvm {
namespace {

/// `kept` names the weights that callers pass.
Executable compile_keeping(const Graph& graph, const CompileOptions& options,
                           const std::set<std::string>& kept) {
  Compilation compilation(graph, options, kept);
  auto state = compilation.build(compilation.chosen());
  for (const ir::Input& input : module_of(graph).inputs) {
    if (input.weight && input.overridable && kept.empty()) state->overridable.insert(input.name);
  }
  if (!state->overridable.empty())
    state->recompile = std::bind_front(compile_keeping, graph, options);
  return handle_to<Executable>(std::move(state));
}

}  // namespace

Executable compile(const Graph& graph, const CompileOptions& options) {
  CompileOptions rest = options;
  const Graph model = settled(graph, rest.shapes, rest.dims);
  if (is_open(model)) return handle_to<Executable>(std::make_shared<ExecutableState>(model, rest));
  return compile_keeping(model, rest, {});
}

Executable compile_for(const OnnxSource& source, const FixedInputs& fixed, CompileOptions options) {
  const Graph graph = source.open.value().specialize(fixed);
  std::vector<Extent> extents;
  for (const TensorInfo& input : graph.inputs()) append(extents, input.shape);
  std::erase_if(options.dims,
                [&](const auto& dim) { return !contains(extents, Extent(dim.first)); });
  return compile(graph, options);
}

Executable load_library(const std::filesystem::path& path, int threads) {
  expect_thread_count(threads);
  auto library = Library::open(path);
  if (!library->is_loaded()) fail("cannot load {}: it is for another architecture", path.string());
  return handle_to<Executable>(std::make_shared<ExecutableState>(std::move(library), threads));
}

std::string inspect(const Graph& graph, Stage stage, const CompileOptions& options) {
  const Machine& machine = machine_of(options.target);
  Compilation compilation(graph, options);
  const auto lowered = [&] { return compilation.lower(compilation.chosen()); };
  const bool fixes_sizes = !options.shapes.empty() || !options.dims.empty();
  switch (stage) {
    case Stage::Graph:
      return ir::print(fixes_sizes ? module_of(compilation.bound()) : module_of(graph),
                       ir::Elements::Digest);
    case Stage::Optimized: return ir::print(compilation.optimized(), ir::Elements::Digest);
    case Stage::Kernels: return lower::list_kernels(lowered());
    case Stage::Loops: return host::print(lowered().program);
    case Stage::Llvm: return codegen::backend().llvm_text(lowered().program, machine);
    case Stage::Asm: return codegen::backend().assembly_text(lowered().program, machine);
  }
  fail("unknown stage {}", static_cast<int>(stage));
}

}  // namespace minitvm
