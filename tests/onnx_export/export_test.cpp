#include "onnx/export.h"

#include <minitvm/graph.h>

#include "graph/model/graph.h"
#include "graph/reference/evaluate.h"
#include "graph/text/text.h"
#include "support/compare.h"
#include "support/errors.h"
#include "support/random_graph.h"
#include "support/sweep.h"
#include "support/temporary_folder.h"

namespace minitvm::onnx {
namespace {

TEST(Export, RandomProgramsSurviveARoundTrip) {
  const TemporaryFolder folder;
  const std::vector<int> all = seeds(200, 5000);
  size_t refused = 0;
  for (const int seed : all) {
    const ir::RandomProgram program = ir::random_program(seed);
    try {
      export_model(program.module, folder / "model.onnx");
      const Graph imported = load(folder / "model.onnx");
      for (const NamedTensors& inputs : program.input_sets) {
        EXPECT_TRUE(
            close(ir::evaluate(program.module, inputs), ir::evaluate(module_of(imported), inputs)))
            << "seed " << seed;
      }
    } catch (const std::exception& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("ONNX cannot express")) << "seed " << seed;
      ++refused;
    }
  }
  EXPECT_LE(refused, 1 + (all.size() / 4)) << "only recursion and sums of packs are refused";
}

TEST(Export, LargeWeightsGoToADataFile) {
  ir::Module module = ir::parse(R"(minitvm 1
    function main(%a: int64[300], %b: int64[300], %small: int64[] = [1000]) {
      %difference = sub %a, %b
      return %difference, %small
    })");
  module.inputs[0].weight = Tensor::of({300}, sequence(7, 307));
  module.inputs[1].weight = Tensor::of({300}, sequence(0, 300));
  const TemporaryFolder folder;
  export_model(module, folder / "whole.onnx");
  EXPECT_EQ(folder.entry_count(), 1);
  export_model(module, folder / "split.onnx", 4000);
  EXPECT_LT(file_size(folder / "split.onnx"), 1000);
  EXPECT_EQ(file_size(folder / "split.onnx.data"), 4096 + 2400);
  EXPECT_EQ(ir::evaluate(module_of(load(folder / "split.onnx")), {}), ir::evaluate(module, {}));
}

}  // namespace
}  // namespace minitvm::onnx
