#include <gtest/gtest.h>
#include <minitvm/minitvm.h>

#include "graph/model/graph.h"
#include "graph/text/text.h"
#include "support/compare.h"

namespace minitvm::precision {
namespace {

TEST(Quantization, AGraphOfTheTextFormGetsIntegerProducts) {
  const Graph graph = graph_of(ir::parse(R"(minitvm 1
function main(%x: float32[n, 2], %w: float32[2, 1] = [127, -3]) {
  %y = contract %x, %w {batch=0, depth=1, accumulator=float32}
  return %y
})"));
  // Both are on the grid, so nothing is lost.
  const NamedTensors data{{"x", Tensor::of<float>({2, 2}, {0, 255, 200, 7})}};
  const Graph quantized =
      Quantization(QuantizationConfig{.smoothing = 0}).post_training_quantize(graph, data);
  EXPECT_EQ(compile(quantized).run(data).at(0), Tensor::of<float>({2, 1}, {-765, 25379}));
  EXPECT_NE(inspect(quantized, Stage::Optimized).find("accumulator=int32"), std::string::npos);
}

}  // namespace
}  // namespace minitvm::precision
