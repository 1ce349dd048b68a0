// The derivative of any reduction is a weighted sum, and this file computes the weights. The
// derivative of a maximum is divided equally among the elements that reach it. A product's weights
// are the products of all the other elements. They are found without dividing, so they are right at
// zeros and to every order.

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "transform/autodiff/rules.h"

namespace minitvm::autodiff {

using namespace nn;

namespace {

Array ones(const Array& like, const Dims& shape) {
  return full(like.builder(), shape, Scalar::from_int(like.dtype(), 1));
}

/// Merges the first `count` axes into one.
Array flattened(const Array& x, size_t count) {
  return reshape(x, joined({product(part(x.shape(), 0, count))}, part(x.shape(), count)));
}

/// An exclusive running product along the first axis. With indices, as in a scatter, each step
/// gives the product so far of the elements that it updates. With none, every step updates the
/// whole of `start`.
Array product_so_far(const Array& start, const Array& factors, const Arrays& indices,
                     bool reverse) {
  ir::Builder& b = start.builder();
  const auto step = [&](const ir::Values& params) -> ir::Values {
    const Arrays all = arrays_of(b, params);
    const Arrays at = part(all, 2);
    if (at.empty()) return values_of({all[0] * all[1], all[0]});
    const Array before = gather(all[0], at);
    return values_of({scatter(all[0], at, before * all[1]), before});
  };
  return {b, b.scan({1, factors.extent(0), reverse}, values_of(joined({start, factors}, indices)),
                    step)[1]};
}

Array product_of_others(const Array& start, const Array& factors, const Arrays& indices) {
  return product_so_far(start, factors, indices, false) *
         product_so_far(ones(start, start.shape()), factors, indices, true);
}

}  // namespace

std::optional<Array> reduce_weights(const Site& site, const ir::Reduce& op) {
  if (op.combiner == ScalarOp::Add) return std::nullopt;
  const Array x = cast(site.operand(0), op.accumulator);
  if (op.combiner != ScalarOp::Mul) {
    const Array reaches = equal(x, unsqueeze(site.result(), op.axes));
    const Array count = emit(ir::Reduce{ScalarOp::Add, op.axes, widened(x.dtype())}, {reaches});
    return where(reaches, unsqueeze(cast(1 / count, x.dtype()), op.axes), 0);
  }
  const Ints order = joined(op.axes, complement(op.axes, x.rank()));
  const Array moved = nn::transpose(x, order);
  const Array weights =
      product_of_others(ones(x, site.result_types[0].shape), flattened(moved, op.axes.size()), {});
  return nn::transpose(reshape(weights, moved.shape()), inverse_permutation(order));
}

std::optional<Array> scatter_weights(const Site& site, const ir::Scatter& op, size_t i) {
  if (op.combiner.value_or(ScalarOp::Add) == ScalarOp::Add) return std::nullopt;
  const Array x = site.operand(0);
  const Array updates = site.operand(1);
  const Arrays indices = indices_of(site);
  if (op.combiner == ScalarOp::Mul) {
    if (i == 0) return scatter(ones(x, x.shape()), indices, updates, ScalarOp::Mul);
    const size_t rank = indices[0].rank();
    const Arrays steps =
        map_each(indices, [&](const Array& index) { return flattened(index, rank); });
    return reshape(product_of_others(x, flattened(updates, rank), steps), updates.shape());
  }
  const Array kept = cast(equal(x, site.result()), x.dtype());
  const Array taken = cast(equal(updates, gather(site.result(), indices)), x.dtype());
  const Array fraction = 1 / scatter(kept, indices, taken, ScalarOp::Add);
  return i == 0 ? kept * fraction : taken * gather(fraction, indices);
}

}  // namespace minitvm::autodiff
