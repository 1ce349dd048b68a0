#include <gmock/gmock.h>
#include <minitvm/tune.h>

#include "compile/library/sample_inputs.h"
#include "graph/model/graph.h"
#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "jobs/tune/samples.h"

namespace minitvm::autoschedule {
namespace {

TEST(Winograd, BothTilesMatchTheEvaluatorAtEverySize) {
  const Graph graph = graph_of(ir::parse(R"(minitvm 1
      function main(%x: float32[n, h, w, 16], %w: float32[3, 3, 16, 20]) {
        %c = conv %x, %w {strides=[1, 1], dilations=[1, 1], input_dilations=[1, 1], low=[1, 1],
                          high=[1, 1], groups=1, accumulator=float32}
        %y = abs %c
        return %y
      })"));
  const Kernel kernel = kernels_of(graph).back();
  const SearchSpace space = AutoScheduler().analyze_and_create_search_space(kernel);
  const auto named = [&](const std::string& ending) {
    return std::ranges::find_if(space.choices(),
                                [&](const Choice& choice) { return choice.name.ends_with(ending); })
        ->name;
  };
  for (const auto& [tile, one_pass] : {std::pair(2, 1), std::pair(4, 0), std::pair(4, 1)}) {
    const ScheduleConfig config =
        space.config(space.nearest({{named("algorithm"), tile}, {named("one pass"), one_pass}}));
    EXPECT_THAT(config.text(), testing::HasSubstr("winograd"));
    const Executable compiled = compile(graph, {.schedules = {{kernel.key(), config}}});
    for (const Shape& shape : {Shape{1, 1, 1, 16}, Shape{2, 7, 9, 16}, Shape{1, 16, 13, 16}}) {
      const NamedTensors inputs = with_sample_inputs({}, graph.inputs(), {{"x", shape}});
      const Tensor expected = ir::evaluate(module_of(graph), inputs)[0];
      EXPECT_EQ(tuning::mismatch(compiled.run(inputs)[0], expected, DataType::Float32), "")
          << config.text();
    }
  }
  EXPECT_LT(AutoScheduler({.measure = {.winograd = false}})
                .analyze_and_create_search_space(kernel)
                .size(),
            space.size());
}

}  // namespace
}  // namespace minitvm::autoschedule
