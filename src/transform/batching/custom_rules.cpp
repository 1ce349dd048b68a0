#include "transform/batching/custom_rules.h"

#include "graph/nn/reduction.h"

namespace minitvm::batching {
namespace {

using Flags = std::vector<bool>;
/// Gives the value that a batched function returns for its result at a position.
using Finish = std::function<ir::Value(ir::Builder&, size_t, const Batched&, const Dim& size)>;

/// Replaces the function that a setting names by its batched form.
void batch_function(ir::Setting& name, const Library& library, const Dim& outer_size,
                    const Flags& is_batched, const Finish& finish) {
  const std::string callee = std::get<std::string>(name);
  const ir::Signature signature = library.find(callee)->signature;
  const Dim size = outer_size.as_constant() ? outer_size : Dim(Symbol("batch"));
  ir::Builder builder;
  const Batch params = map_each(sequence(0, is_batched.size()), [&](int64_t i) {
    ir::Type type = signature.params[i];
    if (is_batched[i]) type.shape = joined({size}, type.shape);
    return Batched{builder.parameter(type), is_batched[i]};
  });
  const Batch results = batch(builder, library, size, params, [&](const ir::Values& example) {
    return builder.call(callee, signature, example);
  });
  const ir::Values returned = map_each(
      sequence(0, results.size()), [&](int64_t i) { return finish(builder, i, results[i], size); });
  name = library.add(builder.finish("batched", returned));
}

}  // namespace

ir::Composite with_batched_rules(ir::Composite op, const Library& library, const Dim& size,
                                 const Flags& is_batched, size_t results) {
  if (!op.settings.contains("forward")) return op;
  Flags residuals;
  batch_function(op.settings.at("forward"), library, size, is_batched,
                 [&](ir::Builder& builder, size_t i, const Batched& x, const Dim& count) {
                   if (i < results) return with_batch_axis(builder, x, count);
                   residuals.push_back(x.is_batched);
                   return x.value;
                 });
  // The gradient of an operand that the examples share is the sum of theirs.
  batch_function(
      op.settings.at("backward"), library, size, joined(residuals, Flags(results, true)),
      [&](ir::Builder& builder, size_t i, const Batched& x, const Dim& count) {
        const ir::Type& type = builder.type(x.value);
        if (!is_batched[i] && !x.is_batched && !(type.is_tensor() && is_float(type.dtype)))
          return x.value;
        const nn::Array each(builder, with_batch_axis(builder, x, count));
        return (is_batched[i] ? each : nn::sum(each, {0})).value();
      });
  if (op.settings.contains("jvp")) {
    batch_function(op.settings.at("jvp"), library, size, joined(is_batched, is_batched),
                   [](ir::Builder& builder, size_t, const Batched& x, const Dim& count) {
                     return with_batch_axis(builder, x, count);
                   });
  }
  return op;
}

}  // namespace minitvm::batching
