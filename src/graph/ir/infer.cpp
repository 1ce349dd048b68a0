#include "graph/ir/infer.h"

#include <algorithm>

#include "graph/ir/rank.h"
#include "support/base/error.h"

namespace minitvm::ir {
namespace {

std::string placeholders(size_t count) {
  return "[" + join(std::vector<std::string>(count, "{}")) + "]";
}

/// The typing rule of each operation.
class Rules {
 public:
  Rules(const Types& operands, const std::vector<RegionType>& regions,
        const std::function<bool(const Symbol&)>& in_scope, const RequirementSink& require)
      : operands_(operands), regions_(regions), in_scope_(in_scope), require_(require) {}

  Types operator()(const Constant& op) const {
    expect_operands(0);
    return result(op.value.dtype(), to_dims(op.value.shape()));
  }

  Types operator()(const Iota& op) const {
    expect_operands(0);
    return sized_result(DataType::Int64, {op.extent});
  }

  Types operator()(const DimValue& /*op*/) const {
    expect_operands(0);
    return result(DataType::Int64, {});
  }

  Types operator()(const Map& op) const {
    expect_operands(arity(op.op));
    for (size_t i = 0; i < operands_.size(); ++i) {
      require_equal(tensor(0).shape, tensor(i).shape, "the shapes {} and {} differ");
    }
    return result(result_type(op.op, map_each(operands_, std::mem_fn(&Type::dtype))),
                  tensor(0).shape);
  }

  Types operator()(const Cast& op) const { return result(op.to, only().shape); }

  Types operator()(const Reshape& op) const {
    check_rank(op.shape.size());
    const Type& x = only();
    require_({equal(product(x.shape), product(op.shape)),
              "cannot reshape " + placeholders(x.rank()) + " to " + placeholders(op.shape.size()),
              joined(x.shape, op.shape)});
    return sized_result(x.dtype, op.shape);
  }

  Types operator()(const Transpose& op) const {
    const Type& x = only();
    expect_per_axis(x.rank(), op.order);
    expect_axes(op.order, x.rank());
    return result(x.dtype, pick(x.shape, op.order));
  }

  Types operator()(const Broadcast& op) const {
    check_rank(op.shape.size());
    const Type& x = only();
    Condition fits{x.rank() <= op.shape.size() ? 0 : -1};
    for (size_t i = 1; i <= std::min(x.rank(), op.shape.size()); ++i) {
      const Dim& extent = x.shape[x.rank() - i];
      if (extent == 1 || extent == op.shape[op.shape.size() - i]) continue;
      fits = fits & (equal(extent, op.shape[op.shape.size() - i]) | equal(extent, 1));
    }
    require_({fits,
              "cannot broadcast " + placeholders(x.rank()) + " to " + placeholders(op.shape.size()),
              joined(x.shape, op.shape)});
    return sized_result(x.dtype, op.shape);
  }

  Types operator()(const Slice& op) const {
    const Type& x = only();
    expect_per_axis(x.rank(), op.starts, op.sizes, op.steps);
    if (contains(op.steps, 0)) fail("a step is 0");
    for (size_t i = 0; i < x.rank(); ++i) {
      require_inside(op.starts[i], op.sizes[i], op.steps[i], x.shape[i]);
    }
    return sized_result(x.dtype, op.sizes);
  }

  Types operator()(const Pad& op) const {
    expect_operands(2);
    const Type& x = tensor(0);
    expect_type(1, Type::tensor(x.dtype, {}));
    expect_per_axis(x.rank(), op.low, op.high, op.dilations);
    expect_positive(op.dilations);
    Dims shape;
    for (size_t i = 0; i < x.rank(); ++i) {
      shape.push_back(padded_extent(x.shape[i], op.low[i], op.high[i], op.dilations[i]));
    }
    return sized_result(x.dtype, shape);
  }

  Types operator()(const Concat& op) const {
    const Type& first = tensor(0);
    expect_axes({op.axis}, first.rank());
    const Ints others = complement({op.axis}, first.rank());
    Dims shape = first.shape;
    for (size_t i = 1; i < operands_.size(); ++i) {
      expect_like(i, first.dtype, first.rank());
      require_equal(pick(first.shape, others), pick(tensor(i).shape, others),
                    "the other axes differ: {} and {}");
      shape[op.axis] += tensor(i).shape[op.axis];
    }
    return result(first.dtype, shape);
  }

  Types operator()(const UpdateSlice& op) const {
    expect_operands(2);
    const Type& x = tensor(0);
    expect_like(1, x.dtype, x.rank());
    expect_per_axis(x.rank(), op.starts);
    for (size_t i = 0; i < x.rank(); ++i) {
      require_inside(op.starts[i], tensor(1).shape[i], 1, x.shape[i]);
    }
    return {x};
  }

  Types operator()(const Window& op) const {
    const Type& x = only();
    expect_axes(op.axes, x.rank());
    expect_per_axis(op.axes.size(), op.sizes, op.strides, op.dilations);
    expect_positive(joined(op.sizes, joined(op.strides, op.dilations)));
    Dims shape = x.shape;
    for (size_t i = 0; i < op.axes.size(); ++i) {
      Dim& extent = shape[op.axes[i]];
      extent = positions(extent, op.sizes[i], op.strides[i], op.dilations[i]);
    }
    return result(x.dtype, joined(shape, to_dims(op.sizes)));
  }

  Types operator()(const Unwindow& op) const {
    const Type& x = only();
    expect_number(x.dtype);
    const size_t rank = x.rank() - std::min(x.rank(), op.axes.size());
    expect_axes(op.axes, rank);
    expect_per_axis(op.axes.size(), op.extents, op.strides, op.dilations);
    expect_positive(joined(op.strides, op.dilations));
    Dims shape = part(x.shape, 0, rank);
    Dims expected;
    for (size_t i = 0; i < op.axes.size(); ++i) {
      shape[op.axes[i]] = op.extents[i];
      expected.push_back(
          window_positions(op.extents[i], x.shape[rank + i], op.strides[i], op.dilations[i]));
    }
    require_equal(pick(x.shape, op.axes), expected, "there are {} windows where {} fit");
    return sized_result(x.dtype, shape);
  }

  Types operator()(const Gather& /*op*/) const { return result(tensor(0).dtype, indexed_shape(1)); }

  Types operator()(const Scatter& op) const {
    const Type& x = tensor(0);
    const Dims shape = indexed_shape(2);
    expect_like(1, x.dtype, shape.size());
    if (op.combiner) expect_combiner(*op.combiner, x.dtype);
    require_equal(tensor(1).shape, shape, "the updates have the shape {}, not {}");
    return {x};
  }

  Types operator()(const Reduce& op) const {
    const Type& x = only();
    expect_axes(op.axes, x.rank());
    if (!std::ranges::is_sorted(op.axes)) fail("the axes {} do not ascend", to_string(op.axes));
    expect_combiner(op.combiner, op.accumulator);
    return result(op.accumulator, pick(x.shape, complement(op.axes, x.rank())));
  }

  Types operator()(const CumSum& op) const {
    expect_axes({op.axis}, only().rank());
    expect_number(only().dtype);
    return {only()};
  }

  Types operator()(const Contract& op) const {
    expect_operands(2);
    expect_number(op.accumulator);
    const Dims& a = tensor(0).shape;
    const Dims& b = tensor(1).shape;
    const auto batch = static_cast<size_t>(op.batch);
    const auto depth = static_cast<size_t>(op.depth);
    if (op.batch < 0 || op.depth < 0 || batch + depth > std::min(a.size(), b.size())) {
      fail("{} and {} lack {} batch and {} depth axes", to_string(a), to_string(b), op.batch,
           op.depth);
    }
    require_equal(part(a, 0, batch), part(b, 0, batch), "the batch axes {} and {} differ");
    require_equal(part(a, a.size() - depth), part(b, batch, batch + depth),
                  "the inner axes {} and {} differ");
    return result(op.accumulator, joined(part(a, 0, a.size() - depth), part(b, batch + depth)));
  }

  Types operator()(const Conv& op) const {
    expect_operands(2);
    expect_number(op.accumulator);
    const Dims& x = tensor(0).shape;
    const Dims& w = tensor(1).shape;
    if (x.size() < 2 || x.size() != w.size()) {
      fail("the input {} and the filter {} need one rank, of 2 or more", to_string(x),
           to_string(w));
    }
    const size_t spatial = x.size() - 2;
    expect_per_axis(spatial, op.strides, op.dilations, op.input_dilations, op.low, op.high);
    expect_positive(joined(joined(op.strides, op.dilations), op.input_dilations));
    expect_positive({op.groups});
    require_({equal(x.back(), w[spatial] * op.groups),
              "the input has {} channels, and the filter takes {}",
              {x.back(), w[spatial] * op.groups}});
    require_({equal(mod(w.back(), op.groups), 0),
              "{} filters do not form {} groups",
              {w.back(), op.groups}});
    Dims shape{x[0]};
    for (size_t i = 0; i < spatial; ++i) {
      const Dim padded = padded_extent(x[i + 1], op.low[i], op.high[i], op.input_dilations[i]);
      require_({at_most(0, padded), "padding leaves an axis of {}", {padded}});
      shape.push_back(positions(padded, w[i], op.strides[i], op.dilations[i]));
    }
    shape.push_back(w.back());
    return result(op.accumulator, shape);
  }

  Types operator()(const Read& op) const {
    expect_operands(1);
    expect_type(0, Type::tensor(DataType::Int64, {}));
    const auto symbol = op.symbol.as_symbol();
    if (!symbol || in_scope_(*symbol)) fail("{} is not a new symbol", to_string(op.symbol));
    return {};
  }

  Types operator()(const Require& op) const {
    expect_operands(0);
    size_t holes = 0;
    for (size_t at = 0; (at = op.message.find("{}", at)) != std::string::npos; at += 2) ++holes;
    // Any further braces are plain text, as those in the name of a node may be.
    if (holes < op.shown.size()) fail("the message shows {} of {} values", holes, op.shown.size());
    return {};
  }

  Types operator()(const Tuple& /*op*/) const { return {Type::tuple(operands_)}; }

  Types operator()(const Element& op) const {
    expect_operands(1);
    const Types& elements = operands_[0].elements;
    if (op.index < 0 || op.index >= std::ssize(elements)) {
      fail("{} has no element {}", to_string(operands_[0]), op.index);
    }
    return {elements[op.index]};
  }

  Types operator()(const Pack& /*op*/) const { return {Type::pack()}; }

  Types operator()(const Unpack& op) const {
    expect_operands(1);
    expect_type(0, Type::pack());
    return op.types;
  }

  Types operator()(const IsNull& /*op*/) const {
    expect_operands(1);
    expect_type(0, Type::pack());
    return result(DataType::Bool, {});
  }

  Types operator()(const AddPacks& /*op*/) const {
    expect_operands(2);
    expect_type(0, Type::pack());
    expect_type(1, Type::pack());
    return {Type::pack()};
  }

  Types operator()(const Call& op) const { return op.types; }

  Types operator()(const Composite& /*op*/) const {
    if (regions_[0].params != operands_) fail("the region's parameters differ from the operands");
    return regions_[0].results;
  }

  Types operator()(const If& /*op*/) const {
    expect_operands(1);
    expect_type(0, Type::tensor(DataType::Bool, {}));
    const RegionType& yes = regions_[0];
    const RegionType& no = regions_[1];
    if (!yes.params.empty() || !no.params.empty()) fail("a branch takes no parameters");
    if (!same_structure(yes.results, no.results)) {
      fail("one branch gives {} and the other {}", to_string(yes.results), to_string(no.results));
    }
    Dims extents = extents_of(yes.results);
    const Dims others = extents_of(no.results);
    for (size_t i = 0; i < extents.size(); ++i) {
      if (extents[i] != others[i] || !is_visible(extents[i])) extents[i] = Symbol("n");
    }
    return with_extents(yes.results, extents);
  }

  Types operator()(const While& /*op*/) const {
    const RegionType& test = regions_[0];
    const RegionType& body = regions_[1];
    if (test.results != Types{Type::tensor(DataType::Bool, {})}) {
      fail("the test gives {}, not one bool scalar", to_string(test.results));
    }
    Types results = carried(operands_, body.params, body.results, body.binds);
    if (!same_structure(test.params, body.params) ||
        substitute(test.params, match(test.binds, test.params, body.params)) != body.params) {
      fail("the test takes {} and the body {}", to_string(test.params), to_string(body.params));
    }
    return results;
  }

  Types operator()(const Scan& op) const {
    const RegionType& body = regions_[0];
    const auto carries = static_cast<size_t>(op.carries);
    if (carries > std::min(operands_.size(), body.results.size()) ||
        body.params.size() != operands_.size()) {
      fail("the body does not take the operands and return {} carries", op.carries);
    }
    require_({at_most(0, op.length), "the length {} is negative", {op.length}});
    for (size_t i = carries; i < operands_.size(); ++i) {
      const Type& whole = tensor(i);
      if (whole.rank() == 0 || body.params[i] != Type::tensor(whole.dtype, part(whole.shape, 1))) {
        fail("{} is no slice of {}", to_string(body.params[i]), to_string(whole));
      }
      require_({equal(whole.shape[0], op.length),
                "a sequence has {} steps, not {}",
                {whole.shape[0], op.length}});
    }
    Types results = carried(part(operands_, 0, carries), part(body.params, 0, carries),
                            part(body.results, 0, carries), body.binds);
    for (const Type& slice : part(body.results, carries)) {
      const auto visible = [&](const Dim& extent) { return is_visible(extent); };
      if (!slice.is_tensor() || !std::ranges::all_of(slice.shape, visible)) {
        fail("cannot stack {}: it must be a tensor of one shape at every step", to_string(slice));
      }
      append(results, result(slice.dtype, joined({op.length}, slice.shape)));
    }
    return results;
  }

 private:
  static Types result(DataType dtype, Dims shape) {
    check_rank(shape.size());
    return {Type::tensor(dtype, std::move(shape))};
  }

  /// Checks a result's shape that comes from the operation's attributes, which nothing has checked
  /// yet.
  Types sized_result(DataType dtype, const Dims& shape) const {
    Condition valid;
    for (const Dim& extent : shape) valid = valid & at_most(0, extent);
    require_({valid, "the shape " + placeholders(shape.size()) + " has a negative extent", shape});
    return result(dtype, shape);
  }

  /// Returns the result types of a loop, whose parameters bind the symbols `changing`.
  static Types carried(const Types& first, const Types& params, const Types& next,
                       const Symbols& changing) {
    for (const Types& given : {first, next}) {
      if (!same_structure(params, given) ||
          substitute(params, match(changing, params, given)) != given) {
        fail("the loop carries {} but is given {}", to_string(params), to_string(given));
      }
    }
    Substitution last;
    for (const Symbol& symbol : changing) last.emplace(symbol, symbol.fresh());
    return substitute(params, last);
  }

  bool is_visible(const Dim& dim) const { return std::ranges::all_of(symbols_of(dim), in_scope_); }

  const Type& tensor(size_t i) const {
    if (i >= operands_.size()) fail("operand {} is missing", i);
    if (!operands_[i].is_tensor())
      fail("operand {} is {}, not a tensor", i, to_string(operands_[i]));
    return operands_[i];
  }

  const Type& only() const {
    expect_operands(1);
    return tensor(0);
  }

  /// Returns the shape of x[i, j, ...], where the indices start at operand `first`.
  Dims indexed_shape(size_t first) const {
    const Dims& shape = tensor(first).shape;
    const size_t count = operands_.size() - first;
    if (count > tensor(0).rank()) fail("{} indices into {}", count, to_string(tensor(0)));
    for (size_t i = first; i < operands_.size(); ++i) {
      expect_like(i, DataType::Int64, shape.size());
      require_equal(shape, tensor(i).shape, "the indices have the shapes {} and {}");
    }
    return joined(shape, part(tensor(0).shape, count));
  }

  Dim positions(const Dim& extent, const Dim& size, int64_t stride, int64_t dilation) const {
    Dim count = window_positions(extent, size, stride, dilation);
    require_({at_most(0, count),
              "a window of {} does not fit an axis of {}",
              {(size - 1) * dilation + 1, extent}});
    return count;
  }

  void expect_operands(size_t count) const {
    if (operands_.size() != count) fail("takes {} operands, not {}", count, operands_.size());
  }

  void expect_type(size_t i, const Type& type) const {
    if (operands_[i] != type) {
      fail("operand {} is {}, not {}", i, to_string(operands_[i]), to_string(type));
    }
  }

  void expect_like(size_t i, DataType dtype, size_t rank) const {
    if (tensor(i).dtype != dtype || tensor(i).rank() != rank) {
      fail("operand {} is {}, not {} of rank {}", i, to_string(tensor(i)), name_of(dtype), rank);
    }
  }

  static void expect_number(DataType dtype) { expect_combiner(ScalarOp::Add, dtype); }

  static void expect_combiner(ScalarOp op, DataType dtype) {
    if (!identity_of(op, dtype)) fail("cannot combine {} by {}", name_of(dtype), name_of(op));
  }

  static void expect_per_axis(size_t rank, const auto&... lists) {
    if (((lists.size() != rank) || ...)) fail("each attribute needs {} values, one per axis", rank);
  }

  static void expect_positive(const Ints& numbers) {
    for (const int64_t number : numbers) {
      if (number <= 0)
        fail("sizes, strides, dilations and groups must be positive, not {}", number);
    }
  }

  static void expect_axes(const Ints& axes, size_t rank) {
    if (axes.size() + complement(axes, rank).size() != rank) {
      fail("{} are not distinct axes of a tensor of rank {}", to_string(axes), rank);
    }
  }

  void require_equal(const Dims& a, const Dims& b, std::string_view message) const {
    if (a != b) require_(equal_extents(a, b, message));
  }

  void require_inside(const Dim& start, const Dim& size, int64_t step, const Dim& extent) const {
    const Dim last = start + (size - 1) * step;
    const Condition inside = step > 0 ? at_most(0, start) & at_most(last, extent - 1)
                                      : at_most(0, last) & at_most(start, extent - 1);
    require_({inside | at_most(size, 0),
              "{} elements from {} leave an axis of {}",
              {size, start, extent}});
  }

  const Types& operands_;
  const std::vector<RegionType>& regions_;
  const std::function<bool(const Symbol&)>& in_scope_;
  const RequirementSink& require_;
};

size_t region_count(const Op& op) {
  if (std::holds_alternative<If>(op) || std::holds_alternative<While>(op)) return 2;
  return std::holds_alternative<Scan>(op) || std::holds_alternative<Composite>(op) ? 1 : 0;
}

}  // namespace

Types infer(const Op& op, const Types& operands, const std::vector<RegionType>& regions,
            const std::function<bool(const Symbol&)>& in_scope, const RequirementSink& require) {
  if (regions.size() != region_count(op)) {
    fail("takes {} regions, not {}", region_count(op), regions.size());
  }
  return std::visit(Rules(operands, regions, in_scope, require), op);
}

Require equal_extents(const Dims& a, const Dims& b, std::string_view message) {
  Condition same{a.size() == b.size() ? 0 : -1};
  for (size_t i = 0; i < std::min(a.size(), b.size()); ++i) same = same & equal(a[i], b[i]);
  return {same, fmt::format(fmt::runtime(message), placeholders(a.size()), placeholders(b.size())),
          joined(a, b)};
}

std::string describe(const Require& requirement) {
  std::string text = requirement.message;
  size_t at = 0;
  for (const Dim& dim : requirement.shown) {
    at = text.find("{}", at);
    if (at == std::string::npos) break;
    const std::string value = to_string(dim);
    text.replace(at, 2, value);
    at += value.size();
  }
  return text;
}

Dim padded_extent(const Dim& extent, const Dim& low, const Dim& high, int64_t dilation) {
  return low + extent + max(extent - 1, 0) * (dilation - 1) + high;
}

Dim window_positions(const Dim& extent, const Dim& size, int64_t stride, int64_t dilation) {
  return floordiv(extent - (size - 1) * dilation - 1, stride) + 1;
}

}  // namespace minitvm::ir
