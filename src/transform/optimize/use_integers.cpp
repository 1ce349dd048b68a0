// A quantized model is written in floats, with a dequantize before each layer and a quantize after
// it. This pass makes such a model compute on the integers themselves:
//
//   contract(dequantize(x), dequantize(w))   becomes   cast(contract(x, w)) * (x_scale * w_scale)
//
// Every node is copied as it is, so the floats are always there to fall back on. For each value
// that a dequantize gives, the pass also remembers its Quantized form: the integers, scale and zero
// point. That form follows the value through reshapes, transposes and max pooling. A product, a
// convolution or a quantize that finds the form of its operands uses the integers, and dead-code
// removal then drops the floats that nothing reads.

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>

#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/quantize.h"
#include "support/symbolic/axes.h"
#include "transform/optimize/block_products.h"
#include "transform/optimize/integer_products.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using nn::Array;
using nn::Arrays;

/// Adding this to an int8 gives a uint8, and keeps the order of values.
constexpr int64_t kUnsignedOffset = 128;

/// Returns the tensor if the array is a constant or a reshaped constant, and otherwise null.
const Tensor* elements_of(const Array& x) {
  Value value = x.value();
  while (const Node* node = defined_by<Reshape>(x.builder(), value)) value = node->operands[0];
  return constant_of(x.builder(), value);
}

/// Returns the number that every element equals, if the array is such a constant.
std::optional<double> splat_value(const Array& x) {
  const Tensor* tensor = elements_of(x);
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  for (int64_t i = 1; i < tensor->size(); ++i) {
    if (element(*tensor, i) != element(*tensor, 0)) return std::nullopt;
  }
  return element(*tensor, 0).to_double();
}

/// Returns the scale if it is one positive constant, far enough from zero and infinity that
/// dividing by it undoes multiplying by it.
std::optional<double> invertible_scale(const Array& scale) {
  constexpr double kLimit = 1e30;
  const auto number = scale.rank() == 0 ? splat_value(scale) : std::nullopt;
  return number && *number > 1 / kLimit && *number < kLimit ? number : std::nullopt;
}

bool fits_four_bits(const Array& x) {
  const Tensor* tensor = elements_of(x);
  if (tensor == nullptr) return false;
  const std::span bytes(static_cast<const uint8_t*>(tensor->data()), tensor->size());
  const int bias = is_signed_integer(x.dtype()) ? 8 : 0;
  return std::ranges::all_of(bytes,
                             [&](uint8_t byte) { return static_cast<uint8_t>(byte + bias) < 16; });
}

/// Whether all elements have one scale and one zero point, so that they can be moved freely.
bool is_per_tensor(const Quantized& x) {
  return x.block == 0 && (!x.scale || x.scale->rank() == 0) && (!x.zero || x.zero->rank() == 0);
}

/// Moves a scale or a zero point that varies along some axes, as an operation moves the elements
/// of an array of the shape `from`. Gives nothing if the operation mixes up the axes.
std::optional<Array> moved_parameter(const Op& op, const Dims& from, const Array& parameter) {
  if (parameter.rank() == 0) return parameter;
  if (const auto* transpose = std::get_if<Transpose>(&op)) {
    return nn::transpose(parameter, transpose->order);
  }
  if (const auto* slice = std::get_if<Slice>(&op)) {
    Array part = parameter;
    for (const int64_t axis : non_unit_axes(parameter.shape())) {
      part = nn::slice(part, axis, slice->starts[axis], slice->sizes[axis], slice->steps[axis]);
    }
    return part;
  }
  const auto* reshape = std::get_if<Reshape>(&op);
  if (reshape == nullptr || !differ_by_unit_axes(from, reshape->shape)) return std::nullopt;
  Dims shape(reshape->shape.size(), 1);
  const Dims kept = pick(parameter.shape(), non_unit_axes(from));
  for (size_t i = 0; const int64_t axis : non_unit_axes(reshape->shape)) shape[axis] = kept[i++];
  return nn::reshape(parameter, shape);
}

class IntegerPropagator {
 public:
  explicit IntegerPropagator(const Machine& machine) : machine_(machine) {}

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    const Arrays x = nn::arrays_of(rewriter.builder(), operands);
    const bool is_constant =
        (!operands.empty() || node.is<Constant, Iota>()) &&
        std::ranges::all_of(operands, [&](Value v) { return constants_.contains(v); });
    std::optional<Array> replacement;
    if (is_tagged(node, nn::kQuantize) && !is_constant) replacement = quantize(x[0], x[1], x[2]);
    if (node.is<Contract, Conv>())
      replacement = product(op, x[0], x[1], rewriter.from().type(node.results[0]).dtype);
    if (node.is<Gather>() && x.size() == 2 && constants_.contains(operands[0]) &&
        quantized_.contains(operands[0]))
      replacement = block_lookup(quantized_.at(operands[0]), x[1], machine_);
    if (is_tagged(node, kSoftmaxProduct)) replacement = softmax_product(rewriter, node, x);
    if (is_tagged(node, nn::kDequantize) && unsigned_twins_.contains(operands[0]))
      replacement = dequantize(node, x);
    const bool is_derived = derives_from_integer_product(operands) &&
                            (nn::is_quantization(node) || node.is<Map, Transpose, Reshape>());
    if (replacement && is_derived) from_integer_product_.insert(replacement->value());
    if (replacement) return {replacement->value()};

    const bool is_quantization = nn::is_quantization(node);
    const bool was_stepping = steps_through_integer_product_;
    steps_through_integer_product_ |=
        node.is<Scan>() &&
        std::ranges::any_of(operands, [&](Value v) { return from_integer_product_.contains(v); });
    const Values results = is_quantization ? rewriter.splice(node.regions[0], operands)
                                           : rewriter.copy(node, op, operands);
    steps_through_integer_product_ = was_stepping;
    if (results.size() != 1 || (!node.regions.empty() && !is_quantization)) return results;
    const Value result = results[0];
    if (is_constant) constants_.insert(result);
    if (operands.empty()) return results;
    if (const auto form =
            is_quantization ? dequantized_from(node, x) : after_movement(op, x, result))
      quantized_.insert_or_assign(result, *form);
    if (is_derived) from_integer_product_.insert(result);
    return results;
  }

 private:
  const Quantized* quantized_form(const Array& x) const {
    const auto found = quantized_.find(x.value());
    return found == quantized_.end() ? nullptr : &found->second;
  }

  /// Whether some operand comes from an integer product, and the others are constants or
  /// dequantized values.
  bool derives_from_integer_product(const Values& operands) const {
    const auto is_derived = [&](Value v) { return from_integer_product_.contains(v); };
    const auto is_finite = [&](Value v) {
      return is_derived(v) || constants_.contains(v) || quantized_.contains(v);
    };
    return std::ranges::any_of(operands, is_derived) && std::ranges::all_of(operands, is_finite);
  }

  /// Describes the result of a dequantize or centre node with the operands `x`. The last operand is
  /// the zero point.
  std::optional<Quantized> dequantized_from(const Node& node, const Arrays& x) const {
    const bool is_scaled = !is_tagged(node, nn::kCentre);
    if (is_tagged(node, nn::kQuantize) || !is_byte(x[0].dtype()) ||
        (is_scaled && x[1].dtype() != kReal))
      return std::nullopt;
    const auto with_full_rank = [&](const Array& parameter) {
      if (minitvm::product(parameter.shape()) == 1) return reshape(parameter, {});
      return reshape(parameter, joined(Dims(x[0].rank() - parameter.rank(), 1), parameter.shape()));
    };
    Quantized form{x[0]};
    if (is_scaled) form.scale = with_full_rank(x[1]);
    const bool is_blocked = is_tagged(node, nn::kDequantizeBlocks);
    if (x.back().dtype() != x[0].dtype() && !is_blocked) return std::nullopt;
    if (const auto zero = is_integer(x.back().dtype()) ? splat_value(x.back()) : std::nullopt) {
      form.shift = static_cast<int64_t>(*zero);
    } else {
      form.zero = with_full_rank(x.back());
    }
    if (const auto twin = unsigned_twins_.find(x[0].value()); twin != unsigned_twins_.end()) {
      form.integers = Array(x[0].builder(), twin->second);
      form.shift += kUnsignedOffset;
    }
    if (is_blocked) {
      const nn::Blocks blocks = nn::Blocks::of(node);
      form.block = blocks.length;
      form.block_axis = blocks.axis;
      form.is_four_bits = blocks.bits == 0 ? fits_four_bits(form.integers) : blocks.bits <= 4;
      form.activation_bits = blocks.activation_bits;
    }
    return form;
  }

  /// Returns the quantized form of a node's result, if the node only moves or selects the elements
  /// of a quantized value. It emits the same operation on the integers.
  std::optional<Quantized> after_movement(const Op& op, const Arrays& x, Value result) {
    const Quantized* first = quantized_form(x[0]);
    if (first == nullptr) return std::nullopt;
    Quantized form = *first;
    Arrays operands = joined({form.integers}, part(x, 1));
    Op same = op;
    if (op == Op(Map{ScalarOp::Mul})) return with_scale(form, x[1]);
    if (!is_per_tensor(form)) {
      const auto* transpose = std::get_if<Transpose>(&op);
      if (transpose == nullptr && form.block != 0) return std::nullopt;
      for (std::optional<Array>* parameter : {&form.scale, &form.zero}) {
        if (*parameter && !(*parameter = moved_parameter(op, x[0].shape(), **parameter)))
          return std::nullopt;
      }
      if (transpose != nullptr)
        form.block_axis = static_cast<int64_t>(index_of(transpose->order, form.block_axis));
    } else if (auto* reduce = std::get_if<Reduce>(&same)) {
      if (reduce->combiner != ScalarOp::Max || reduce->accumulator != kReal || !form.scale ||
          !invertible_scale(*form.scale)) {
        return std::nullopt;
      }
      reduce->accumulator = form.integers.dtype();
      may_be_minus_infinity_.insert(result);
    } else if (std::holds_alternative<Pad>(op)) {
      if (splat_value(x[1]) != -INFINITY) return std::nullopt;
      operands[1] = nn::scalar(x[0].builder(), Scalar::lowest(form.integers.dtype()));
      may_be_minus_infinity_.insert(result);
    } else if (!std::holds_alternative<Transpose>(op) && !std::holds_alternative<Reshape>(op) &&
               !std::holds_alternative<Slice>(op) && !std::holds_alternative<Broadcast>(op) &&
               !std::holds_alternative<Window>(op)) {
      return std::nullopt;
    }
    if (may_be_minus_infinity_.contains(x[0].value())) may_be_minus_infinity_.insert(result);
    form.integers = nn::emit(same, operands);
    return form;
  }

  /// Dynamic quantization dequantizes with a scale of 1, and then multiplies by each row's scale.
  static std::optional<Quantized> with_scale(Quantized form, const Array& factor) {
    const Node* spread = defined_by<Broadcast>(factor.builder(), factor.value());
    if (spread == nullptr || !is_per_tensor(form) || !form.scale || splat_value(*form.scale) != 1)
      return std::nullopt;
    form.scale = Array(factor.builder(), spread->operands[0]);
    return form.scale->rank() == factor.rank() ? std::optional(form) : std::nullopt;
  }

  /// Lets attention whose weights are bytes sum the integers behind its values.
  std::optional<Array> softmax_product(Rewriter& rewriter, const Node& node, const Arrays& x) {
    const Quantized* known = quantized_form(x[1]);
    if (known == nullptr || !is_per_tensor(*known) || !known->scale || known->zero) {
      return std::nullopt;
    }
    const Quantized values = as_signed(*known);
    if (values.shift != 0) return std::nullopt;
    const Value sums = rewriter.copy(node, node.op, {x[0].value(), values.integers.value()})[0];
    return Array(rewriter.builder(), sums) * *values.scale;
  }

  /// Multiplies in integers if both operands are quantized, or else in floats with narrow weights.
  std::optional<Array> product(const Op& op, const Array& x, const Array& w, DataType result) {
    const auto form = [&](const Array& operand) -> std::optional<Quantized> {
      if (may_be_minus_infinity_.contains(operand.value())) return std::nullopt;
      if (const Quantized* known = quantized_form(operand)) return *known;
      return is_byte(operand.dtype()) ? std::optional(Quantized{operand}) : std::nullopt;
    };
    const auto left = form(x);
    const auto right = form(w);
    const auto has_result_type = [&](const std::optional<Quantized>& operand) {
      return operand && result == (operand->scale ? kReal : DataType::Int32);
    };
    if (!has_result_type(right)) return std::nullopt;
    std::optional<Array> made =
        has_result_type(left) ? integer_product(op, *left, *right) : std::nullopt;
    if (made && result == kReal) from_integer_product_.insert(made->value());
    if (made || x.dtype() != kReal || !constants_.contains(w.value())) return made;
    if (right->block != 0) return block_product(op, x, *right, machine_);
    if (steps_through_integer_product_) made = two_byte_product(op, x, *right);
    return made ? made : weight_only_product(op, x, *right);
  }

  /// Dequantizes an int8 value from its unsigned twin, so that the int8 need not be computed.
  std::optional<Array> dequantize(const Node& node, const Arrays& x) {
    const std::optional<Quantized> form = dequantized_from(node, x);
    if (!form || form->zero) return std::nullopt;
    Array steps = cast(form->integers, kReal);
    if (form->shift != 0) steps = steps - form->shift;
    const Array reals = steps * broadcast_to(x[1], steps.shape());
    quantized_.emplace(reals.value(), *form);
    return reals;
  }

  /// Quantizes an activation to uint8 even if the model asks for int8, because x86 multiplies
  /// unsigned bytes by signed weights. An int8 result is derived from that unsigned twin. A value
  /// that was dequantized with the same scale and zero point just gets its integers back.
  std::optional<Array> quantize(const Array& x, const Array& scale, const Array& zero_point) {
    if (x.dtype() != kReal || scale.dtype() != kReal || !is_byte(zero_point.dtype()))
      return std::nullopt;
    const int64_t offset = is_signed_integer(zero_point.dtype()) ? kUnsignedOffset : 0;
    const auto zero = splat_value(zero_point);
    const auto step = invertible_scale(scale);
    const Array integers = [&] {
      const Quantized* form = quantized_form(x);
      if (form != nullptr && is_per_tensor(*form) && form->scale && !form->zero && step && zero &&
          invertible_scale(*form->scale) == step && form->integers.dtype() == DataType::UInt8 &&
          form->shift == static_cast<int64_t>(*zero) + offset) {
        return form->integers;
      }
      const bool is_derived = step && from_integer_product_.contains(x.value());
      Array steps = round(is_derived ? x * (1 / *step) : x / broadcast_to(scale, x.shape()));
      if (zero != -offset)
        steps = steps + broadcast_to(cast(zero_point, kReal) + offset, x.shape());
      if (offset != 0 && !is_derived)
        steps = where(equal(steps, steps), steps, offset);  // NaN gives 0
      return cast(steps, DataType::UInt8);
    }();
    if (offset == 0) return integers;
    const Array signed_integers = cast(integers - kUnsignedOffset, DataType::Int8);
    unsigned_twins_.emplace(signed_integers.value(), integers.value());
    return signed_integers;
  }

  const Machine& machine_;
  /// The integers behind each dequantized value.
  std::map<Value, Quantized> quantized_;
  /// The values that are computed from constants alone, such as weights.
  std::set<Value> constants_;
  /// The quantized values in which the lowest integer may stand for minus infinity, which is what
  /// max pooling pads with. A maximum or a quantize still gives the right answer on such integers,
  /// but a product would not.
  std::set<Value> may_be_minus_infinity_;
  /// The floats that come from an integer product by elementwise operations. They already round
  /// differently from the model as it is written. So quantizing one may multiply by the scale's
  /// reciprocal, which is faster than dividing, and it leaves out the test for NaN.
  std::set<Value> from_integer_product_;
  /// Whether the current node is in a loop over the result of an integer product, as the cell of a
  /// quantized recurrent layer is. Its state has that product's rounding in it already, so it can
  /// be rounded to 16 bits.
  bool steps_through_integer_product_ = false;
  /// The unsigned twin of each int8 activation: the uint8 value that is greater by 128.
  std::map<Value, Value> unsigned_twins_;
};

bool has_integers(const Module& module) {
  return std::ranges::any_of(module.functions, [](const Function& function) {
    return any_node(function.body, [&](const Node& node) {
      return nn::is_quantization(node) ||
             (node.is<Contract, Conv>() && is_byte(function.type(node.operands[1]).dtype));
    });
  });
}

}  // namespace

Module use_integers(const Module& module, const Machine& machine) {
  if (!has_integers(module)) return module;
  return rewrite_each(module, [&](const Function&) {
    return std::bind_front(&IntegerPropagator::rewrite,
                           std::make_shared<IntegerPropagator>(machine));
  });
}

}  // namespace minitvm::optimize
