#include <minitvm/executable.h>
#include <minitvm/language_model.h>

#include "backend/codegen/codegen.h"
#include "backend/ir/print.h"
#include "compile/pipeline/compilation.h"
#include "compile/pipeline/sizes_apart.h"
#include "compile/pipeline/specializer.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/text/text.h"
#include "support/base/error.h"
#include "support/base/machine.h"

namespace minitvm {

Executable compile(const Graph& graph, const CompileOptions& options, const StateOptions& state) {
  if (keeps_state(state))
    return handle_to<Executable>(Compilation::with_state(graph, options, state).build());
  CompileOptions rest = options;
  const Graph model = specialized_for_sizes(graph, rest.shapes, rest.dims);
  const auto compiled = is_open(model) ? nullptr : Compilation(model, rest).build();
  std::shared_ptr<ExecutableState> usual = compiled;
  if (!compiled || has_overridable_weights(model)) {
    usual = std::make_shared<Specializer>(model, rest, compiled);
  }
  if (!fallback_of(graph)) return handle_to<Executable>(usual);
  const auto apart = [fallback = fallback_of(graph), options] {
    return compile(fallback(), options);
  };
  return handle_to<Executable>(std::make_shared<WithSizesApart>(usual, apart));
}

LanguageModel::LanguageModel(const Graph& graph, const CompileOptions& options,
                             std::optional<int64_t> max_length)
    : LanguageModel(compile(graph, options, {.language_model = true, .max_length = max_length})) {}

std::string inspect(const Graph& graph, Stage stage, const CompileOptions& options,
                    const StateOptions& state) {
  const Machine& machine = machine_of(options.target);
  Compilation compilation = Compilation::with_state(graph, options, state);
  const auto lowered = [&] { return compilation.lower(compilation.chosen()); };
  const bool fixes_sizes = !options.shapes.empty() || !options.dims.empty() || keeps_state(state);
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
