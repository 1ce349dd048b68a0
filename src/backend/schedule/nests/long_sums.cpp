#include "backend/schedule/nests/long_sums.h"

#include <algorithm>

#include "backend/schedule/analysis.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A sum of up to `longest_plain` terms for each accumulator is left alone. A longer one is added
/// in blocks of `block` terms.
struct Blocking {
  int64_t longest_plain;
  int64_t block;
};

/// NumPy's pairwise sum adds runs of 16 terms in order, and has about the same error.
constexpr Blocking kForSums{64, 32};
/// A matrix product has no time to spare between its multiplications, and BLAS libraries add in
/// blocks of about this length.
constexpr Blocking kForProducts{8192, 512};

/// Whether the stage is a sum of products in which several points share an element of a factor.
bool shares_a_factor(const Stage& stage) {
  const auto factors = factors_of(stage);
  return factors &&
         std::ranges::any_of(non_unit_axes(stage, AxisKind::Spatial), [&](const Axis& axis) {
           const auto moves = [&](const Dim& dim) { return mentions(dim, axis.symbol); };
           return std::ranges::any_of(dims_of(factors->first), moves) !=
                  std::ranges::any_of(dims_of(factors->second), moves);
         });
}

/// How many terms these loops add to one accumulator. A vector's lanes are added pairwise.
Dim terms_in(const Leaves& loops) {
  Dim terms = 1;
  for (const auto& [loop, variable] : loops) {
    if (loop.kind == AxisKind::Reduce && loop.mode != LoopMode::Vector) terms *= variable.extent();
  }
  return terms;
}

/// The innermost serial reduction loop that may be longer than a block, with the loops inside it.
std::optional<size_t> loop_to_cut(const Leaves& loops, int64_t block) {
  for (size_t i = loops.size(); i-- > 0;) {
    if (loops[i].loop.kind == AxisKind::Reduce && loops[i].loop.mode == LoopMode::Serial &&
        terms_in(part(loops, i)).range().high > block) {
      return i;
    }
  }
  return std::nullopt;
}

/// An element of a new buffer that has one for each point of these spatial loops.
Access one_per_point(const Name& name, DataType dtype, const Leaves& points) {
  const Dims shape = map_each(points, [](const Leaf& leaf) { return leaf.variable.extent(); });
  return {make_buffer(name, Role::Local, dtype, shape),
          map_each(points, [](const Leaf& leaf) { return Dim(leaf.variable); })};
}

Block carry_over(const Access& sum, const Access& total, const Access& next) {
  using enum ScalarOp;
  const DataType dtype = sum.buffer->dtype;
  const auto value = [](const Access& at) { return load(at.buffer, at.index); };
  const Expr absorbed = kernel::apply(Sub, {value(next), value(total)});
  const Expr rest = kernel::apply(Sub, {value(sum), absorbed});
  // Once the total is infinite, the rest would be NaN and would spoil it.
  const Expr infinity = literal(Scalar::from_double(dtype, kInfinity));
  const Expr is_finite = kernel::apply(Less, {kernel::apply(Abs, {rest}), infinity});
  return {{Store{next, kernel::apply(Add, {value(total), value(sum)})}},
          {Store{sum, kernel::apply(Select, {is_finite, rest, zero(dtype)})}},
          {Store{total, value(next)}}};
}

}  // namespace

std::optional<Compensation> compensation_for(const Stage& stage, const Leaves& loops,
                                             const Access& sum, bool is_on_device,
                                             const OverPoints& over_points) {
  const DataType dtype = sum.buffer->dtype;
  if (!stage.is_reduction() || stage.combiner != ScalarOp::Add ||
      (dtype != DataType::Float32 && dtype != DataType::Float64)) {
    return std::nullopt;
  }
  const Blocking blocking = shares_a_factor(stage) ? kForProducts : kForSums;
  const Condition is_long = at_most(blocking.longest_plain + 1, terms_in(loops));
  const std::optional<size_t> cut = loop_to_cut(loops, blocking.block);
  const Leaves points = filtered(loops, is_spatial);
  // A GPU's thread has room for a second tile of its own, but not for one that its block shares.
  if (never(is_long) || !cut || (is_on_device && !std::ranges::all_of(points, is_tile))) {
    return std::nullopt;
  }

  const auto is_lane = [](const Leaf& leaf) { return leaf.loop.mode == LoopMode::Vector; };
  const Access total = one_per_point(stage.name() + ".total", dtype, points);
  const Access next = one_per_point(stage.name() + ".next", dtype, filtered(points, is_lane));
  const auto if_long = [&](size_t first, const Block& body) {
    const Block block = over_points(part(loops, first), body);
    return always(is_long) ? block : Block{{When{is_long}, block}};
  };
  const Symbol& blocked = loops[*cut].variable;
  const int64_t most = blocking.block / terms_in(part(loops, *cut + 1)).range().high;
  return Compensation{
      .outermost = loops[0].variable,
      .start = if_long(0, {{Store{total, zero(dtype)}}}),
      .finish = if_long(0, {{Store{sum, load(total.buffer, total.index), ScalarOp::Add}}}),
      .blocked = blocked,
      .length = balanced_factor(blocked.extent().as_constant().value_or(most), most),
      .carry = if_long(*cut, carry_over(sum, total, next)),
      .locals = {total.buffer, next.buffer}};
}

void compensate(const Compensation& compensation, Stmt& outermost, Stmt& blocked) {
  const auto [variable, extent, mode] = *blocked.as<For>();
  const int64_t length = compensation.length;
  const Symbol block =
      Symbol::index(variable.name() + ".block", ceildiv(variable.extent(), length));
  const Symbol step = Symbol::index(variable.name(), length);
  const Dim first = block * Dim(length);
  const Stmt steps{For{step, min(extent - first, length)},
                   substitute(blocked.body, {{variable, first + step}})};
  blocked = {For{block, ceildiv(extent, length)}, joined(compensation.carry, {steps})};
  outermost = {When{}, joined(joined(compensation.start, {outermost}), compensation.finish)};
}

}  // namespace minitvm::schedule
