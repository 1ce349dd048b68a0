#include "backend/schedule/contraction.h"

#include <algorithm>

#include "backend/schedule/analysis.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

bool factor_depends_on(const Expr& factor, const Axis& axis) {
  return std::ranges::any_of(loads_of(factor),
                             [&](const Access& access) { return depends_on(access, axis); });
}

bool lies_in_panels(const Access& access, const Axis& column) {
  constexpr int64_t kWidestVector = 16;
  const Symbol lane = Symbol::index("lane", kWidestVector);
  const Dim in_vector = substitute(access.position(),
                                   {{column.symbol, Symbol("vector") * Dim(kWidestVector) + lane}});
  return !has_unit_stride(access, column) && stride_of(in_vector, lane) == Dim(1);
}

Operand operand_of(const Plan& plan, const Stage& stage, const Expr& factor) {
  const std::vector<Access> all = loads_of(stage);
  const auto position = [&](const Access& access) {
    return std::ranges::find_if(all,
                                [&](const Access& other) {
                                  return other.buffer == access.buffer &&
                                         other.index == access.index;
                                }) -
           all.begin();
  };
  const std::vector<Access> loads = loads_of(factor);
  const auto is_dense = [&](const Axis& axis) { return has_unit_stride(loads[0], axis); };
  Operand operand{
      .buffer = loads[0].buffer,
      .load = position(loads[0]),
      .is_plain = plain_element(factor) != nullptr,
      .is_constant = std::ranges::all_of(
          loads, [&](const Access& access) { return plan.is_constant(access.buffer); }),
      .is_transposed = std::ranges::none_of(non_unit_axes(stage, AxisKind::Reduce), is_dense) &&
                       std::ranges::any_of(non_unit_axes(stage, AxisKind::Spatial), is_dense),
      .is_in_panels = lies_in_panels(loads[0], non_unit_axes(stage, AxisKind::Spatial).back())};
  for (const Access& access : loads) {
    if (access.buffer != operand.buffer) operand.parameters.push_back(position(access));
  }
  return operand;
}

Axes rows_of(const Stage& stage, const Expr& b) {
  Axes best;
  Axes run;
  for (const Axis& axis : spatial_axes(stage)) {
    run = factor_depends_on(b, axis) ? Axes{} : joined(run, {axis});
    if (spans_more(run, best)) best = run;
  }
  return best;
}

}  // namespace

std::optional<Contraction> contraction_of(const Plan& plan, const Stage& stage) {
  const auto factors = factors_of(stage);
  const Axes spatial = non_unit_axes(stage, AxisKind::Spatial);
  if (!factors || !stage.is_reduction() || is_conditional(stage.value) || spatial.empty()) {
    return std::nullopt;
  }
  auto [a, b] = *factors;
  if (factor_depends_on(a, spatial.back())) std::swap(a, b);
  if (factor_depends_on(a, spatial.back()) || !factor_depends_on(b, spatial.back()) ||
      loads_of(a).empty()) {
    return std::nullopt;
  }
  const auto* dot = stage.value->as<Dot>();
  return Contraction{.rows = rows_of(stage, b),
                     .column = spatial.back(),
                     .a = operand_of(plan, stage, a),
                     .b = operand_of(plan, stage, b),
                     .sum_type = stage.value->dtype,
                     .instruction = dot != nullptr ? dot->instruction : nullptr};
}

std::optional<OperandTypes> types_for(const Instruction& instruction, OperandTypes given,
                                      DataType sum_type) {
  if (sum_type != instruction.sum) return std::nullopt;
  if (contains(instruction.operands, given)) return given;
  const OperandTypes usual = instruction.operands[0];
  const bool shifts = std::ranges::all_of(std::array{given.a, given.b, usual.a, usual.b}, is_byte);
  return shifts ? std::optional(usual) : std::nullopt;
}

std::vector<const Instruction*> instructions_for(const Contraction& contraction,
                                                 const Machine& machine) {
  const auto& [rows, column, a, b, sum_type, chosen] = contraction;
  std::vector<const Instruction*> usable;
  for (const Instruction& row : instruction_table()) {
    // Only constant weights can prove that an instruction does not saturate.
    if (row.depth > 1 && row.is_available_on(machine) && row.rate_on(machine) > 1 && a.is_plain &&
        b.is_plain && types_for(row, {a.buffer->dtype, b.buffer->dtype}, sum_type) &&
        (row.exact_alternative.empty() || b.is_constant) &&
        (!row.takes_words() || typical_points(rows) >= row.tile.rows)) {
      usable.push_back(&row);
    }
  }
  const auto rate = [&](const Instruction* row) { return row->rate_on(machine); };
  std::ranges::sort(usable, std::greater(), rate);
  while (!usable.empty() && rate(usable.back()) < rate(usable.front()) / 2) usable.pop_back();
  return usable;
}

const Access* plain_element(const Expr& factor) {
  return (factor->as<Convert>() != nullptr ? factor->operands[0] : factor)->as<Access>();
}

}  // namespace minitvm::schedule
