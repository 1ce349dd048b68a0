#pragma once

#include <map>
#include <utility>

#include "backend/codegen/llvm/emitter.h"

namespace minitvm::codegen {

/// A nest's float16 overflow checks. Each keeps the largest finite magnitude that it has seen,
/// which takes three instructions and no branch, and looks at it only when the nest's loops are
/// done.
class OverflowChecks {
 public:
  explicit OverflowChecks(Emitter& emitter) : b_(emitter) {}

  /// Takes note of float32 values: those in the lanes of `mask`, or all if that is null.
  void observe(int64_t flag, Value* values, Value* mask);
  /// Raises the flag of each check that has seen an overflow, and with it the one at `any`.
  void raise(Value* flags, Value* any);

 private:
  Emitter& b_;
  /// The largest magnitude so far, for each flag and number of lanes.
  std::map<std::pair<int64_t, unsigned>, llvm::AllocaInst*> largest_;
};

}  // namespace minitvm::codegen
