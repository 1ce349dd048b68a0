#pragma once

#include <cstdint>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::lower {

enum class Form : uint8_t {
  Inlined,  // the value is an expression wherever it is used
  Staged,   // it is a stage of the one kernel that uses it
  Stored,   // it is in memory, as a kernel's output or something the host program holds
};

/// Where each value of a function is computed. A kernel is a Stored value with everything that it
/// reaches short of other Stored values.
class Fusion {
 public:
  explicit Fusion(const ir::Function& function);

  const ir::Function& function() const { return function_; }
  Form form(ir::Value value) const { return forms_[ir::id(value)]; }
  /// The node that makes the value, or null for a parameter.
  const ir::Node* definition(ir::Value value) const { return definitions_[ir::id(value)]; }

  /// Whether the node's result is Stored by a kernel.
  bool roots_kernel(const ir::Node& node) const;
  /// The product or convolution whose epilogue this kernel is, if any.
  const ir::Node* anchor(ir::Value root) const { return anchors_[ir::id(root)]; }
  /// The value whose memory this one shares: a reshape is never a copy.
  ir::Value storage(ir::Value value) const;

 private:
  friend class FusionAnalysis;

  const ir::Function& function_;
  std::vector<Form> forms_;
  std::vector<const ir::Node*> definitions_;
  std::vector<const ir::Node*> anchors_;
};

/// Whether a node is done by the host program rather than by a kernel.
bool is_host_node(const ir::Node& node);

/// Whether the node is a transpose that leaves the last axis in place. A kernel can do that just by
/// storing whole vectors in another order.
bool keeps_last_axis(const ir::Node& node);

}  // namespace minitvm::lower
