#include <bit>
#include <limits>

#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/ops/table.h"
#include "onnx/tensor.h"
#include "support/base/checked.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp Op>
Array unary(const Node& n) {
  return nn::map(Op, {n[0]});
}

template <Array (*Function)(const Array&)>
Array call(const Node& n) {
  return Function(n[0]);
}

/// Before opset 7, it could be lined up with the first from any axis on.
Array second(const Node& n) {
  if (!n.flag("broadcast") || !n.has("axis")) return n[1];
  const size_t end = n[0].axis(n.get<int64_t>("axis")) + n[1].rank();
  return reshape(n[1], joined(n[1].shape(), Dims(n[0].rank() - std::min(end, n[0].rank()), 1)));
}

template <ScalarOp Op>
Array binary(const Node& n) {
  return nn::map(Op, {n[0], second(n)});
}

template <ScalarOp Op>
Array variadic(const Node& n) {
  Array result = n[0];
  for (const Array& next : n.inputs(1)) result = nn::map(Op, {result, next});
  return result;
}

Array average(const Node& n) {
  Array total = widen(n[0]);
  for (const Array& next : n.inputs(1)) total = total + widen(next);
  return cast(total / n.inputs().size(), n[0].dtype());
}

Array exponentiate(const Node& n) {
  // Among floats the exponent may be a weight to differentiate by, so it is read when compiling.
  const bool may_vary = n[1].rank() != 0 || (is_float(n[0].dtype()) && is_float(n[1].dtype()));
  const auto exponent = may_vary ? std::nullopt : n.certain_number(1);
  return exponent ? power(n[0], exponent->to_double()) : power(n[0], second(n));
}

Array modulo(const Node& n) { return n.flag("fmod") ? n[0] % n[1] : floor_mod(n[0], n[1]); }

Array bit_shift(const Node& n) {
  const bool left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return nn::map(left ? ShiftLeft : ShiftRight, {n[0], n[1]});
}

Array error_function(const Node& n) {
  return is_float(n[0].dtype()) ? erf(n[0])
                                : cast(erf(cast(n[0], DataType::Float64)), n[0].dtype());
}

Array decoded(const Node& n) {
  return n.small_type_of(0) != nullptr ? from_small(n[0], *n.small_type_of(0)) : n[0];
}

Array convert(const Node& n, int64_t code) {
  const SmallType* small = small_type(code);
  if (small == nullptr) return cast(decoded(n), to_data_type(code));
  n.set_small_type(0, small);
  const bool saturates = small->is_float() && n.flag("saturate", true);
  return to_small(decoded(n), *small,
                  {saturates, n.choice("round_mode", {"up", "down", "nearest"})});
}

Array convert_like(const Node& n) {
  const SmallType* small = n.small_type_of(1);
  return convert(n, small != nullptr ? small->code : static_cast<int64_t>(n[1].dtype()));
}

Array reinterpret(const Node& n) {
  const int64_t code = n.get<int64_t>("to");
  for (const SmallType* small : {n.small_type_of(0), small_type(code)}) {
    if (small != nullptr && small->bits < 8) fail("it is not supported for {}", small->name);
  }
  n.set_small_type(0, small_type(code));
  return bit_cast(n[0], storage_type(code));
}

Array is_infinite(const Node& n) {
  const Array above = equal(decoded(n), kInfinity) & n.flag("detect_positive", true);
  return above | (equal(decoded(n), -kInfinity) & n.flag("detect_negative", true));
}

Array clamp(const Node& n) {
  if (n.opset() < 11) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    const auto limit = [&](std::string_view name, double usual) {
      return nn::scalar(n.builder(), Scalar::from_double(n[0].dtype(), n.number(name, usual)));
    };
    return clamp_max(clamp_min(n[0], limit("min", -kLargest)), limit("max", kLargest));
  }
  const Array raised = n.has_input(1) ? clamp_min(n[0], n.scalar_input(1)) : n[0];
  return n.has_input(2) ? clamp_max(raised, n.scalar_input(2)) : raised;
}

// ---- Codes of a few bits, side by side in words

/// Groups of codes are numbers in base `radix`, of `width` bits each.
struct Packing {
  int64_t radix = 0;
  int64_t group = 1;
  int64_t width = 0;
  /// The value of each place in a group.
  Ints places;

  explicit Packing(const Node& n) {
    if (n.has("bits") == n.has("radix")) fail("it takes either bits or radix");
    radix = n.has("bits") ? int64_t{1} << std::min<int64_t>(n.positive("bits"), 9)
                          : n.positive("radix");
    if (radix < 2 || radix > 256) fail("a code must have from 2 to 256 values");
    if (n.has("radix")) group = n.positive("group_size");
    int64_t count = 1;
    for (; std::ssize(places) < group; count = checked_mul(count, radix)) places.push_back(count);
    width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count - 1)));
  }
};

/// The last axis as `count` rows of `length`, cut off or filled with zeros.
Array in_rows(const Array& x, const Dim& count, int64_t length) {
  const Array filled = pad(x, -1, 0, count * length - x.extent(-1), nn::scalar(x.builder(), 0));
  return reshape(filled, joined(part(x.shape(), 0, x.rank() - 1), {count, length}));
}

Array merged(const Array& x) {
  return reshape(x, joined(part(x.shape(), 0, x.rank() - 2), {x.extent(-2) * x.extent(-1)}));
}

/// The bits of the last axis, `from` in each element, as `count` elements of `to`.
Array regrouped(const Array& x, int64_t from, const Dim& count, int64_t to) {
  const Array bits = nn::map(ShiftRight, {unsqueeze(x, {-1}), nn::iota(x.builder(), from)}) & 1;
  return sum(nn::map(ShiftLeft, {in_rows(merged(bits), count, to), nn::iota(x.builder(), to)}),
             {-1});
}

Array pack_codes(const Node& n) {
  const Packing packing(n);
  const int64_t axis = n.integer("axis", -1);
  const DataType word =
      to_data_type(n.integer("output_type", static_cast<int64_t>(DataType::UInt8)));
  const Array codes = move_axis(cast(n[0], DataType::Int64), axis, -1);
  const Dim groups = ceildiv(codes.extent(-1), packing.group);
  const Array numbers = sum(
      in_rows(codes, groups, packing.group) * nn::vector_of(n.builder(), to_dims(packing.places)),
      {-1});
  const int64_t bits = 8 * size_of(word);
  return cast(
      move_axis(regrouped(numbers, packing.width, ceildiv(groups * packing.width, bits), bits), -1,
                axis),
      word);
}

Array unpack_codes(const Node& n) {
  const Packing packing(n);
  const int64_t axis = n.integer("axis", -1);
  const Dim count = n.dim(1);
  const Dim groups = ceildiv(count, packing.group);
  const int64_t bits = 8 * size_of(n[0].dtype());
  const Dim& words = n[0].extent(axis);
  n.builder().require({equal(words, ceildiv(groups * packing.width, bits)),
                       "{} words do not hold {} codes",
                       {words, count}});
  const Array numbers =
      regrouped(move_axis(cast(n[0], DataType::Int64), axis, -1), bits, groups, packing.width);
  const Array codes = unsqueeze(numbers, {-1}) /
                      nn::vector_of(n.builder(), to_dims(packing.places)) % packing.radix;
  return cast(move_axis(slice(merged(codes), -1, 0, count), -1, axis), DataType::UInt8);
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", 1, "", unary<Abs>},
      {"Acos", 1, "", call<nn::acos>},
      {"Acosh", 1, "", call<nn::acosh>},
      {"Add", 2, "axis broadcast", binary<Add>},
      {"And", 2, "axis broadcast", binary<And>},
      {"Asin", 1, "", call<nn::asin>},
      {"Asinh", 1, "", call<nn::asinh>},
      {"Atan", 1, "", call<nn::atan>},
      {"Atanh", 1, "", call<nn::atanh>},
      {"BitCast", 1, "to", reinterpret, Trait::SmallTypes},
      {"BitShift", 2, "direction", bit_shift},
      {"BitwiseAnd", 2, "", binary<And>},
      {"BitwiseNot", 1, "", unary<Not>},
      {"BitwiseOr", 2, "", binary<Or>},
      {"BitwiseXor", 2, "", binary<Xor>},
      {"Cast", 1, "to saturate round_mode",
       [](const Node& n) { return convert(n, n.get<int64_t>("to")); }, Trait::SmallTypes},
      {"CastLike", 2, "saturate round_mode", convert_like, Trait::SmallTypes},
      {"Ceil", 1, "", unary<Ceil>},
      {"Clip", 3, "min max", clamp},
      {"Cos", 1, "", unary<Cos>},
      {"Cosh", 1, "", call<nn::cosh>},
      {"Div", 2, "axis broadcast", binary<Div>},
      {"Equal", 2, "axis broadcast", binary<Equal>},
      {"Erf", 1, "", error_function},
      {"Exp", 1, "", unary<Exp>},
      {"Expm1", 1, "", unary<Expm1>},
      {"Floor", 1, "", unary<Floor>},
      {"Greater", 2, "axis broadcast", [](const Node& n) { return greater(n[0], second(n)); }},
      {"GreaterOrEqual", 2, "", [](const Node& n) { return greater_equal(n[0], n[1]); }},
      {"Identity", 1, "", [](const Node& n) { return n.any(0); }, Trait::Moves},
      {"IsInf", 1, "detect_negative detect_positive", is_infinite, Trait::SmallTypes},
      {"IsNaN", 1, "", [](const Node& n) { return is_nan(decoded(n)); }, Trait::SmallTypes},
      {"Less", 2, "axis broadcast", binary<Less>},
      {"LessOrEqual", 2, "", binary<LessEqual>},
      {"Log", 1, "", unary<Log>},
      {"Log1p", 1, "", unary<Log1p>},
      {"Max", kVariadic, "", variadic<Max>},
      {"Mean", kVariadic, "", average},
      {"Min", kVariadic, "", variadic<Min>},
      {"Mod", 2, "fmod", modulo},
      {"Mul", 2, "axis broadcast", binary<Mul>},
      {"Neg", 1, "", unary<Neg>},
      {"Not", 1, "", unary<Not>},
      {"Or", 2, "axis broadcast", binary<Or>},
      {"Pack", 1, "axis bits group_size output_type radix", pack_codes},
      {"Pow", 2, "axis broadcast", exponentiate},
      {"Reciprocal", 1, "", [](const Node& n) { return 1 / n[0]; }},
      {"Round", 1, "", unary<Round>},
      {"Sign", 1, "", call<nn::sign>},
      {"Sin", 1, "", unary<Sin>},
      {"Sinh", 1, "", call<nn::sinh>},
      {"Sqrt", 1, "", unary<Sqrt>},
      {"Sub", 2, "axis broadcast", binary<Sub>},
      {"Sum", kVariadic, "", variadic<Add>},
      {"Tan", 1, "", call<nn::tan>},
      {"Tanh", 1, "", unary<Tanh>},
      {"Unpack", 2, "axis bits group_size radix", unpack_codes},
      {"Where", 3, "", [](const Node& n) { return where(n[0], n[1], n[2]); }},
      {"Xor", 2, "axis broadcast", binary<Xor>},
  };
}

}  // namespace minitvm::onnx
