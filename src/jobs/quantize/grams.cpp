#include "jobs/quantize/grams.h"

#include "graph/model/graph.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"

namespace minitvm::quantize {
namespace {

Graph gram_graph(int64_t width) {
  ir::Builder builder;
  const nn::Array rows(
      builder, builder.parameter(ir::Type::tensor(DataType::Float32, {Symbol("rows"), width})));
  const nn::Array sum(builder,
                      builder.parameter(ir::Type::tensor(DataType::Float32, {width, width})));
  const nn::Array next = sum + matmul(transpose(rows, {1, 0}), rows);
  return graph_of({{builder.finish("gram", {next.value()})}, {{"rows"}, {"sum"}}, {"next"}});
}

}  // namespace

GramSums::GramSums(const CompileOptions& options)
    : options_{.target = options.target, .threads = options.threads} {}

void GramSums::add(const Tensor& rows, std::optional<Tensor>& sum) {
  const int64_t width = rows.shape()[1];
  if (!products_.contains(width)) products_.emplace(width, compile(gram_graph(width), options_));
  sum = products_.at(width)({rows, sum ? *sum : Tensor(DataType::Float32, {width, width})})[0];
}

}  // namespace minitvm::quantize
