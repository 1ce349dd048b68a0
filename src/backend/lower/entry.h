#pragma once

#include <map>
#include <set>

#include "backend/lower/donation.h"
#include "backend/lower/frame.h"

namespace minitvm::lower {

/// The host code by which the entry function takes its caller's inputs and fills the outputs. Where
/// it can, a kernel writes straight into an output. The other outputs are copied at the end.
class EntryBoundary {
 public:
  EntryBoundary(Frame& frame, const Fusion& fusion, const Donations& donations);

  /// Binds the inputs and their sizes, and checks their shapes.
  void receive_arguments(const ir::Module& module);
  /// Lends the run the inputs that it updates in place, and gives them.
  Owned lend_state();
  /// Makes room for a value, in the caller's own memory if the value is an output.
  host::Address allocate(ir::Value value);
  /// As `allocate`, but gives nothing unless the value can be in the caller's memory.
  std::optional<host::Address> allocate_as_result(ir::Value value);
  /// Notes that a kernel has computed a donated output over its input.
  void note_overwritten(size_t output) { overwritten_.insert(output); }
  /// Copies each output that is not yet where the caller expects it.
  void deliver_results();

 private:
  /// An output that is not donated, and its index among the program's outputs.
  struct Output {
    ir::Value result;
    int64_t index;
  };

  void deliver_donated_results();

  Frame& frame_;
  const Fusion& fusion_;
  const ir::Function& function_ = fusion_.function();
  const Donations& donations_;
  /// The outputs that have no memory yet. The key is the value that holds their elements.
  std::multimap<ir::Value, Output> undelivered_;
  std::set<size_t> overwritten_;
  /// Where the caller has each input that is lent.
  std::map<size_t, host::Address> lent_;
};

}  // namespace minitvm::lower
