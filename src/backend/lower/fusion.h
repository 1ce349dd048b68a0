#pragma once

// Fusion has two phases. grouping.h makes kernels of at most one product and one output each, and
// merging.h then joins some of those kernels.

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "backend/scalar/nest.h"
#include "graph/ir/ir.h"
#include "support/base/machine.h"

namespace minitvm::lower {

enum class Form : uint8_t {
  Inlined,     // the value is an expression wherever it is used
  Staged,      // it is a stage of the one kernel that uses it
  Stored,      // it is in memory, as a kernel's output or something the host program holds
  AlsoStored,  // it is inlined in one kernel, and is a further output of that
};

/// What fusion has decided about one value.
struct Placement {
  Form form = Form::Stored;
  /// Whether its region gives the value as a result.
  bool is_result = false;
  /// The root of the one kernel that uses the value, if nothing else but the region's results does.
  std::optional<ir::Value> only_reader;
  /// Whether that kernel reads each element just once, for the same position of its own output.
  bool is_read_elementwise = false;

  // The rest describes the kernel that grouping has given the value, if it has one.
  const ir::Node* product = nullptr;
  int stages = 0;
  int nodes = 0;
  ir::Values other_outputs;
};
/// They are indexed by the values' numbers.
using Placements = std::vector<Placement>;

/// Where each value of a function is computed. A kernel is a Stored value with everything that it
/// reaches short of other Stored values.
class Fusion {
 public:
  Fusion(const ir::Function& function, const Machine& machine);

  const ir::Function& function() const { return function_; }
  const ir::Type& type(ir::Value value) const { return function_.type(value); }
  const Placement& placement(ir::Value value) const { return placements_[ir::id(value)]; }
  Form form(ir::Value value) const { return placement(value).form; }
  /// The node that makes the value, or null for a parameter.
  const ir::Node* definition(ir::Value value) const { return definitions_[ir::id(value)]; }

  /// The code of a composite that runs on scalars, or null for any other node.
  const scalar::ScalarNest* scalar_nest(const ir::Node& node) const;
  /// Whether the node's result is Stored by a kernel.
  bool roots_kernel(const ir::Node& node) const;
  /// The product or convolution whose epilogue ends at this value, if any.
  const ir::Node* anchor(ir::Value value) const;
  /// If the node is an update that adds to the slice that it replaces, this is what it adds. The
  /// kernel then needs no copy of that slice.
  std::optional<ir::Value> added_in_place(const ir::Node& node) const;
  /// The value whose memory this one shares: a reshape is never a copy.
  ir::Value storage(ir::Value value) const;

 private:
  const ir::Function& function_;
  scalar::Definitions definitions_;
  std::map<const ir::Node*, scalar::ScalarNest> scalar_nests_;
  Placements placements_;
};

/// Whether a node is done by the host program rather than by a kernel.
bool is_host_node(const ir::Node& node);

/// Whether the node is a Contract, a Conv, a softmax product or a block product.
bool is_product(const ir::Node& node);

/// Whether the node only moves elements about, so that reading through it costs no arithmetic.
bool is_view(const ir::Node& node);

/// Whether the node is a transpose that leaves the last axis in place. A kernel can do that just by
/// storing whole vectors in another order.
bool keeps_last_axis(const ir::Node& node);

}  // namespace minitvm::lower
