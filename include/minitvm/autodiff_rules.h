#pragma once

// Users' own rules for reverse mode.

#include <minitvm/graph_builder.h>

#include <minitvm/detail.h>
#include <memory>
#include <string>
#include <vector>

namespace minitvm::autodiff {

/// The reverse rule of an operation with one result.
class GradientComputer {
 public:
  virtual ~GradientComputer() = default;

  /// Returns a gradient for each input, of that input's type. It is ignored for an input that is
  /// not a float. The gradients must be made from the arguments, as no other value is in scope.
  virtual Values compute_gradient(const Value& output, const Value& output_gradient,
                                  const Values& inputs) const = 0;
};

/// Holds MiniTVM's gradient rules, and the rules that were registered in their place. Copies are
/// independent.
class GradientRegistry {
 public:
  /// `operation` is a name in the text form ("tanh", "contract"), a composite's tag ("relu",
  /// "softmax"), an ONNX operator ("Gemm") or one given to `named_operation`. A later rule for it
  /// replaces an earlier one.
  void register_gradient(const std::string& operation,
                         std::shared_ptr<const GradientComputer> computer);

  /// Lists the operations that have a rule of their own, sorted. Any other composite is
  /// differentiated through its definition.
  std::vector<std::string> list_supported_operations() const;

  /// Applies the rule of `operation`, which made `output` from `inputs`.
  Values compute_gradient(const std::string& operation, const Value& output,
                          const Value& output_gradient, const Values& inputs) const;

 private:
  friend struct detail::Internals;
  struct State;

  /// The state is null until a rule is registered.
  std::shared_ptr<const State> state_;
};

/// Returns the body's results as one operation, for which a rule can be registered. The body may
/// use no value but its parameters.
Values named_operation(const std::string& name, const Values& inputs,
                       const GraphBuilder::Body& body);

}  // namespace minitvm::autodiff
