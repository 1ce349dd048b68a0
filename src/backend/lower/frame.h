#pragma once

#include <optional>
#include <set>
#include <unordered_map>

#include "backend/lower/late_arenas.h"
#include "backend/lower/lifetimes.h"
#include "backend/lower/weights.h"

namespace minitvm::lower {

/// The values whose memory a piece of host code has to release or hand on.
using Owned = std::set<ir::Value>;

/// The memory of one function: where each value lies, and the code that gets and gives it up.
class Frame {
 public:
  Frame(const Fusion& fusion, const Lifetimes& lifetimes, WeightPlan& weights);

  /// `emit` appends to this.
  host::Code* code = nullptr;
  /// The arenas of the region that is being emitted. Without them, a buffer whose size is found
  /// only at run time gets a block of its own.
  LateArenas* late_arenas = nullptr;

  template <class Kind>
  void emit(Kind instruction, std::vector<host::Code> bodies = {}) {
    code->push_back({std::move(instruction), std::move(bodies)});
  }

  /// Emits a check that ends the run, blaming `source`, unless the condition holds.
  void check(const ir::Require& need, const std::string& source);

  host::Slot new_slot() { return static_cast<host::Slot>(slots_++); }
  host::Address address(ir::Value value);
  host::Address in_weights(int64_t offset) const { return {weights_slot_, offset}; }
  host::Address in_packed_weights(int64_t offset) const { return {packed_slot_, offset}; }
  /// The value's elements if it is a constant, or else null.
  const Tensor* constant(ir::Value value) const;
  const Arena& arena() const { return arena_; }
  WeightPlan& weights() { return weights_; }
  Dim bytes(ir::Value value) const;
  bool is_known_at_entry(const Dim& dim) const;

  /// Temporary memory. Unless it has to be a reference-counted block, it is in the function's
  /// arena if its size is known when that starts, and otherwise in a late one.
  struct Place {
    host::Address address;
    std::optional<Arena::Handle> in_arena;
    std::optional<LateArenas::Handle> in_late_arena;
    bool is_counted = false;
  };
  Place acquire(const Dim& size, bool counted = false);
  void release(const Place& place);

  /// Makes room for a value that is about to be written.
  host::Address allocate(ir::Value value);
  /// A slot for a value that lives outside the function for the whole run.
  host::Slot bind_external(ir::Value value);
  /// Slots for values that arrive with a reference.
  std::vector<host::Slot> bind_counted(const ir::Values& values);
  void drop(const Owned& values);

  /// Gives the values' addresses, each with a reference for its receiver. The reference is taken
  /// out of `owned` if it is there and the value is not `still_read`. Otherwise the value is
  /// retained.
  std::vector<host::Address> hand_over(const ir::Values& values, Owned& owned,
                                       const ir::Values& still_read = {});

  /// Emits the set-up that the code so far relies on, and gives the arena's size and slot.
  std::pair<Dim, host::Slot> finish();

 private:
  /// The symbols of these Dims that are unknown when the function starts.
  SymbolSet late_sizes(const Dims& dims) const;

  const Fusion& fusion_;
  const Lifetimes& lifetimes_;
  WeightPlan& weights_;
  SymbolSet known_at_entry_;
  uint32_t slots_ = 0;
  host::Slot weights_slot_ = new_slot();
  host::Slot packed_slot_ = weights_.packs_at_run_time() ? new_slot() : weights_slot_;
  host::Slot arena_slot_ = new_slot();
  Arena arena_;
  std::unordered_map<ir::Value, Place> places_;
};

/// Variables for sizes that the host program finds out at run time.
Symbols fresh_symbols(size_t count);

}  // namespace minitvm::lower
