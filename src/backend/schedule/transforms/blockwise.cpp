#include "backend/schedule/transforms/blockwise.h"

#include <algorithm>

#include "backend/ir/math.h"
#include "backend/schedule/analysis.h"
#include "backend/schedule/contraction.h"
#include "backend/schedule/transforms/transforms.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule::transforms {
namespace {

using namespace kernel;
using enum ScalarOp;

class BlockwiseRewriter {
 public:
  /// A length of 0 makes one block, which then has no axis.
  BlockwiseRewriter(Stage online, const Axis& along, int64_t length) : online_(std::move(online)) {
    terms_ = reduction_axes(online_);
    count_ = product(extents_of(terms_));
    if (length == 0) return;
    block_ = {{Symbol::index(outer(along.name()), ceildiv(along.extent(), length))}};
    const Axis step{Symbol::index(inner(along.name()), length), AxisKind::Reduce};
    const Dim first = coordinates_of(block_)[0] * length;
    substitute_in(online_, {{along.symbol, first + step.symbol}});
    inside_ = at_most(first + step.symbol, along.extent() - 1);

    const auto cut = std::ranges::find(terms_, along.symbol, &Axis::symbol);
    *cut = step;
    Dims extents = extents_of(terms_);
    extents[cut - terms_.begin()] = min(along.extent() - first, length);
    count_ = product(extents);
    // A block is skipped only if all its terms are, and the mask in the scores hides the others.
    for (const Condition& part : open_parts(online_.domain)) {
      if (const auto best = upper_bound(part.slack, {step.symbol}))
        visible_ = visible_ & Condition{*best};
    }
  }

  /// Gives a block's term for the online stage.
  Exprs run() { return online_.combiner->is_softmax() ? softmax() : moments(); }

  /// The online stage, once it takes in a term for each block.
  Stage merging(const Exprs& term, const Name& loop) const {
    Stage stage = online_;
    const Axis over{Symbol::index(loop, block_[0].extent()), AxisKind::Reduce};
    stage.axes = joined(spatial_axes(online_), {over});
    stage.value = term[0];
    for (size_t i = 1; i < term.size(); ++i) stage.others[i - 1].value = term[i];
    stage.domain = visible_;
    substitute_in(stage, {{block_[0].symbol, over.symbol}});
    return stage;
  }

  std::vector<Stage> stages;

 private:
  Exprs softmax() {
    const Axes spatial = spatial_axes(online_);
    const Axes rows = joined(part(spatial, 0, spatial.size() - 1), block_);
    const Expr& score = online_.others[0].value;
    const Expr lowest = kOnlineSoftmax.identities(score->dtype)[1];
    const Expr top = kernel::apply(Max, {reduce("top", rows, score, Max), lowest});
    const Axes each = map_each(terms_, [](const Axis& axis) { return Axis{axis.symbol}; });
    if (sums_bytes()) return softmax_in_bytes(rows, each, kernel::apply(Sub, {score, top}), top);
    const DataType stored =
        online_.combiner == kOnlineSoftmaxInBFloat16 ? DataType::BFloat16 : score->dtype;
    const Expr power = exp_of_nonpositive(kernel::apply(Sub, {score, top}), stored);
    const Expr weight =
        convert(add("weights", joined(rows, each), {power}, {}, inside_)[0], score->dtype);
    const Expr total = reduce("total", rows, weight, Add);
    const Expr weighted = kernel::apply(Mul, {weight, online_.value});
    return {reduce("products", joined(rows, {spatial.back()}), weighted, Add), top, total};
  }

  /// Whether the weights may be bytes, and a block is so short that its products fit int32.
  bool sums_bytes() const {
    constexpr int64_t kMostTerms = INT32_MAX / UINT8_MAX / UINT8_MAX;
    return online_.combiner == kOnlineSoftmaxInBytes && plain_element(online_.value) != nullptr &&
           terms_[0].extent().range().high <= kMostTerms;
  }

  /// Dot products take up to eight terms at once, so the weights are padded with zeros to a
  /// multiple of eight. The values that meet those zeros repeat the last one.
  Exprs softmax_in_bytes(const Axes& rows, const Axes& each, const Expr& exponent,
                         const Expr& top) {
    constexpr int64_t kWord = 8;
    const Symbol& key = each[0].symbol;
    const Symbol padded = Symbol::index(key.name(), ceildiv(key.extent(), kWord) * kWord);
    const Condition in_words = at_most(padded, ceildiv(count_, kWord) * kWord - 1);
    const Expr power =
        guard(at_most(padded, count_ - 1),
              exp_in_steps_of_a_byte(substitute(exponent, {{key, padded}})), zero(DataType::UInt8));
    const Expr weight = convert(add("weights", joined(rows, {{padded}}), {power}, {}, in_words)[0],
                                DataType::Int32);
    const auto sum = [&](const Name& name, const Axes& spatial, const Expr& term) {
      const Axes axes = joined(spatial, {{padded, AxisKind::Reduce}});
      return convert(add(name, axes, {term}, Add, in_words)[0], top->dtype);
    };
    const Access& value = *plain_element(online_.value);
    const Expr clamped =
        load(value.buffer, substitute(value.index, {{key, min(padded, count_ - 1)}}));
    const Expr total = sum("total", rows, weight);
    const Expr weighted = kernel::apply(Mul, {weight, convert(clamped, DataType::Int32)});
    return {sum("products", joined(rows, {spatial_axes(online_).back()}), weighted), top, total};
  }

  Exprs moments() {
    // An axis along which the elements are contiguous stays last, where the vectors are.
    Axes points = spatial_axes(online_);
    const bool has_lanes = !points.empty() && points.back().extent() != 1 &&
                           loads_vectorize_along(online_, points.back());
    points.insert(points.end() - (has_lanes ? 1 : 0), block_.begin(), block_.end());

    const Expr& x = online_.value;
    const Expr count = convert(index_value(count_), x->dtype);
    const Expr mean =
        add("mean", points, {kernel::apply(Div, {reduce("sum", points, x, Add), count})})[0];
    const Expr distance = kernel::apply(Sub, {x, mean});
    Exprs both{mean, reduce("squares", points, kernel::apply(Mul, {distance, distance}), Add)};
    // One stage gives both, so that both can be computed while the block is in the cache.
    if (!block_.empty()) both = add("blocks", points, both);
    return joined(both, {count, zero(x->dtype), zero(x->dtype)});
  }

  Expr reduce(const Name& name, const Axes& spatial, const Expr& term, ScalarOp combiner) {
    return add(name, joined(spatial, terms_), {term}, combiner, inside_)[0];
  }

  /// Adds a stage, and gives loads of its results at its own point.
  Exprs add(const Name& name, const Axes& axes, const Exprs& values,
            std::optional<Combiner> combiner = {}, const Condition& domain = {}) {
    Stage stage = local_stage(online_.name() + "." + name, axes, values, combiner);
    stage.domain = domain;
    stages.push_back(with_own_axes(stage));
    return map_each(stage.outputs(),
                    [&](const Buffer& made) { return load(made, stage.target.index); });
  }

  Stage online_;
  /// The axis over the blocks, if there is one, and the reduction axes within a block.
  Axes block_;
  Axes terms_;
  /// How many terms a block has, and which points within it are terms.
  Dim count_;
  Condition inside_;
  Condition visible_;
};

}  // namespace

void blockwise(Plan& plan, StagePlan& online, const Name& loop, int64_t length) {
  if (!online.stage.is_online()) refuse("the stage is no online reduction");
  if (!online.relations.empty() || online.is_blockwise || online.place) {
    refuse("it must come before the stage is split or placed");
  }
  if (length != 0) expect_factor(length);
  const Stage stage = online.stage;
  const Axis& along = stage.axes[online.axis_position(loop)];
  if (along.kind != AxisKind::Reduce) refuse("it is no reduction loop");

  BlockwiseRewriter rewriter(stage, along, length);
  const Exprs term = rewriter.run();
  for (const Stage& producer : rewriter.stages) plan.add_producer(online, producer);
  if (length != 0) {
    online = StagePlan(rewriter.merging(term, loop));
    online.is_blockwise = true;
    return;
  }
  online.stage = {.axes = spatial_axes(stage), .target = stage.target, .value = term[0]};
  for (size_t i = 1; i < term.size(); ++i) {
    online.stage.others.push_back({stage.others[i - 1].target, term[i]});
  }
  compute_inline(plan, online);
}

}  // namespace minitvm::schedule::transforms
