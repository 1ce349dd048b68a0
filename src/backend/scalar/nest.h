#pragma once

// Kernels are made for large tensors. Between small ones, launches and trips through memory take
// far longer than the arithmetic. So a run of small operations, or a whole loop of them, becomes
// one nest in which each element is a variable:
//
//   scan (x: float64[2]) {                for step < 1000:
//     y = mul x, x                          v2 = mul(v0, v0)
//     ...                                   v3 = mul(v1, v1)
//   }                                       ...
//
// If the tensors are small but for one long axis, as under vmap, each variable is a vector along
// it.

#include <optional>
#include <span>
#include <vector>

#include "backend/scalar/tensors.h"
#include "support/base/machine.h"

namespace minitvm::scalar {

/// The tag of a composite whose region is compiled in this way. The region uses the values around
/// it. If there is a long axis, the composite's one operand is a vector of that length.
inline constexpr std::string_view kScalars = "scalars";

/// Nodes of one region, and those of their results that are needed elsewhere.
struct Group {
  std::vector<const ir::Node*> nodes;
  ir::Values results;
  /// The extent of the long axis.
  std::optional<Dim> lanes;
};

struct ScalarNest {
  /// Its parameters are the inputs, a buffer for each result, and, if there are checks, a record of
  /// int64. That has the number of the check that failed, from 1, and then the values that it
  /// shows.
  kernel::Nest nest;
  ir::Values inputs;
  /// For each result that is updated in place, this has the value that its buffer must start as.
  std::vector<std::optional<ir::Value>> updated;
  std::vector<const ir::Node*> checks;
  /// The instructions in the code, and the graph's operations that they stand for.
  int64_t work = 0;
  int64_t operations = 0;

  /// The values in `updated`.
  ir::Values taken() const;
};

/// Gives nothing if a tensor is too large, or a node has no such form, or lanes would have to mix.
std::optional<ScalarNest> make_nest(const ir::Function& function, const Definitions& definitions,
                                    const Group& group, const Machine& machine);

/// The group in a composite with the tag kScalars.
Group group_of(const ir::Function& function, const ir::Node& composite);

}  // namespace minitvm::scalar
