#include <gtest/gtest.h>
#include <minitvm/executable.h>

#include "graph/model/graph.h"
#include "graph/reference/evaluate.h"
#include "support/compare.h"
#include "support/random_graph.h"
#include "support/sweep.h"

namespace minitvm {
namespace {

void expect_agreement(const std::vector<int>& seeds, const CompileOptions& options) {
  for (const int seed : seeds) {
    const ir::RandomProgram program = ir::random_program(seed);
    try {
      const Executable executable = compile(graph_of(program.module), options);
      for (const NamedTensors& inputs : program.input_sets) {
        EXPECT_TRUE(close(ir::evaluate(program.module, inputs), executable.run(inputs)))
            << "seed " << seed;
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
}

TEST(RandomPrograms, CompiledCodeAgreesWithTheEvaluator) {
  expect_agreement(seeds(300, 5000), {.threads = 3});
}

TEST(RandomPrograms, GpuCodeAgreesWithTheEvaluator) {
  expect_agreement(seeds(12, 500), {.target = "opencl"});
}

TEST(RandomPrograms, EachHasLegalDefaultSchedulesOnAGpu) {
  for (const int seed : seeds(300, 5000)) {
    const Graph graph = graph_of(ir::random_program(seed).module);
    EXPECT_NO_THROW(inspect(graph, Stage::Llvm, {.target = "cuda"})) << "seed " << seed;
  }
}

}  // namespace
}  // namespace minitvm
