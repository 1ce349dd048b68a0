#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "backend/lower/lifetimes.h"

namespace minitvm::lower {

/// An output of the entry that is written over an input of the same type, and so is not among the
/// program's outputs. The caller's memory for the input overlaps no other argument.
struct Donation {
  size_t input = 0;
  size_t output = 0;
  /// What the library's `initialize` gives the input, if not zeros.
  std::optional<Tensor> initial = {};
  /// Whether a run writes only past the part that is in use, so that a failure does no harm.
  bool only_appends = false;
};
using Donations = std::vector<Donation>;

bool is_donated(const Donations& donations, size_t output);

/// Whether the output is its input after scatters and updates of slices, perhaps inside branches
/// and loops. Such an input is lent to the run, and those updates then happen in the caller's
/// memory.
bool is_updated_in_place(const Fusion& fusion, const Donation& donation);

/// A kernel that makes donated outputs where their inputs lie.
struct Overwrite {
  /// This kernel reads those inputs through its own output buffers.
  FusedKernel kernel;
  /// The key is the kernel's output.
  std::map<ir::Value, const Donation*> donations;
};

/// Finds the kernels that can overwrite a donated input, by their roots. One can do so only if
/// every other reader has run, and it reads each element just where it writes. The other donated
/// outputs have to be copied at the end.
std::unordered_map<const ir::Node*, Overwrite> plan_overwrites(const Fusion& fusion,
                                                               const Lifetimes& lifetimes,
                                                               const Donations& donations);

}  // namespace minitvm::lower
