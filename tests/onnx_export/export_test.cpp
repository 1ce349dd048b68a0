#include "onnx/export.h"

#include <minitvm/graph.h>

#include "graph/ir/rewriter.h"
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

/// An exported scatter rounds 16-bit floats once, and not after each update, as the manual says.
ir::Module with_wide_scatters(ir::Module module) {
  const auto widen = [](ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                        ir::Values operands) -> ir::Values {
    ir::Builder& b = rewriter.builder();
    if (!node.is<ir::Scatter>() || !is_narrow_float(b.dtype(operands[0])))
      return rewriter.copy(node, op, operands);
    const DataType narrow = b.dtype(operands[0]);
    for (const int i : {0, 1}) operands[i] = b.apply(ir::Cast{DataType::Float32}, {operands[i]});
    return {b.apply(ir::Cast{narrow}, {b.apply(op, operands)})};
  };
  for (ir::Function& function : module.functions) function = ir::rewrite(function, widen);
  return module;
}

TEST(Export, RandomProgramsSurviveARoundTrip) {
  const TemporaryFolder folder;
  const std::vector<int> all = seeds(200, 5000);
  size_t refused = 0;
  for (const int seed : all) {
    const ir::RandomProgram program = ir::random_program(seed);
    try {
      export_model(program.module, folder / "model.onnx");
      const Graph imported = load(folder / "model.onnx");
      const ir::Module meant = with_wide_scatters(program.module);
      for (const NamedTensors& inputs : program.input_sets) {
        EXPECT_TRUE(close(ir::evaluate(meant, inputs), ir::evaluate(module_of(imported), inputs)))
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
