// Every node is copied as it is. Beside a value that was dequantized goes a note of its integers,
// which moves with it, and whoever can use those does. The floats that nobody then reads are dead.

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <set>

#include "graph/ir/markers.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/movement.h"
#include "graph/nn/quantize.h"
#include "transform/optimize/integer_products.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;
using nn::Array;
using nn::Arrays;

constexpr int64_t kHalf = 128;

bool is_byte(DataType dtype) { return is_integer(dtype) && size_of(dtype) == 1; }

/// The elements, in order, if the array is a constant in some shape.
const Tensor* elements_of(const Array& x) {
  Value value = x.value();
  while (const Node* node = defined_by<Reshape>(x.builder(), value)) value = node->operands[0];
  return constant_of(x.builder(), value);
}

/// The constant that all elements equal.
std::optional<double> number_of(const Array& x) {
  const Tensor* tensor = elements_of(x);
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  for (int64_t i = 1; i < tensor->size(); ++i) {
    if (element(*tensor, i) != element(*tensor, 0)) return std::nullopt;
  }
  return element(*tensor, 0).to_double();
}

/// A scale by which dividing undoes multiplying.
std::optional<double> plain_scale(const Array& scale) {
  constexpr double kLimit = 1e30;
  const auto number = scale.rank() == 0 ? number_of(scale) : std::nullopt;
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

bool is_uniform(const Quantized& x) {
  return x.block == 0 && (!x.scale || x.scale->rank() == 0) && (!x.zero || x.zero->rank() == 0);
}

class IntegerUser {
 public:
  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    const Arrays x = nn::arrays_of(rewriter.builder(), operands);
    const bool is_known =
        (!operands.empty() || node.is<Constant, Iota>()) &&
        std::ranges::all_of(operands, [&](Value v) { return known_.contains(v); });
    std::optional<Array> better;
    if (is_tagged(node, nn::kQuantize) && !is_known) better = quantize(x[0], x[1], x[2]);
    if (node.is<Contract, Conv>())
      better = product(op, x[0], x[1], rewriter.from().type(node.results[0]).dtype);
    if (is_tagged(node, nn::kDequantize) && unsigned_.contains(operands[0]))
      better = dequantize(node, x);
    const bool is_rounded =
        all_rounded(operands) && (nn::is_quantization(node) || node.is<Map, Transpose, Reshape>());
    if (better && is_rounded) rounded_.insert(better->value());
    if (better) return {better->value()};

    const bool is_ours = nn::is_quantization(node);
    const Values results =
        is_ours ? rewriter.splice(node.regions[0], operands) : rewriter.copy(node, op, operands);
    if (results.size() != 1 || (!node.regions.empty() && !is_ours)) return results;
    const Value result = results[0];
    if (is_known) known_.insert(result);
    if (operands.empty()) return results;
    if (const auto note = is_ours ? note_for(node, x) : moved(op, x, result))
      notes_.insert_or_assign(result, *note);
    if (is_rounded) rounded_.insert(result);
    return results;
  }

 private:
  const Quantized* note_of(const Array& x) const {
    const auto found = notes_.find(x.value());
    return found == notes_.end() ? nullptr : &found->second;
  }

  bool all_rounded(const Values& operands) const {
    const auto is_rounded = [&](Value v) { return rounded_.contains(v); };
    const auto is_finite = [&](Value v) {
      return is_rounded(v) || known_.contains(v) || notes_.contains(v);
    };
    return std::ranges::any_of(operands, is_rounded) && std::ranges::all_of(operands, is_finite);
  }

  std::optional<Quantized> note_for(const Node& node, const Arrays& x) const {
    const bool is_scaled = !is_tagged(node, nn::kCentre);
    if (is_tagged(node, nn::kQuantize) || !is_byte(x[0].dtype()) ||
        (is_scaled && x[1].dtype() != kReal))
      return std::nullopt;
    const auto ranked = [&](const Array& parameter) {
      if (minitvm::product(parameter.shape()) == 1) return reshape(parameter, {});
      return reshape(parameter, joined(Dims(x[0].rank() - parameter.rank(), 1), parameter.shape()));
    };
    Quantized note{x[0]};
    if (is_scaled) note.scale = ranked(x[1]);
    const bool is_blocked = is_tagged(node, nn::kDequantizeBlocks);
    if (x.back().dtype() != x[0].dtype() && !is_blocked) return std::nullopt;
    if (const auto zero = is_integer(x.back().dtype()) ? number_of(x.back()) : std::nullopt) {
      note.shift = static_cast<int64_t>(*zero);
    } else {
      note.zero = ranked(x.back());
    }
    if (const auto twin = unsigned_.find(x[0].value()); twin != unsigned_.end()) {
      note.integers = Array(x[0].builder(), twin->second);
      note.shift += kHalf;
    }
    if (is_blocked) {
      const auto setting = [&](const char* name) {
        return std::get<int64_t>(node.as<Composite>()->settings.at(name));
      };
      note.block = setting("block");
      note.block_axis = setting("axis");
      note.is_four_bits =
          setting("bits") == 0 ? fits_four_bits(note.integers) : setting("bits") <= 4;
    }
    return note;
  }

  /// The note for what a node makes of quantized values, if it only moves or picks them.
  std::optional<Quantized> moved(const Op& op, const Arrays& x, Value result) {
    const Quantized* first = note_of(x[0]);
    if (first == nullptr) return std::nullopt;
    Quantized note = *first;
    Arrays operands = joined({note.integers}, part(x, 1));
    Op same = op;
    if (const auto* transpose = std::get_if<Transpose>(&op)) {
      for (std::optional<Array>* parameter : {&note.scale, &note.zero}) {
        if (*parameter && (*parameter)->rank() > 0)
          *parameter = nn::transpose(**parameter, transpose->order);
      }
      note.block_axis = static_cast<int64_t>(index_of(transpose->order, note.block_axis));
    } else if (!is_uniform(note)) {
      return std::nullopt;
    } else if (auto* reduce = std::get_if<Reduce>(&same)) {
      if (reduce->combiner != ScalarOp::Max || reduce->accumulator != kReal || !note.scale ||
          !plain_scale(*note.scale)) {
        return std::nullopt;
      }
      reduce->accumulator = note.integers.dtype();
      bottomless_.insert(result);
    } else if (std::holds_alternative<Pad>(op)) {
      if (number_of(x[1]) != -INFINITY) return std::nullopt;
      operands[1] = nn::scalar(x[0].builder(), Scalar::lowest(note.integers.dtype()));
      bottomless_.insert(result);
    } else if (!std::holds_alternative<Reshape>(op) && !std::holds_alternative<Slice>(op) &&
               !std::holds_alternative<Broadcast>(op) && !std::holds_alternative<Window>(op)) {
      return std::nullopt;
    }
    if (bottomless_.contains(x[0].value())) bottomless_.insert(result);
    note.integers = nn::emit(same, operands);
    return note;
  }

  std::optional<Array> product(const Op& op, const Array& x, const Array& w, DataType result) {
    const auto note = [&](const Array& operand) -> std::optional<Quantized> {
      if (bottomless_.contains(operand.value())) return std::nullopt;
      if (const Quantized* known = note_of(operand)) return *known;
      return is_byte(operand.dtype()) ? std::optional(Quantized{operand}) : std::nullopt;
    };
    const auto left = note(x);
    const auto right = note(w);
    const auto suits = [&](const std::optional<Quantized>& operand) {
      return operand && result == (operand->scale ? kReal : DataType::Int32);
    };
    if (!suits(right)) return std::nullopt;
    std::optional<Array> made = suits(left) ? integer_product(op, *left, *right) : std::nullopt;
    if (made && result == kReal) rounded_.insert(made->value());
    if (made || x.dtype() != kReal || !known_.contains(w.value())) return made;
    return weight_only_product(op, x, *right);
  }

  /// Straight from the unsigned integers.
  std::optional<Array> dequantize(const Node& node, const Arrays& x) {
    const std::optional<Quantized> note = note_for(node, x);
    if (!note || note->zero) return std::nullopt;
    Array steps = cast(note->integers, kReal);
    if (note->shift != 0) steps = steps - note->shift;
    const Array reals = steps * broadcast_to(x[1], steps.shape());
    notes_.emplace(reals.value(), *note);
    return reals;
  }

  /// Activations are held unsigned, which is what x86 multiplies by signed weights.
  std::optional<Array> quantize(const Array& x, const Array& scale, const Array& zero_point) {
    if (x.dtype() != kReal || scale.dtype() != kReal || !is_byte(zero_point.dtype()))
      return std::nullopt;
    const int64_t lift = is_signed_integer(zero_point.dtype()) ? kHalf : 0;
    const auto zero = number_of(zero_point);
    const auto step = plain_scale(scale);
    const Array integers = [&] {
      const Quantized* note = note_of(x);
      if (note != nullptr && is_uniform(*note) && note->scale && !note->zero && step && zero &&
          plain_scale(*note->scale) == step && note->integers.dtype() == DataType::UInt8 &&
          note->shift == static_cast<int64_t>(*zero) + lift) {
        return note->integers;
      }
      const bool is_rounded = step && rounded_.contains(x.value());
      Array steps = round(is_rounded ? x * (1 / *step) : x / broadcast_to(scale, x.shape()));
      if (zero != -lift) steps = steps + broadcast_to(cast(zero_point, kReal) + lift, x.shape());
      if (lift != 0 && !is_rounded) steps = where(equal(steps, steps), steps, lift);  // NaN gives 0
      return cast(steps, DataType::UInt8);
    }();
    if (lift == 0) return integers;
    const Array lowered = cast(integers - kHalf, DataType::Int8);
    unsigned_.emplace(lowered.value(), integers.value());
    return lowered;
  }

  std::map<Value, Quantized> notes_;
  /// Values that constants decide.
  std::set<Value> known_;
  /// Those that may be minus infinity where their integers are the least.
  std::set<Value> bottomless_;
  /// Those that come from an integer product, and so are not rounded as the floats were anyway. A
  /// reciprocal will do for them.
  std::set<Value> rounded_;
  /// For an int8 value, the uint8 one that is greater by 128.
  std::map<Value, Value> unsigned_;
};

bool has_integers(const Module& module) {
  bool found = false;
  for (const Function& function : module.functions) {
    for_each_node(function.body, [&](const Node& node) {
      found = found || nn::is_quantization(node) ||
              (node.is<Contract, Conv>() && is_byte(function.type(node.operands[1]).dtype));
    });
  }
  return found;
}

}  // namespace

Module use_integers(const Module& module) {
  if (!has_integers(module)) return module;
  return rewrite_each(module, [](const Function&) {
    return std::bind_front(&IntegerUser::rewrite, std::make_shared<IntegerUser>());
  });
}

}  // namespace minitvm::optimize
