#include "graph/nn/loss.h"

#include <limits>

#include "graph/ir/infer.h"
#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

void expect_shape(const Array& labels, const Dims& shape) {
  const ir::Require fit =
      ir::equal_extents(labels.shape(), shape, "the labels have the shape {}, not {}");
  if (never(fit.condition)) throw Error(describe(fit));
  labels.builder().require(fit);
}

Array loss_by_probabilities(const Array& logits, const Array& labels) {
  expect_shape(labels, logits.shape());
  return float_composite({"cross_entropy"}, {logits, labels}, [](const Arrays& params) {
    const Array logs = log_softmax(params[0], {-1});
    const Array is_left_out =
        equal(params[1], 0) & equal(logs, -std::numeric_limits<double>::infinity());
    return -sum(params[1] * where(is_left_out, 0, logs), {-1});
  });
}

Array loss_by_class(const Array& logits, const Array& labels, int64_t ignore_index) {
  const Dim& classes = logits.extent(-1);
  expect_shape(labels, part(logits.shape(), 0, logits.rank() - 1));
  const Array given = cast(labels, DataType::Int64);
  const Array is_ignored = equal(given, Scalar::from_int(DataType::Int64, ignore_index));
  const Array wide = where(is_ignored, 0, given);
  // Any other negative label was surely meant to be ignored, so it must not count from the end.
  const Dim least = wide.builder().read(reduce_all(ScalarOp::Min, wide).value());
  wide.builder().require({at_most(0, least), "the label {} is negative", {least}});
  const Arrays operands{logits, checked_indices(wide, classes)};
  const Array losses = composite({"cross_entropy"}, operands, [&](const Arrays& params) {
    const Array logs = log_softmax(widen(params[0]), {-1});
    const Array is_label = equal(unsqueeze(params[1], {-1}), iota(logs.builder(), classes));
    return cast(-sum(where(is_label, logs, 0), {-1}), logits.dtype());
  });
  return where(is_ignored, 0, losses);
}

}  // namespace

Array cross_entropy(const Array& logits, const Array& labels, int64_t ignore_index) {
  return is_float(labels.dtype()) ? loss_by_probabilities(logits, labels)
                                  : loss_by_class(logits, labels, ignore_index);
}

}  // namespace minitvm::nn
