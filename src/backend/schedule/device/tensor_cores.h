#pragma once

// The transform `tensorize`, for products of 16-bit floats. It marks a reduction loop that is
// already tiled to the instruction's shape. The loop keeps its meaning, so a target without the
// instruction just runs it.

#include <string_view>

#include "backend/schedule/plan.h"
#include "support/base/machine.h"

namespace minitvm::schedule {

/// An instruction by which several threads multiply two tiles and add the result to a third.
struct TileIntrinsic {
  enum class Scope : uint8_t { Shared, Registers };

  std::string_view name;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  /// The threads along thread.y and thread.x. Each holds an equal part of the sums.
  int64_t threads_down;
  int64_t threads_across;
  Scope factors;
  Scope sums;
};

inline constexpr TileIntrinsic kMma{.name = "mma.m16n8k16",
                                    .rows = 16,
                                    .columns = 8,
                                    .depth = 16,
                                    .threads_down = 8,
                                    .threads_across = 4,
                                    .factors = TileIntrinsic::Scope::Shared,
                                    .sums = TileIntrinsic::Scope::Registers};

/// Whether the stage is a float32 sum of products of two loads of one 16-bit float type.
bool suits_tensor_cores(const kernel::Stage& stage);

/// Checks as much as is possible before the loops are made. Throws Illegal.
void expect_tile_product(const StagePlan& plan, const Name& loop);

/// The names of a tensorized loop's buffers.
struct Operands {
  Names factors;
  Name sums;
};

/// Checks the region's loops over `tensorized`, and replaces them if the device has the
/// instruction. Throws Illegal.
std::vector<Operands> use_tensor_cores(kernel::Stmt& region, const Symbols& tensorized,
                                       const Device& device);

/// Throws Illegal unless the operands have been placed in the memory that the instruction needs.
void expect_scopes(const Operands& operands, const kernel::Nest& nest);

}  // namespace minitvm::schedule
