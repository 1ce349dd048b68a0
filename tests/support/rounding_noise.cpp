#include "support/rounding_noise.h"

#include <array>

#include "graph/ir/rewriter.h"

namespace minitvm::ir {
namespace {

using enum ScalarOp;

double relative_error(DataType dtype) {
  switch (dtype) {
    case DataType::Float16: return 0x1p-10;
    case DataType::BFloat16: return 0x1p-7;
    case DataType::Float32: return 0x1p-21;
    default: return 0x1p-50;
  }
}

/// `size` or its negative in each element of the shape, as float64.
Value random_signs(Builder& b, const Dims& shape, double size, double phase) {
  const auto all = [&](double value) {
    return b.apply(Broadcast{shape}, {b.apply(Constant{Tensor::of<double>({}, {value})})});
  };
  const Value places = b.apply(Reshape{shape}, {b.apply(Iota{product(shape)})});
  const Value index = b.apply(Cast{DataType::Float64}, {places});
  const Value wave = b.apply(Map{Sin}, {b.apply(Map{MulAdd}, {index, index, all(phase)})});
  return b.apply(Map{Select}, {b.apply(Map{Less}, {wave, all(0)}), all(size), all(-size)});
}

Values add_noise(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
  Builder& b = rewriter.builder();
  Values results = rewriter.copy(node, op, operands);
  if (results.size() != 1 || !rounds_freely(op, b.dtype(results[0]))) return results;
  const Type type = b.type(results[0]);
  const auto wide = [&](Value x) { return b.apply(Cast{DataType::Float64}, {x}); };
  const auto magnitude = [&](Value x) { return b.apply(Map{Abs}, {wide(x)}); };
  // The error of a sum follows the size of its terms, however they cancel.
  const bool sums = !node.is<Map>() || node.as<Map>()->op == MulAdd;
  const Value scale = magnitude(sums ? b.apply(op, map_each(operands, magnitude)) : results[0]);
  const Value noise = random_signs(b, type.shape, relative_error(type.dtype),
                                   2.4 * static_cast<double>(id(results[0])));
  return {b.apply(Cast{type.dtype}, {b.apply(Map{MulAdd}, {scale, noise, wide(results[0])})})};
}

}  // namespace

bool rounds_freely(const Op& op, DataType dtype) {
  constexpr std::array kApproximate{Exp, Expm1, Log, Log1p, Tanh,  Erf,
                                    Sin, Cos,   Pow, Atan2, MulAdd};
  const auto is_free = Overloaded{
      [&](const Map& map) {
        const bool may_be_merged = (map.op == Mul || map.op == Div) && !is_narrow_float(dtype);
        return may_be_merged || contains(kApproximate, map.op);
      },
      [](const Reduce& reduce) { return reduce.combiner == Add || reduce.combiner == Mul; },
      [](const Unwindow&) { return true; },
      [](const CumSum&) { return true; },
      [](const Contract&) { return true; },
      [](const Conv&) { return true; },
      [](const auto&) { return false; },
  };
  return is_float(dtype) && std::visit(is_free, op);
}

Module with_rounding_noise(Module module) {
  for (Function& function : module.functions) function = rewrite(function, add_noise);
  return module;
}

}  // namespace minitvm::ir
