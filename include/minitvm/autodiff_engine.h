#pragma once

// Gradients in PyTorch's manner, as values of a GraphBuilder:
//
//     AutoDiffContext context(builder);
//     context.set_requires_grad(w);
//     BackwardEngine(context).backward(sum(tanh(matmul(x, w))));
//     Tensor dw = evaluate({*context.get_gradient(w)}, {{"x", batch}})[0];

#include <minitvm/autodiff_rules.h>
#include <minitvm/graph_builder.h>

#include <memory>
#include <optional>
#include <vector>

namespace minitvm::autodiff {

/// Records which values need gradients, and the gradients so far. It belongs to the builder, and to
/// the function or body that is being built when it is made.
class AutoDiffContext {
 public:
  explicit AutoDiffContext(GraphBuilder& builder);
  AutoDiffContext(const AutoDiffContext&) = delete;
  AutoDiffContext& operator=(const AutoDiffContext&) = delete;
  ~AutoDiffContext();

  /// Gradients are enabled at first. Values that are built while they are disabled are constants.
  bool is_grad_enabled() const;
  void set_grad_enabled(bool enabled);

  /// Whether the value is marked, or is a float made from one that is.
  bool requires_grad(const Value& value) const;
  /// Marks a float tensor, so that `backward` gives it a gradient.
  void set_requires_grad(const Value& value, bool required = true);

  std::optional<Value> get_gradient(const Value& value) const;
  void set_gradient(const Value& value, const Value& gradient);
  void clear_gradient(const Value& value);
  void clear_gradients();

  /// This is false at first, so a second `backward` through the same values is an Error.
  bool retain_graph() const;
  void set_retain_graph(bool retain);

 private:
  friend class BackwardEngine;
  struct State;

  std::unique_ptr<State> state_;
};

/// Turns gradients off for as long as it lives.
class NoGradGuard {
 public:
  explicit NoGradGuard(AutoDiffContext& context)
      : context_(context), was_enabled_(context.is_grad_enabled()) {
    context.set_grad_enabled(false);
  }
  NoGradGuard(const NoGradGuard&) = delete;
  NoGradGuard& operator=(const NoGradGuard&) = delete;
  ~NoGradGuard() { context_.set_grad_enabled(was_enabled_); }

 private:
  AutoDiffContext& context_;
  bool was_enabled_;
};

/// Runs backward passes. An output's gradient is all ones unless it is given.
class BackwardEngine {
 public:
  explicit BackwardEngine(AutoDiffContext& context, GradientRegistry registry = {})
      : context_(context), registry_(std::move(registry)) {}

  /// Adds to the gradient of each marked value that the loss depends on.
  void backward(const Value& loss, const std::optional<Value>& output_gradient = std::nullopt);
  /// Does `backward` for several losses in one pass, so that they may share values.
  void backward_batch(const Values& losses,
                      const std::vector<std::optional<Value>>& output_gradients = {});

  /// These leave the context as it is, and `inputs` need not be marked.
  Values compute_gradients(const Value& output, const Values& inputs,
                           const std::optional<Value>& output_gradient = std::nullopt) const;
  Values compute_hessian_vector_product(const Value& output, const Values& inputs,
                                        const Values& vectors) const;

 private:
  AutoDiffContext& context_;
  GradientRegistry registry_;
};

}  // namespace minitvm::autodiff
