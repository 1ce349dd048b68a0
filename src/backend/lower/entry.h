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
  EntryBoundary(Frame& frame, const Fusion& fusion, const Lifetimes& lifetimes,
                const Donations& donations);

  /// Binds the inputs and their sizes, and checks their shapes.
  void receive_arguments(const ir::Module& module);
  /// Lends the run the inputs that it updates in place, and gives them.
  Owned lend_state();
  /// Makes room for a value, in the caller's own memory if the value is an output, or if
  /// updates in place will make it one.
  host::Address allocate(ir::Value value);
  /// Whether the value has the caller's memory already, from the value that it is an update of.
  bool is_updated_in_output(ir::Value value) const { return updated_in_output_.contains(value); }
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

  void find_updates_of_outputs(const Lifetimes& lifetimes);
  void deliver_donated_results();

  Frame& frame_;
  const Fusion& fusion_;
  const ir::Function& function_ = fusion_.function();
  const Donations& donations_;
  /// The outputs that have no memory yet. The key is the value that holds their elements.
  std::multimap<ir::Value, Output> undelivered_;
  /// For a fresh value that nothing reads but a run of updates, this has those. The first is an
  /// output.
  std::map<ir::Value, ir::Values> updates_;
  std::set<ir::Value> updated_in_output_;
  std::set<size_t> overwritten_;
  /// Where the caller has each input that is lent.
  std::map<size_t, host::Address> lent_;
};

}  // namespace minitvm::lower
