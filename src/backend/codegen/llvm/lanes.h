#pragma once

// A vector loop's body is emitted once, with its variable bound to the vector 0, 1, 2, ... Whatever
// does not depend on that stays scalar. Tests that differ between lanes become a mask, and code
// under a mask runs only if some lane is on, so its scalar loads are safe.

#include <map>
#include <optional>

#include "backend/codegen/llvm/emitter.h"
#include "backend/codegen/llvm/lane_pattern.h"

namespace minitvm::codegen {

/// The part of a nest's emitter that knows about lanes: tests, masks, loads and stores.
class LaneEmitter {
 protected:
  LaneEmitter(llvm::Module& module, const Machine& machine, const std::string& name,
              llvm::ArrayRef<llvm::Type*> params, kernel::Buffers inputs)
      : builder(module, machine, name, params), machine(machine), inputs(std::move(inputs)) {}

  /// A test's result in each lane, and over all of them.
  struct LaneTest {
    Value* each;
    Value* all;
    Value* any;
  };

  Value* value_of(const Dim& dim);
  LaneTest summarise(Value* each);
  LaneTest test(const Condition& condition);
  /// Tests that no slack is negative. Each on its own may be linear in the lane.
  LaneTest test_each(const Dims& slacks);
  /// The outcome within the current mask.
  LaneTest masked(const LaneTest& outcome);
  /// Whether the expression is one load of a whole vector, which needs no branch around it. That
  /// keeps the loop over a tile that overhangs its axis as fast as any other.
  bool is_cheap_under_any_mask(const kernel::Expr& expr) const;
  bool has_masked_loads(DataType dtype) const;

  // ---- Memory

  bool is_vector(const Symbol& symbol) const;
  bool varies(const Dim& dim) const;
  Dim at_lane(const Dim& dim, int64_t lane) const;
  /// The step from lane to lane, if it is the same between all of them.
  std::optional<Dim> lane_stride(const Dim& dim) const;
  std::optional<LanePattern> lane_pattern(const Dim& position) const;
  /// The constant goes last, where it becomes the displacement of an instruction.
  Value* address(const kernel::Buffer& buffer, const Dim& position);
  /// Tells LLVM that buffers do not overlap, so that sums in memory stay in registers over a loop.
  void tag(llvm::Instruction* access, const kernel::Buffer& buffer);
  Value* lane_by_lane(llvm::Type* type, const Dim& position,
                      const std::function<Value*(const Dim&)>& load_at);
  Value* read(const kernel::Buffer& buffer, const Dim& position);
  void write(const kernel::Buffer& buffer, const Dim& position, Value* value);
  /// Stores a vector's first `count` lanes in pieces of a half, a quarter and so on. Only AVX-512
  /// has a masked store that is quick on every processor.
  void store_leading(Value* vector, Value* to, llvm::Align align, Value* count);

  Emitter builder;
  const Machine& machine;
  const kernel::Buffers inputs;
  std::map<kernel::Buffer, Value*> addresses;
  std::map<Symbol, Value*> symbols;
  /// The variable of the vector loop that is being emitted, if any.
  std::optional<Symbol> lane_variable;
  unsigned lane_count = 1;
  Value* active_lanes = nullptr;
  /// For each mask that is on up to some lane, this has that lane. Such a mask is used for a store
  /// only where some lanes are on and some are off.
  std::map<Value*, Value*> last_lanes;
};

}  // namespace minitvm::codegen
