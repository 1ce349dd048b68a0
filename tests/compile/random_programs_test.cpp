#include <gtest/gtest.h>
#include <minitvm/executable.h>

#include "graph/evaluate.h"
#include "support/compare.h"
#include "support/random_graph.h"
#include "support/sweep.h"

namespace minitvm {
namespace {

TEST(RandomPrograms, CompiledCodeAgreesWithTheEvaluator) {
  for (const int seed : seeds(300, 5000)) {
    const ir::RandomProgram program = ir::random_program(seed);
    try {
      const Executable executable = compile(Graph(program.module), {.threads = 3});
      for (const NamedTensors& inputs : program.input_sets) {
        EXPECT_TRUE(close(ir::evaluate(program.module, inputs), executable.run(inputs)))
            << "seed " << seed;
      }
    } catch (const std::exception& error) {
      ADD_FAILURE() << "seed " << seed << ": " << error.what();
    }
  }
}

}  // namespace
}  // namespace minitvm
