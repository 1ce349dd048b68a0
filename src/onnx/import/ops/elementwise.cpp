#include <bit>
#include <limits>

#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/numerals.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/strings.h"
#include "onnx/tensor.h"
#include "support/base/checked.h"

namespace minitvm::onnx {
namespace {

using enum ScalarOp;

template <ScalarOp Op>
Array unary(const Node& n) {
  return nn::map(Op, {n["X"]});
}

template <Array (*Function)(const Array&)>
Array call(const Node& n) {
  return Function(n["X"]);
}

/// Gives the second operand. Before opset 7, `axis` could line it up with any axis of the first.
Array second(const Node& n) {
  if (!n.flag("broadcast") || !n.has("axis")) return n["B"];
  const size_t end = n["A"].axis(n.get<int64_t>("axis")) + n["B"].rank();
  return reshape(n["B"],
                 joined(n["B"].shape(), Dims(n["A"].rank() - std::min(end, n["A"].rank()), 1)));
}

template <ScalarOp Op>
Array binary(const Node& n) {
  return nn::map(Op, {n["A"], second(n)});
}

template <ScalarOp Op>
Array variadic(const Node& n) {
  Array result = n["data"];
  for (const Array& next : part(n.inputs(), 1)) result = nn::map(Op, {result, next});
  return result;
}

Array are_equal(const Node& n) {
  if (!is_strings(n.any("A"))) return binary<Equal>(n);
  return equal(compare(strings_in(n.any("A")), strings_in(n.any("B"))), 0);
}

Array average(const Node& n) {
  Array total = widen(n["data"]);
  for (const Array& next : part(n.inputs(), 1)) total = total + widen(next);
  return cast(total / n.inputs().size(), n["data"].dtype());
}

Array exponentiate(const Node& n) {
  // A float's float exponent may be a weight to differentiate by, so its value is not used until
  // the graph is compiled.
  const bool may_vary =
      n["B"].rank() != 0 || (is_float(n["A"].dtype()) && is_float(n["B"].dtype()));
  const auto exponent = may_vary ? std::nullopt : n.certain_number("B");
  return exponent ? power(n["A"], exponent->to_double()) : power(n["A"], second(n));
}

Array modulo(const Node& n) { return n.flag("fmod") ? n["A"] % n["B"] : floor_mod(n["A"], n["B"]); }

Array bit_shift(const Node& n) {
  const bool left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return nn::map(left ? ShiftLeft : ShiftRight, {n["A"], n["B"]});
}

Array error_function(const Node& n) {
  return is_float(n["X"].dtype()) ? erf(n["X"])
                                  : cast(erf(cast(n["X"], DataType::Float64)), n["X"].dtype());
}

Array decoded(const Node& n) {
  return n.small_type_of("X") != nullptr ? from_small(n["X"], *n.small_type_of("X")) : n["X"];
}

Array convert(const Node& n, int64_t code) {
  if (is_strings(n.any("X"))) {
    if (code == ElementType::String) return n.any("X");
    if (small_type(code) != nullptr) refuse("strings cannot be cast to {}", small_type(code)->name);
    return parsed_numbers(strings_in(n.any("X")), to_data_type(code));
  }
  if (code == ElementType::String) {
    const Array x = decoded(n);
    if (is_float(x.dtype())) return formatted_reals(x).value();
    return in_decimal(is_integer(x.dtype()) ? x : cast(x, DataType::UInt8)).value();
  }
  const SmallType* small = small_type(code);
  if (small == nullptr) return cast(decoded(n), to_data_type(code));
  n.set_small_type(0, small);
  const bool saturates = small->is_float() && n.flag("saturate", true);
  return to_small(decoded(n), *small,
                  {saturates, n.choice("round_mode", {"up", "down", "nearest"})});
}

Array convert_like(const Node& n) {
  if (is_strings(n.any("target_type"))) return convert(n, ElementType::String);
  const SmallType* small = n.small_type_of("target_type");
  return convert(n,
                 small != nullptr ? small->code : static_cast<int64_t>(n["target_type"].dtype()));
}

Array reinterpret(const Node& n) {
  const int64_t code = n.get<int64_t>("to");
  for (const SmallType* small : {n.small_type_of("X"), small_type(code)}) {
    if (small != nullptr && small->bits < 8) refuse("it is not supported for {}", small->name);
  }
  n.set_small_type(0, small_type(code));
  return bit_cast(n["X"], storage_type(code));
}

Array is_infinite(const Node& n) {
  const Array above = equal(decoded(n), kInfinity) & n.flag("detect_positive", true);
  return above | (equal(decoded(n), -kInfinity) & n.flag("detect_negative", true));
}

Array clamp(const Node& n) {
  if (n.opset() < 11) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    const auto limit = [&](std::string_view name, double usual) {
      return nn::scalar(n.builder(), Scalar::from_double(n["X"].dtype(), n.number(name, usual)));
    };
    return clamp_max(clamp_min(n["X"], limit("min", -kLargest)), limit("max", kLargest));
  }
  const Array raised = n.has_input("min") ? clamp_min(n["X"], n.scalar_input("min")) : n["X"];
  return n.has_input("max") ? clamp_max(raised, n.scalar_input("max")) : raised;
}

// ---- Pack and Unpack, which put codes of a few bits side by side in words

/// Groups of codes are numbers in base `radix`, of `width` bits each.
struct Packing {
  int64_t radix = 0;
  int64_t group = 1;
  int64_t width = 0;
  /// These are the values of the places in a group.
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

/// Reshapes the last axis to `count` rows of `length`, cutting it off or padding it with zeros.
Array in_rows(const Array& x, const Dim& count, int64_t length) {
  const Array filled = pad(x, -1, 0, count * length - x.extent(-1), nn::scalar(x.builder(), 0));
  return reshape(filled, joined(part(x.shape(), 0, x.rank() - 1), {count, length}));
}

Array merged(const Array& x) {
  return reshape(x, joined(part(x.shape(), 0, x.rank() - 2), {x.extent(-2) * x.extent(-1)}));
}

/// Regroups the bits along the last axis, from `from` in each element to `count` elements of `to`.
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
  const Array codes = move_axis(cast(n["X"], DataType::Int64), axis, -1);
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
  const Dim count = n.dim("count");
  const Dim groups = ceildiv(count, packing.group);
  const int64_t bits = 8 * size_of(n["X"].dtype());
  const Dim& words = n["X"].extent(axis);
  n.builder().require({equal(words, ceildiv(groups * packing.width, bits)),
                       "{} words do not hold {} codes",
                       {words, count}});
  const Array numbers =
      regrouped(move_axis(cast(n["X"], DataType::Int64), axis, -1), bits, groups, packing.width);
  const Array codes = unsqueeze(numbers, {-1}) /
                      nn::vector_of(n.builder(), to_dims(packing.places)) % packing.radix;
  return cast(move_axis(slice(merged(codes), -1, 0, count), -1, axis), DataType::UInt8);
}

}  // namespace

Operators elementwise_operators() {
  return {
      {"Abs", "X", "", unary<Abs>},
      {"Acos", "X", "", call<nn::acos>},
      {"Acosh", "X", "", call<nn::acosh>},
      {"Add", "A B", "axis broadcast", binary<Add>},
      {"And", "A B", "axis broadcast", binary<And>},
      {"Asin", "X", "", call<nn::asin>},
      {"Asinh", "X", "", call<nn::asinh>},
      {"Atan", "X", "", call<nn::atan>},
      {"Atanh", "X", "", call<nn::atanh>},
      {"BitCast", "X", "to", reinterpret, Trait::SmallTypes},
      {"BitShift", "A B", "direction", bit_shift},
      {"BitwiseAnd", "A B", "", binary<And>},
      {"BitwiseNot", "X", "", unary<Not>},
      {"BitwiseOr", "A B", "", binary<Or>},
      {"BitwiseXor", "A B", "", binary<Xor>},
      {"Cast", "X", "to saturate round_mode",
       [](const Node& n) { return convert(n, n.get<int64_t>("to")); }, Trait::SmallTypes},
      {"CastLike", "X target_type", "saturate round_mode", convert_like, Trait::SmallTypes},
      {"Ceil", "X", "", unary<Ceil>},
      {"Clip", "X min max", "min max", clamp},
      {"Cos", "X", "", unary<Cos>},
      {"Cosh", "X", "", call<nn::cosh>},
      {"Div", "A B", "axis broadcast", binary<Div>},
      {"Equal", "A B", "axis broadcast", are_equal},
      {"Erf", "X", "", error_function},
      {"Exp", "X", "", unary<Exp>},
      {"Expm1", "X", "", unary<Expm1>},
      {"Floor", "X", "", unary<Floor>},
      {"Greater", "A B", "axis broadcast",
       [](const Node& n) { return greater(n["A"], second(n)); }},
      {"GreaterOrEqual", "A B", "", [](const Node& n) { return greater_equal(n["A"], n["B"]); }},
      {"Identity", "X", "", [](const Node& n) { return n.any("X"); }, Trait::Moves},
      {"IsInf", "X", "detect_negative detect_positive", is_infinite, Trait::SmallTypes},
      {"IsNaN", "X", "", [](const Node& n) { return is_nan(decoded(n)); }, Trait::SmallTypes},
      {"Less", "A B", "axis broadcast", binary<Less>},
      {"LessOrEqual", "A B", "", binary<LessEqual>},
      {"Log", "X", "", unary<Log>},
      {"Log1p", "X", "", unary<Log1p>},
      {"Max", "data...", "", variadic<Max>},
      {"Mean", "data...", "", average},
      {"Min", "data...", "", variadic<Min>},
      {"Mod", "A B", "fmod", modulo},
      {"Mul", "A B", "axis broadcast", binary<Mul>},
      {"Neg", "X", "", unary<Neg>},
      {"Not", "X", "", unary<Not>},
      {"Or", "A B", "axis broadcast", binary<Or>},
      {"Pack", "X", "axis bits group_size output_type radix", pack_codes},
      {"Pow", "A B", "axis broadcast", exponentiate},
      {"Reciprocal", "X", "", [](const Node& n) { return 1 / n["X"]; }},
      {"Round", "X", "", unary<Round>},
      {"Sign", "X", "", call<nn::sign>},
      {"Sin", "X", "", unary<Sin>},
      {"Sinh", "X", "", call<nn::sinh>},
      {"Sqrt", "X", "", unary<Sqrt>},
      {"Sub", "A B", "axis broadcast", binary<Sub>},
      {"Sum", "data...", "", variadic<Add>},
      {"Tan", "X", "", call<nn::tan>},
      {"Tanh", "X", "", unary<Tanh>},
      {"Unpack", "X count", "axis bits group_size radix", unpack_codes},
      {"Where", "condition X Y", "",
       [](const Node& n) { return where(n["condition"], n["X"], n["Y"]); }, Trait::Chooses},
      {"Xor", "A B", "axis broadcast", binary<Xor>},
  };
}

}  // namespace minitvm::onnx
