#pragma once

// Derivatives of graphs, of a builder's functions and of its values. Each is of the same kind as
// what it came from, so it compiles, and can be differentiated again. docs/gradients.md has more.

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
  /// Inputs and weights; by default every float input. A weight keeps its default, and a run may
  /// be given another.
  std::vector<std::string> wrt = {};
  /// Outputs; by default the first.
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

/// The outputs, and then "grad_X" for each X in `wrt`: the gradient of the sum of all elements of
/// `of`.
Graph gradient(const Graph& graph, const GradientOptions& options = {});
/// Likewise, with each Y in `of` weighted by a new input, "cotangent_Y".
Graph vjp(const Graph& graph, const GradientOptions& options = {});
/// Takes "tangent_X" for each X in `wrt`, and adds the output "tangent_Y" for each Y in `of`.
Graph jvp(const Graph& graph, const GradientOptions& options = {});
/// As `gradient`. It also takes each "tangent_X", and ends with the Hessian times them: "hvp_X".
Graph hvp(const Graph& graph, const GradientOptions& options = {});

/// Each operation between `wrt` and `of` that has no derivative, with the node that it came from.
std::vector<std::string> missing_gradients(const Graph& graph, const GradientOptions& options = {});

// ---- Function to function

struct FunctionGradientOptions {
  /// Positions of arguments; by default those that are floats, or tuples that hold one.
  std::vector<size_t> wrt = {};
  /// Positions of results.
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

/// Of the sum of the output's elements.
Values gradient(const Value& output, const Values& wrt, const GradientRegistry& registry = {});

struct Derivatives {
  /// Equal to the given outputs. Use these, so that no loop or call runs twice.
  Values outputs;
  Values derivatives;
};

/// The gradient of sum(outputs * cotangents) by each of `wrt`.
Derivatives vjp(const Values& outputs, const Values& wrt, const Values& cotangents,
                const GradientRegistry& registry = {});
/// The change of each output as `wrt` move along `tangents`.
Derivatives jvp(const Values& outputs, const Values& wrt, const Values& tangents);
/// The Hessian of the sum of the output's elements, times `tangents`.
Values hvp(const Value& output, const Values& wrt, const Values& tangents,
           const GradientRegistry& registry = {});

/// x, as a constant.
Value stop_gradient(const Value& x);
/// The body's results. Reverse mode keeps nothing from inside it, and runs it again instead.
Values checkpoint(const Values& operands, const GraphBuilder::Body& body);

/// Compiles what the tensors need and runs it once, given every input of their builder.
std::vector<Tensor> evaluate(const Values& values, const NamedTensors& inputs = {},
                             const CompileOptions& options = {});

}  // namespace minitvm::autodiff
