#pragma once

// Matrix products, convolutions, their gradients, the products in Winograd's method and both halves
// of attention are all
//
//   C[batch, m, n] += A[batch, m, k] * B[batch, k, n]
//
// In a convolution the rows m are pixels, the columns n are filters, and the depth k runs over the
// window and the input channels. The rules for CPUs and for GPUs both start from this description.

#include <optional>

#include "backend/ir/instructions.h"
#include "backend/schedule/plan.h"

namespace minitvm::schedule {

struct Operand {
  /// The buffer that holds its elements, and which of the stage's loads reads them.
  kernel::Buffer buffer;
  int64_t load = 0;
  /// The stage's loads of whatever else decodes the elements, such as scales and zero points.
  Ints parameters;
  /// Whether the factor is just an element, perhaps converted to the type of the sum.
  bool is_plain = false;
  /// Whether the elements and the parameters are known at compile time.
  bool is_constant = false;
  /// Whether the elements are contiguous along a spatial axis, and not along the depth.
  bool is_transposed = false;
  /// Whether the elements lie in panels already, so that a vector of columns is contiguous although
  /// a whole row is not.
  bool is_in_panels = false;

  bool is_decoded() const { return !parameters.empty(); }
};

struct Contraction {
  /// The longest run of spatial axes that B does not depend on. It may be empty.
  kernel::Axes rows;
  /// The last spatial axis that is longer than 1. The remaining spatial axes are the batch.
  kernel::Axis column;
  Operand a;
  Operand b;
  DataType sum_type;
  /// The instruction that `tensorize` has chosen, if any.
  const kernel::Instruction* instruction = nullptr;
};

/// Describes the stage, if it is a sum of products of which just one factor depends on the column.
std::optional<Contraction> contraction_of(const Plan& plan, const kernel::Stage& stage);

/// The types in which an instruction would multiply elements of these types. A byte of the wrong
/// sign is shifted by 128, so those may differ.
std::optional<kernel::OperandTypes> types_for(const kernel::Instruction& instruction,
                                              kernel::OperandTypes given, DataType sum_type);

/// The machine's instructions that take several steps of this contraction's depth at once, and that
/// are worth trying. The fastest comes first.
std::vector<const kernel::Instruction*> instructions_for(const Contraction& contraction,
                                                         const Machine& machine);

/// The load, if the factor is just an element that is perhaps converted.
const kernel::Access* plain_element(const kernel::Expr& factor);

}  // namespace minitvm::schedule
