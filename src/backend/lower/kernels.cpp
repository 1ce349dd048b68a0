// Builds the kernel for one Stored value. Starting from the root, it asks each primitive for one of
// its elements as an expression of its operands' elements. An Inlined operand is expanded in turn,
// a Staged one becomes a stage that is loaded from, and a Stored one becomes a parameter. For y =
// transpose(x) + 1 this gives out[i0, i1] = in0[i1, i0] + 1.

#include "backend/lower/kernels.h"

#include <algorithm>
#include <map>

#include "backend/lower/block_product.h"
#include "backend/lower/masks.h"
#include "graph/ir/infer.h"
#include "graph/ir/markers.h"
#include "support/base/error.h"
#include "support/symbolic/axes.h"

namespace minitvm::lower {
namespace {

using namespace kernel;
using ir::Node;
using ir::setting;
using ir::Value;

Dims reshape_index(const Dims& index, const Dims& from, const Dims& to) {
  if (from == to) return index;
  if (!differ_by_unit_axes(from, to)) return unflatten(flatten(index, from), to);
  // Under a guard the index may be out of range, and flattening and unflattening it would then
  // change it.
  Dims moved(to.size());
  const Dims kept = pick(index, non_unit_axes(from));
  auto next = kept.begin();
  for (const int64_t axis : non_unit_axes(to)) moved[axis] = *next++;
  return moved;
}

/// Where an index of a padded axis falls in the axis itself, and whether it falls on an element.
std::pair<Dim, Condition> unpad(const Dim& index, const Dim& low, int64_t step, const Dim& extent) {
  const Dim source = floordiv(index - low, step);
  return {source, in_range(source, extent) & at_most(mod(index - low, step), 0)};
}

/// The axes of a reduction over some axes of a shape, and the index into that shape.
std::pair<Axes, Dims> reducing(const Dims& shape, const Ints& reduced) {
  const Ints kept = complement(reduced, shape.size());
  const Axes spatial = make_axes("i", pick(shape, kept));
  const Axes axes = joined(spatial, make_axes("k", pick(shape, reduced), AxisKind::Reduce));
  return {axes, pick(coordinates_of(axes), inverse_permutation(joined(kept, reduced)))};
}

/// Whether an image lies in memory as a few planes, as a model's input of red, green and blue does.
/// A bfloat16 copy keeps the planes, so that `tensorize` can pair them up a vector at a time.
bool has_planes(const Expr& pixel, const Axes& axes) {
  constexpr int64_t kMostPlanes = 4;
  const int64_t channels = axes.back().extent().as_constant().value_or(0);
  const std::vector<Access> loads = loads_of(pixel);
  return pixel->dtype == DataType::BFloat16 && channels > 1 && channels <= kMostPlanes &&
         loads.size() == 1 && stride_of(loads[0].position(), axes.rbegin()[1].symbol) == Dim(1);
}

/// A softmax product's element, from the two sums of its online softmax.
Expr normalized(const Expr& sum, const Expr& total, ir::ZeroRows zero_rows) {
  using enum ScalarOp;
  const Expr none = zero(sum->dtype);
  // The total is 0 if every score is hidden, and is otherwise NaN or at least 1.
  const Expr one = literal(Scalar::from_int(sum->dtype, 1));
  Expr ratio = kernel::apply(Mul, {sum, kernel::apply(Div, {one, total})});
  switch (zero_rows) {
    case ir::ZeroRows::None: return ratio;
    case ir::ZeroRows::AllHidden:
      return kernel::apply(Select, {kernel::apply(Equal, {total, none}), none, ratio});
    case ir::ZeroRows::AllUndefined:
      return kernel::apply(Select, {kernel::apply(Less, {none, total}), ratio, none});
  }
  internal_error("unknown rows");
}

class KernelBuilder {
 public:
  KernelBuilder(const Fusion& fusion, const Node& root) : fusion_(fusion), root_(root) {}

  FusedKernel build() {
    note(root_);
    Stage last = root_stage();
    Kernel& kernel = fused_.kernel;
    append(kernel.params, last.outputs());
    kernel.stages.push_back(std::move(last));
    kernel.sizes = sizes_of(kernel.stages);
    verify(kernel);

    constexpr size_t kNamed = 4;
    std::ranges::sort(members_, {}, [](const Node* node) { return node->results[0]; });
    std::vector<std::string> words;
    if (is_tagged(root_, ir::kByMatrices)) words.push_back(name_of(root_.op));
    for (const Node* node : members_) {
      const bool is_minor = node->is<ir::Constant, ir::Reshape, ir::Broadcast, ir::Transpose>() ||
                            is_tagged(*node, ir::kDecoded) ||
                            node->op == ir::Op(ir::Map{ScalarOp::CheckFloat16});
      if (is_minor && node != &root_) continue;
      if (!contains(words, name_of(node->op))) words.push_back(name_of(node->op));
      if (!node->source.empty() && !contains(fused_.sources, node->source)) {
        fused_.sources.push_back(node->source);
      }
    }
    fused_.name = join(part(words, 0, kNamed), "_");
    return std::move(fused_);
  }

 private:
  static constexpr int kMostSpeltOut = 128;

  const ir::Type& type(Value value) const { return fusion_.function().type(value); }
  const Dims& shape(Value value) const { return type(value).shape; }

  void note(const Node& node) {
    if (!contains(members_, &node)) members_.push_back(&node);
  }

  // ---- Stages

  Stage root_stage() {
    const Value result = root_.results[0];
    fused_.outputs = joined({result}, fusion_.placement(result).other_outputs);
    if (root_.is<ir::Scatter, ir::UpdateSlice>()) fused_.updated = root_.operands[0];
    const Buffer out = make_buffer("out", fused_.updated ? Role::Updated : Role::Output,
                                   type(result).dtype, shape(result));
    if (const auto* op = root_.as<ir::Scatter>()) return scatter(*op, out);
    if (const auto* op = root_.as<ir::UpdateSlice>()) return update_slice(*op, out);
    if (const auto* op = root_.as<ir::CumSum>()) return cumsum(*op, out);

    // The loops of a stored transpose follow its operand's shape.
    const bool permutes = keeps_last_axis(root_);
    const Dims& natural = shape(permutes ? root_.operands[0] : result);
    Stage stage;
    Dims index;
    if (is_reduction(root_)) {
      stage = reduction(root_, "out");
      index = reshape_index(stage.target.index, stage.target.buffer->shape, natural);
    } else {
      stage.axes = axes_of(result, natural);
      index = reshape_index(coordinates_of(stage.axes), extents_of(stage.axes), natural);
      stage.value = permutes ? element(root_.operands[0], index) : compute(root_, index);
    }
    stage.target = {out, permutes ? pick(index, root_.as<ir::Transpose>()->order) : index};
    elements_[result].emplace_back(index, stage.value);  // another output may be made from this one
    for (const Value other : part(fused_.outputs, 1)) {
      const std::string name = fmt::format("out.{}", stage.others.size() + 1);
      const Buffer buffer = make_buffer(name, Role::Output, type(other).dtype, natural);
      stage.others.push_back({{buffer, index}, element(other, index)});
    }
    return stage;
  }

  /// The axes over which a value is computed. They have the `usual` extents, unless the value ends
  /// a product's epilogue. Then they follow the product, so that the two can be tiled together.
  Axes axes_of(Value value, const Dims& usual) {
    const Node* anchor = fusion_.anchor(value);
    if (anchor == nullptr) return make_axes("i", usual);
    const Axes axes = make_axes("i", staged(*anchor, shape(anchor->results[0]))[0]->shape);
    epilogue_indices_[anchor] = coordinates_of(axes);
    return axes;
  }

  Stage scatter(const ir::Scatter& op, const Buffer& out) {
    const Value updates = root_.operands[1];
    const size_t index_rank = shape(root_.operands[2]).size();
    // Two indices may be equal, so only the axes that they leave whole are independent.
    const Axes indexed = make_axes("k", part(shape(updates), 0, index_rank), AxisKind::Ordered);
    const Axes whole = make_axes("i", part(shape(updates), index_rank));
    Stage stage{.axes = joined(indexed, whole), .target = {out}, .combiner = op.combiner};
    for (const Value indices : part(root_.operands, 2)) {
      const Symbol symbol = data_symbol(out->shape[stage.target.index.size()]);
      stage.data_indices.push_back({symbol, element(indices, coordinates_of(indexed))});
      stage.target.index.emplace_back(symbol);
    }
    append(stage.target.index, coordinates_of(whole));
    stage.value = element(updates, coordinates_of(stage.axes));
    return stage;
  }

  Stage update_slice(const ir::UpdateSlice& op, const Buffer& out) {
    const Axes axes = make_axes("i", shape(root_.operands[1]));
    Dims index = coordinates_of(axes);
    const std::optional<Value> added = fusion_.added_in_place(root_);
    const Expr value = element(added.value_or(root_.operands[1]), index);
    for (size_t i = 0; i < index.size(); ++i) index[i] += op.starts[i];
    if (added) return {axes, {out, index}, value, ScalarOp::Add};
    return {axes, {out, index}, value};
  }

  Stage cumsum(const ir::CumSum& op, const Buffer& out) {
    Axes axes = make_axes("i", out->shape);
    axes[op.axis].kind = AxisKind::Ordered;
    const Dims index = coordinates_of(axes);
    Dims before = index;
    before[op.axis] += -1;
    const Expr term = element(root_.operands[0], index);
    const Expr sum = kernel::apply(ScalarOp::Add, {load(out, before), term});
    return {axes, {out, index}, guard(at_most(1, index[op.axis]), sum, term)};
  }

  static bool is_reduction(const Node& node) {
    return node.is<ir::Reduce, ir::Unwindow, ir::Contract, ir::Conv>();
  }

  Stage reduction(const Node& node, const std::string& name) {
    if (const auto* op = node.as<ir::Conv>()) return conv(*op, node, name);
    const Value x = node.operands[0];
    const DataType dtype = type(node.results[0]).dtype;
    if (const auto* op = node.as<ir::Reduce>()) {
      const auto [axes, index] = reducing(shape(x), op->axes);
      return local_stage(name, axes, convert(element(x, index), dtype), op->combiner);
    }
    const Axes spatial = make_axes("i", shape(node.results[0]));
    const Dims at = coordinates_of(spatial);
    if (const auto* op = node.as<ir::Contract>()) {
      const size_t rows_end = shape(x).size() - op->depth;
      const Axes reduced = make_axes("k", part(shape(x), rows_end), AxisKind::Reduce);
      const Dims k = coordinates_of(reduced);
      const Expr left = element(x, joined(part(at, 0, rows_end), k));
      const Dims right = joined(joined(part(at, 0, op->batch), k), part(at, rows_end));
      return sum_of_products(name, joined(spatial, reduced), left, element(node.operands[1], right),
                             dtype);
    }
    const auto& op = std::get<ir::Unwindow>(node.op);
    const Axes offsets = make_axes("k", part(shape(x), at.size()), AxisKind::Reduce);
    Dims index = joined(at, coordinates_of(offsets));
    Condition hits;
    for (size_t i = 0; i < op.axes.size(); ++i) {
      const int64_t axis = op.axes[i];
      const auto [window, hit] =
          unpad(at[axis], index[at.size() + i] * op.dilations[i], op.strides[i], shape(x)[axis]);
      index[axis] = window;
      hits = hits & hit;
    }
    return local_stage(name, joined(spatial, offsets), guard(hits, element(x, index), zero(dtype)),
                       ScalarOp::Add);
  }

  /// With groups, the output channel is two axes, so that the input's index stays linear.
  Stage conv(const ir::Conv& op, const Node& node, const std::string& name) {
    const Value x = node.operands[0];
    const Value filter = node.operands[1];
    const size_t rank = op.strides.size();
    const Dim filters = floordiv(shape(filter).back(), op.groups);
    const Dims channels = op.groups == 1 ? Dims{filters} : Dims{op.groups, filters};
    const Axes spatial =
        make_axes("i", joined(part(shape(node.results[0]), 0, rank + 1), channels));
    const Axes reduced = make_axes("k", part(shape(filter), 0, rank + 1), AxisKind::Reduce);
    const Dims at = coordinates_of(spatial);
    const Dims k = coordinates_of(reduced);

    Dims index{at[0]};
    Dims padded_shape = shape(x);
    for (size_t i = 0; i < rank; ++i) {
      index.push_back(at[i + 1] * op.strides[i] + k[i] * op.dilations[i]);
      padded_shape[i + 1] =
          ir::padded_extent(shape(x)[i + 1], op.low[i], op.high[i], op.input_dilations[i]);
    }
    index.push_back((op.groups == 1 ? 0 : at[rank + 1]) * shape(filter)[rank] + k[rank]);

    Expr input;
    if (padded_shape == shape(x) && op.low == Dims(rank, 0) && op.high == op.low) {
      input = element(x, index);
    } else {
      const ir::Pad pad{
          joined(joined({0}, op.low), {0}), {}, joined(joined({1}, op.input_dilations), {1})};
      const Axes axes = make_axes("i", padded_shape);
      const Expr value = padded(pad, x, zero(type(x).dtype), coordinates_of(axes));
      Ints order = sequence(0, axes.size());
      if (has_planes(value, axes)) std::rotate(order.begin() + 1, order.end() - 1, order.end());
      input = load(add_stage(local_stage(name + ".padded", pick(axes, order), value))[0],
                   pick(index, order));
    }
    const Expr weight = element(filter, joined(k, {flatten(part(at, rank + 1), channels)}));
    return sum_of_products(name, joined(spatial, reduced), input, weight, op.accumulator);
  }

  static Stage sum_of_products(const std::string& name, const Axes& axes, const Expr& a,
                               const Expr& b, DataType dtype) {
    const Expr product = kernel::apply(ScalarOp::Mul, {convert(a, dtype), convert(b, dtype)});
    return local_stage(name, axes, product, ScalarOp::Add);
  }

  /// The scores are [batch..., rows..., keys], and the values [batch..., keys, columns].
  Stage softmax_product(const Node& node, const std::string& name) {
    const DataType dtype = type(node.results[0]).dtype;
    const Axes spatial = make_axes("i", shape(node.results[0]));
    const Axes keys = make_axes("k", {shape(node.operands[0]).back()}, AxisKind::Reduce);
    const Dims at = coordinates_of(spatial);
    const Dims of_score = joined(part(at, 0, at.size() - 1), coordinates_of(keys));
    const Dims batch = part(at, 0, setting<int64_t>(node, "batch"));
    const Expr score = element(node.operands[0], of_score);
    const Expr value = element(node.operands[1], joined(batch, {of_score.back(), at.back()}));
    const Exprs term{convert(value, dtype), score, literal(Scalar::from_int(dtype, 1))};
    const auto weights = static_cast<DataType>(setting<int64_t>(node, "weights"));
    Stage stage = local_stage(name, joined(spatial, keys), term,
                              weights == DataType::UInt8      ? kOnlineSoftmaxInBytes
                              : weights == DataType::BFloat16 ? kOnlineSoftmaxInBFloat16
                                                              : kOnlineSoftmax);

    // The mask may be another kernel's work, so a second builder spells the score out in full.
    KernelBuilder spelling(fusion_, node);
    spelling.nodes_to_spell_out_ = kMostSpeltOut;
    stage.domain = where_visible(spelling.element(node.operands[0], of_score), keys[0].symbol);
    return stage;
  }

  Stage moments(const Node& node, const std::string& name) {
    const Value x = node.operands[0];
    const auto [axes, index] = reducing(shape(x), setting<Ints>(node, "axes"));
    const Expr none = zero(type(x).dtype);
    const Expr one = literal(Scalar::from_int(type(x).dtype, 1));
    return local_stage(name, axes, Exprs{element(x, index), none, one, none, none}, kOnlineMoments);
  }

  Stage block_product(const Node& node, const std::string& name) {
    const auto operand = [&](size_t i, const Dims& at) { return element(node.operands[i], at); };
    auto [dots, sums] = block_product_stages(fusion_.function(), node, name, operand);
    add_stage(std::move(dots));
    return sums;
  }

  /// Elementwise work takes the shape in which it is first `seen`, so that its axes line up with
  /// its consumer's.
  Stage stage_of(const Node& node, const std::string& name, const Dims& seen) {
    if (is_reduction(node)) return reduction(node, name);
    if (is_tagged(node, ir::kSoftmaxProduct)) return softmax_product(node, name);
    if (is_tagged(node, ir::kMoments)) return moments(node, name);
    if (is_tagged(node, ir::kBlockProduct)) return block_product(node, name);
    const Axes axes = axes_of(node.results[0], seen);
    const Dims index =
        reshape_index(coordinates_of(axes), extents_of(axes), shape(node.results[0]));
    return local_stage(name, axes, compute(node, index));
  }

  Buffers add_stage(Stage stage) {
    return fused_.kernel.stages.emplace_back(std::move(stage)).outputs();
  }

  /// Gives the outputs of the node's stage, and makes that stage if it is new.
  Buffers staged(const Node& node, const Dims& seen) {
    if (!stages_.contains(&node)) {
      note(node);
      const std::string name = "s" + std::to_string(stages_named_++);
      stages_.emplace(&node, add_stage(stage_of(node, name, seen)));
    }
    return stages_.at(&node);
  }

  Buffer input(Value value) {
    if (!inputs_.contains(value)) {
      const Node* node = fusion_.definition(value);
      const Role role = node != nullptr && node->is<ir::Constant>() ? Role::Constant : Role::Input;
      inputs_[value] = make_buffer("in" + std::to_string(fused_.inputs.size()), role,
                                   type(value).dtype, shape(value));
      fused_.kernel.params.push_back(inputs_[value]);
      fused_.inputs.push_back(value);
    }
    return inputs_[value];
  }

  // ---- Elements

  Expr element(Value value, const Dims& index) {
    if (is_tagged(root_, ir::kByMatrices) && contains(root_.regions[0].params, value)) {
      value = root_.operands[index_of(root_.regions[0].params, value)];
    }
    for (const auto& [known_index, expr] : elements_[value]) {
      if (known_index == index) return expr;
    }
    const Node* node = fusion_.definition(value);
    Expr expr;
    const Form form = form_of(value);
    if (form == Form::Stored) {
      expr = load(input(value), index);
    } else if (form != Form::Staged || node->is<ir::Composite>()) {
      note(*node);
      expr = compute(*node, index);
    } else {
      const Buffer buffer = staged(*node, shape(value))[0];
      expr = load(buffer, index_in_stage(*node, index, buffer));
    }
    elements_[value].emplace_back(index, expr);
    return expr;
  }

  /// A builder that spells out a score ignores fusion, and inlines what a mask can be made of.
  Form form_of(Value value) {
    if (!nodes_to_spell_out_) {
      const bool is_anothers =
          fusion_.form(value) == Form::AlsoStored && !contains(fused_.outputs, value);
      return is_anothers ? Form::Stored : fusion_.form(value);
    }
    const Node* node = fusion_.definition(value);
    const bool can_inline =
        node != nullptr &&
        (node->is<ir::Map, ir::Cast, ir::Iota, ir::DimValue>() || is_view(*node) ||
         (node->is<ir::Reshape>() && differ_by_unit_axes(shape(value), shape(node->operands[0]))) ||
         (node->is<ir::Constant>() && product(shape(value)) == 1));
    return can_inline && --*nodes_to_spell_out_ > 0 ? Form::Inlined : Form::Stored;
  }

  Dims index_in_stage(const Node& node, const Dims& index, const Buffer& buffer) const {
    const auto of_epilogue = epilogue_indices_.find(&node);
    return of_epilogue != epilogue_indices_.end()
               ? of_epilogue->second
               : reshape_index(index, shape(node.results[0]), buffer->shape);
  }

  Expr composite(const Node& node, const Dims& index) {
    if (is_tagged(node, ir::kDecoded)) return element(node.operands[0], index);
    if (is_tagged(node, ir::kByMatrices)) return element(node.regions[0].results[0], index);
    const Buffers sums = staged(node, {});
    if (is_tagged(node, ir::kMoments)) {
      const Dims at = part(index, 1);
      return guard(at_most(index[0], 0), load(sums[0], at), load(sums[1], at));
    }
    const Dims at = index_in_stage(node, index, sums[0]);
    if (is_tagged(node, ir::kBlockProduct)) return load(sums[0], at);
    const Expr ratio = normalized(load(sums[0], at), load(sums[2], at),
                                  static_cast<ir::ZeroRows>(setting<int64_t>(node, "zeros")));
    // Without keys the product is an empty sum.
    return guard(at_most(1, shape(node.operands[0]).back()), ratio, zero(ratio->dtype));
  }

  Expr compute(const Node& node, const Dims& index) {
    const ir::Values& operands = node.operands;
    return std::visit(
        Overloaded{
            [&](const ir::Constant& op) { return literal(minitvm::element(op.value, 0)); },
            [&](const ir::Iota&) { return index_value(index[0]); },
            [&](const ir::DimValue& op) { return index_value(op.dim); },
            [&](const ir::Map& op) {
              if (op.op == ScalarOp::CheckFloat16)
                return checked(node, element(operands[0], index));
              return kernel::apply(op.op,
                                   map_each(operands, [&](Value x) { return element(x, index); }));
            },
            [&](const ir::Cast& op) { return convert(element(operands[0], index), op.to); },
            [&](const ir::Reshape& op) {
              if (!nodes_to_spell_out_ && fusion_.form(operands[0]) == Form::Staged &&
                  differ_by_unit_axes(op.shape, shape(operands[0]))) {
                staged(*fusion_.definition(operands[0]), op.shape);
              }
              return element(operands[0], before_reshape(node, index));
            },
            [&](const ir::Transpose& op) {
              return element(operands[0], pick(index, inverse_permutation(op.order)));
            },
            [&](const ir::Broadcast& op) { return broadcast(op, operands[0], index); },
            [&](const ir::Slice& op) {
              Dims source = op.starts;
              for (size_t i = 0; i < index.size(); ++i) source[i] += index[i] * op.steps[i];
              return element(operands[0], source);
            },
            [&](const ir::Pad& op) {
              return padded(op, operands[0], element(operands[1], {}), index);
            },
            [&](const ir::Concat& op) { return concat(op.axis, operands, index); },
            [&](const ir::Window& op) { return window(op, operands[0], index); },
            [&](const ir::Gather&) { return gather(operands, index); },
            [&](const ir::Composite&) { return composite(node, index); },
            [&](const auto&) -> Expr { internal_error(name_of(node.op) + " cannot be inlined"); },
        },
        node.op);
  }

  /// All the checks of one model node share a flag. An operand is built first, so earlier nodes get
  /// lower flags.
  Expr checked(const Node& node, const Expr& value) {
    if (!contains(checked_, node.source)) checked_.push_back(node.source);
    return check_overflow({static_cast<int64_t>(index_of(checked_, node.source)), node.source},
                          value);
  }

  /// Work on each matrix leaves the batch's coordinates alone. That could not be proved from a
  /// flattened index, which under a guard may be out of range.
  Dims before_reshape(const Node& node, const Dims& index) const {
    const bool is_in_batch =
        is_tagged(root_, ir::kByMatrices) && node.results[0] > root_.regions[0].params.back();
    const size_t batch = is_in_batch ? shape(root_.results[0]).size() - 1 : 0;
    return joined(part(index, 0, batch),
                  reshape_index(part(index, batch), part(shape(node.results[0]), batch),
                                part(shape(node.operands[0]), batch)));
  }

  Expr broadcast(const ir::Broadcast& op, Value x, const Dims& index) {
    const size_t added = index.size() - shape(x).size();
    Dims source = part(index, added);
    for (size_t i = 0; i < source.size(); ++i) {
      const Dim& extent = shape(x)[i];
      // Where the extent may turn out to be 1, the stride is then 0.
      if (extent != op.shape[added + i]) source[i] *= max(min(extent, 2) - 1, 0);
    }
    return element(x, source);
  }

  Expr padded(const ir::Pad& op, Value x, const Expr& fill, Dims index) {
    Condition inside;
    for (size_t i = 0; i < index.size(); ++i) {
      const auto [source, hit] = unpad(index[i], op.low[i], op.dilations[i], shape(x)[i]);
      index[i] = source;
      inside = inside & hit;
    }
    return never(inside) ? fill : guard(inside, element(x, index), fill);
  }

  /// A binary search for the part that holds the index.
  Expr concat(int64_t axis, const ir::Values& parts, const Dims& index) {
    if (parts.size() == 1) return element(parts[0], index);
    const ir::Values front = part(parts, 0, parts.size() / 2);
    const ir::Values back = part(parts, front.size());
    Dims in_back = index;
    for (const Value value : front) in_back[axis] += -shape(value)[axis];
    const Condition is_in_front = at_most(in_back[axis], -1);
    if (always(is_in_front)) return concat(axis, front, index);
    if (never(is_in_front)) return concat(axis, back, in_back);
    const Expr first = concat(axis, front, index);
    return guard(is_in_front, first, concat(axis, back, in_back));
  }

  Expr window(const ir::Window& op, Value x, const Dims& index) {
    Dims source = part(index, 0, shape(x).size());
    for (size_t i = 0; i < op.axes.size(); ++i) {
      Dim& position = source[op.axes[i]];
      position = position * op.strides[i] + index[source.size() + i] * op.dilations[i];
    }
    return element(x, source);
  }

  Expr gather(const ir::Values& operands, const Dims& index) {
    const size_t index_rank = shape(operands[1]).size();
    Symbols symbols;
    for (size_t i = 1; i < operands.size(); ++i) {
      symbols.push_back(data_symbol(shape(operands[0])[i - 1]));
    }
    Expr expr = element(operands[0], joined(to_dims(symbols), part(index, index_rank)));
    for (size_t i = 0; i < symbols.size(); ++i) {
      expr = lookup(symbols[i], element(operands[i + 1], part(index, 0, index_rank)), expr);
    }
    return expr;
  }

  Symbol data_symbol(const Dim& extent) {
    return Symbol::index("d" + std::to_string(data_symbols_++), extent);
  }

  const Fusion& fusion_;
  const Node& root_;
  FusedKernel fused_;
  std::vector<const Node*> members_;
  std::vector<std::string> checked_;
  std::map<Value, Buffer> inputs_;
  std::map<Value, std::vector<std::pair<Dims, Expr>>> elements_;
  std::map<const Node*, Buffers> stages_;
  /// The index at which each product is read by its epilogue.
  std::map<const Node*, Dims> epilogue_indices_;
  std::optional<int> nodes_to_spell_out_;
  int stages_named_ = 0;
  int data_symbols_ = 0;
};

}  // namespace

FusedKernel make_kernel(const Fusion& fusion, const Node& root) {
  return KernelBuilder(fusion, root).build();
}

}  // namespace minitvm::lower
