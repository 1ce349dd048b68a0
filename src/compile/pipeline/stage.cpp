#include "compile/pipeline/stage.h"

#include <array>
#include <utility>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace {

constexpr auto kStages = std::to_array<std::pair<std::string_view, Stage>>({
    {"graph", Stage::Graph},
    {"optimized", Stage::Optimized},
    {"kernels", Stage::Kernels},
    {"loops", Stage::Loops},
    {"llvm", Stage::Llvm},
    {"asm", Stage::Asm},
});

std::vector<std::string> names() {
  return map_each(kStages, [](const auto& stage) { return std::string(stage.first); });
}

}  // namespace

Stage parse_stage(std::string_view name) {
  for (const auto& [known, stage] : kStages) {
    if (known == name) return stage;
  }
  fail("'{}' is not a stage; the stages are: {}{}", name, stage_names(), suggestion(name, names()));
}

std::string stage_names() { return join(names()); }

}  // namespace minitvm
