#pragma once

// Derivatives of graphs, of a builder's functions and of its values. A derivative is of the same
// kind as its source, so it compiles, and can be differentiated again. docs/gradients.md has more.

#include <minitvm/autodiff_rules.h>
#include <minitvm/executable.h>
#include <minitvm/graph_builder.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace minitvm::autodiff {

// ---- Graph to graph. A new name that is taken gets a number, as in "grad_x_2".

struct GradientOptions {
  /// The inputs and weights to differentiate by; by default every float input. A chosen weight
  /// becomes an input whose default is the weight's value.
  std::vector<std::string> wrt = {};
  /// The outputs to differentiate; by default the first.
  std::vector<std::string> of = {};
  /// A function of the graph to take in place of its entry. Its arguments are named "arg0", "arg1"
  /// and so on, its results "result0", and the elements of a tuple "arg0.0". In `wrt` and `of`, a
  /// tuple stands for the floats in it.
  std::optional<std::string> function = {};
  /// The most bytes that a run may take beside its inputs, outputs and weights. Checkpoints are
  /// placed to fit it, or Error says what the least is. Every size must be fixed.
  std::optional<int64_t> memory_limit = {};
  /// The sizes to fix in the result, and the target on which the memory limit holds.
  CompileOptions compile = {};
  GradientRegistry registry = {};
};

/// Returns a graph that gives the outputs, and then "grad_X" for each X in `wrt`: the gradient of
/// the sum of all elements of `of`.
Graph gradient(const Graph& graph, const GradientOptions& options = {});
/// Works like `gradient`, but weights each Y in `of` by a new input, "cotangent_Y".
Graph vjp(const Graph& graph, const GradientOptions& options = {});
/// Takes "tangent_X" for each X in `wrt`, and adds the output "tangent_Y" for each Y in `of`.
Graph jvp(const Graph& graph, const GradientOptions& options = {});
/// Works like `gradient`, but the graph also takes each "tangent_X", and its last outputs are the
/// Hessian times the tangents, "hvp_X".
Graph hvp(const Graph& graph, const GradientOptions& options = {});
/// Adds "jacobian_Y_X" for each Y in `of` and each X in `wrt`, with the axes of Y and then of X.
Graph jacobian(const Graph& graph, const GradientOptions& options = {});
/// Works like `gradient`, and then gives "hessian_X_Z" for each X and each Z in `wrt`.
Graph hessian(const Graph& graph, const GradientOptions& options = {});

/// Lists each operation between `wrt` and `of` that has no derivative, with the node that it came
/// from.
std::vector<std::string> missing_gradients(const Graph& graph, const GradientOptions& options = {});

// ---- Function to function

struct FunctionGradientOptions {
  /// The positions of the arguments to differentiate by; by default every float, and every tuple
  /// that holds one.
  std::vector<size_t> wrt = {};
  /// The positions of the results to differentiate.
  std::vector<size_t> of = {0};
  /// Whether a cotangent for each of `of` follows the arguments. Otherwise they are ones.
  bool takes_cotangents = false;
  GradientRegistry registry = {};
};

/// Defines the function `name`, which gives the results of `function` and then a gradient for each
/// chosen argument, of that argument's type. `function` need only be declared so far.
void gradient(GraphBuilder& builder, const std::string& function, const std::string& name,
              const FunctionGradientOptions& options = {});

// ---- Values. `wrt` may be any floats, tuples or packs in scope.

/// Returns the gradient of the sum of the output's elements.
Values gradient(const Value& output, const Values& wrt, const GradientRegistry& registry = {});

struct Derivatives {
  /// These equal the given outputs. Use them instead, so that no loop or call runs twice.
  Values outputs;
  Values derivatives;
};

/// The gradient of sum(outputs * cotangents) by each of `wrt`.
Derivatives vjp(const Values& outputs, const Values& wrt, const Values& cotangents,
                const GradientRegistry& registry = {});
/// The change of each output as `wrt` move along `tangents`.
Derivatives jvp(const Values& outputs, const Values& wrt, const Values& tangents);
/// Returns the Hessian of the sum of the output's elements, times `tangents`.
Values hvp(const Value& output, const Values& wrt, const Values& tangents,
           const GradientRegistry& registry = {});

/// Returns the derivative of each element of the output by each element of x, with the axes of the
/// output and then of x. It takes whichever mode needs fewer passes, and batches them.
Value jacobian(const Value& output, const Value& x);
/// Returns the Jacobian of the Jacobian.
Value hessian(const Value& output, const Value& x);

/// Returns x as a constant, through which no gradient flows.
Value stop_gradient(const Value& x);
/// Returns the body's results. Reverse mode keeps no value from inside the body, and runs it again
/// instead.
Values checkpoint(const Values& operands, const GraphBuilder::Body& body);

/// Compiles what the tensors need and runs it once, given every input of their builder.
std::vector<Tensor> evaluate(const Values& values, const NamedTensors& inputs = {},
                             const CompileOptions& options = {});

}  // namespace minitvm::autodiff
