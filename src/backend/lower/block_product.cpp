#include "backend/lower/block_product.h"

#include "backend/ir/instructions.h"
#include "graph/ir/markers.h"

namespace minitvm::lower {
namespace {

using namespace kernel;

enum BlockOperand : uint8_t { Bytes, Steps, Offsets, Words, Scales, Zeros };

/// Gives the words of bytes that a word of weights holds.
Exprs bytes_in(const Expr& word, int64_t bits) {
  if (bits == 8) return {word};
  const auto number = [](int64_t n) { return literal(Scalar::from_int(DataType::UInt32, n)); };
  const Exprs halves{word, kernel::apply(ScalarOp::ShiftRight, {word, number(4)})};
  return map_each(halves, [&](const Expr& half) {
    return kernel::apply(ScalarOp::And, {half, number(0x0f0f0f0f)});
  });
}

}  // namespace

std::pair<Stage, Stage> block_product_stages(const ir::Function& function, const ir::Node& node,
                                             const std::string& name, const OperandReader& read) {
  const auto shape = [&](size_t operand) { return function.type(node.operands[operand]).shape; };
  const Dims result = function.type(node.results[0]).shape;
  const Dims groups = part(shape(Steps), 1);
  const Dim width = shape(Words).back();
  const auto in_panel = [&](const Dim& column, const Dims& depth) {
    return joined(joined({floordiv(column, width)}, depth), {mod(column, width)});
  };

  const Axes axes = joined(make_axes("i", joined(shape(Steps), {result[1]})),
                           make_axes("k", {shape(Words)[2]}, AxisKind::Reduce));
  const Dims at = coordinates_of(axes);
  const int64_t bits = setting<int64_t>(node, "bits");
  Exprs pairs;
  Dim depth = at[4] * (32 / bits);
  for (const Expr& weights : bytes_in(read(Words, in_panel(at[3], {at[1], at[4]})), bits)) {
    const auto byte = [&](int64_t i) { return read(Bytes, joined(part(at, 0, 3), {depth + i})); };
    append(pairs, {weights, word_of(map_each(sequence(0, 4), byte))});
    depth += 4;
  }
  const Dot kind{find_instruction(setting<std::string>(node, "instruction")), DataType::Int8,
                 static_cast<DataType>(setting<int64_t>(node, "type")), bits == 4};
  const Stage dots = local_stage(name + ".dots", axes, dot(kind, pairs), ScalarOp::Add);

  const Axes points = make_axes("i", result);
  const Axes terms = make_axes("k", groups, AxisKind::Reduce);
  const Dim column = coordinates_of(points)[1];
  const Dims of_row = joined({coordinates_of(points)[0]}, coordinates_of(terms));
  const Dims of_block =
      in_panel(column, {floordiv(of_row[1], floordiv(groups[0], shape(Scales)[1]))});
  const auto real = [](const Expr& x) { return convert(x, DataType::Float32); };
  Expr offset = read(Offsets, of_row);
  if (node.operands.size() > Zeros) {
    offset = kernel::apply(ScalarOp::Mul, {offset, real(read(Zeros, of_block))});
  }
  const Expr whole = real(load(dots.target.buffer, joined(of_row, {column})));
  const Expr centred = kernel::apply(ScalarOp::MulAdd, {whole, read(Steps, of_row), offset});
  const Expr term = kernel::apply(ScalarOp::Mul, {centred, real(read(Scales, of_block))});
  return {dots, local_stage(name, joined(points, terms), term, ScalarOp::Add)};
}

}  // namespace minitvm::lower
