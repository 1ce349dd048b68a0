#include <minitvm/autodiff.h>
#include <minitvm/autodiff_engine.h>

#include <map>
#include <ranges>
#include <set>

#include "graph/ir/markers.h"
#include "support/base/error.h"
#include "transform/autodiff/tangents.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/autodiff_api/common.h"

namespace minitvm::autodiff {

struct AutoDiffContext::State {
  std::shared_ptr<builder::Frame> frame;
  int open_bodies = 0;
  bool is_enabled = true;
  bool retains_graph = false;
  std::set<ir::Value> marked;
  std::map<ir::Value, Value> gradients;
  /// The values that a `backward` has gone through.
  std::set<ir::Value> spent;

  /// The values through which a gradient would pass from `roots` to a marked value or a copy of
  /// one, including both ends.
  std::set<ir::Value> path(const ir::Values& roots) const {
    const ir::Builder& builder = frame->builder;
    const ir::Values all = ancestors(builder, roots);
    const auto sources = [&](ir::Value value) {
      const ir::Node* node = builder.definition(value);
      const bool ends = node == nullptr || !is_differentiable(builder.type(value)) ||
                        is_tagged(*node, ir::kStopGradient);
      return ends ? ir::Values() : ir::uses_of(*node);
    };
    std::set<ir::Value> varying;
    for (const ir::Value value : marked) {
      for (const ir::Value each : copies_of(*frame).with_copies(value)) varying.insert(each);
    }
    const auto varies = [&](ir::Value value) { return varying.contains(value); };
    for (const ir::Value value : all) {
      if (std::ranges::any_of(sources(value), varies)) varying.insert(value);
    }
    std::set<ir::Value> reached(roots.begin(), roots.end());
    for (const ir::Value value : std::views::reverse(all)) {
      if (!reached.contains(value)) continue;
      for (const ir::Value source : sources(value)) reached.insert(source);
    }
    std::erase_if(reached, std::not_fn(varies));
    return reached;
  }

  /// A loop's body is built more than once, and what it makes is out of scope afterwards.
  void expect_own_body(std::string_view action) const {
    if (!frame->is_active || frame->owner->open_bodies != open_bodies) {
      fail("{} must be called in the body in which its context was made", action);
    }
  }
};

AutoDiffContext::AutoDiffContext(GraphBuilder& builder)
    : state_(
          std::make_unique<State>(State{state_of(builder).frame, state_of(builder).open_bodies})) {}

AutoDiffContext::~AutoDiffContext() { set_grad_enabled(true); }

bool AutoDiffContext::is_grad_enabled() const { return state_->is_enabled; }

void AutoDiffContext::set_grad_enabled(bool enabled) {
  if (std::exchange(state_->is_enabled, enabled) == enabled) return;
  state_->frame->filter = nullptr;
  if (enabled) return;
  state_->frame->filter = [](ir::Builder& builder, ir::Value value) {
    return is_differentiable(builder.type(value)) ? stop_gradient(builder, value) : value;
  };
}

bool AutoDiffContext::requires_grad(const Value& value) const {
  return !state_->path({state_->frame->unwrap(value)}).empty();
}

void AutoDiffContext::set_requires_grad(const Value& value, bool required) {
  const ir::Value key = state_->frame->unwrap(value);
  if (required) {
    if (!is_float(value.dtype())) {
      fail("only floats can require gradients, not {}", name_of(value.dtype()));
    }
    state_->marked.insert(key);
  } else if (state_->marked.erase(key) == 0 && requires_grad(value)) {
    fail("the value is made from one that requires gradients; stop_gradient makes it constant");
  }
}

std::optional<Value> AutoDiffContext::get_gradient(const Value& value) const {
  const auto found = state_->gradients.find(state_->frame->unwrap(value));
  return found == state_->gradients.end() ? std::nullopt : std::optional(found->second);
}

void AutoDiffContext::set_gradient(const Value& value, const Value& gradient) {
  builder::Frame& frame = *state_->frame;
  const ir::Value key = frame.unwrap(value);
  state_->expect_own_body("set_gradient");
  const ir::Value given = frame.unwrap(gradient);
  const ir::Value fitted =
      conform_checked(frame.builder, given, frame.builder.type(key), "gradient");
  state_->gradients.insert_or_assign(key, fitted == given ? gradient : frame.wrap(fitted));
}

void AutoDiffContext::clear_gradient(const Value& value) {
  state_->gradients.erase(state_->frame->unwrap(value));
}

void AutoDiffContext::clear_gradients() { state_->gradients.clear(); }

bool AutoDiffContext::retain_graph() const { return state_->retains_graph; }
void AutoDiffContext::set_retain_graph(bool retain) { state_->retains_graph = retain; }

void BackwardEngine::backward(const Value& loss, const std::optional<Value>& output_gradient) {
  backward_batch({loss}, {output_gradient});
}

void BackwardEngine::backward_batch(const Values& losses,
                                    const std::vector<std::optional<Value>>& output_gradients) {
  AutoDiffContext::State& state = *context_.state_;
  builder::Frame& frame = *state.frame;
  const ir::Values roots = frame.unwrap(losses);
  state.expect_own_body("backward");
  if (!output_gradients.empty() && output_gradients.size() != losses.size()) {
    fail("there are {} output gradients for {} losses", output_gradients.size(), losses.size());
  }

  const std::set<ir::Value> path = state.path(roots);
  const auto is_on_path = [&](ir::Value value) { return path.contains(value); };
  if (!std::ranges::all_of(roots, is_on_path)) {
    fail("the loss does not depend on any value that requires gradients");
  }
  if (std::ranges::any_of(path, [&](ir::Value value) { return state.spent.contains(value); })) {
    fail("backward has already gone through these values; set retain_graph before the first one");
  }
  Copies& copies = copies_of(frame);
  ir::Values wrt(state.marked.begin(), state.marked.end());
  std::erase_if(wrt, [&](ir::Value value) {
    return std::ranges::none_of(copies.with_copies(value), is_on_path);
  });
  if (wrt.empty()) return;

  const Optionals cotangents = map_each(sequence(0, roots.size()), [&](int64_t i) {
    const bool is_given = !output_gradients.empty() && output_gradients[i];
    return std::optional(is_given ? frame.unwrap(*output_gradients[i])
                                  : ones_like(frame.builder, roots[i]));
  });
  const Derived derived = reverse(frame.builder, functions_of(losses[0]), roots, cotangents, wrt,
                                  rules_of(registry_), &copies);
  for (size_t i = 0; i < wrt.size(); ++i) {
    const Value gradient = frame.wrap(derived.derivatives[i]);
    const auto [entry, is_first] = state.gradients.try_emplace(wrt[i], gradient);
    if (!is_first) entry->second = entry->second + gradient;
  }

  if (state.retains_graph) return;
  // A marked value that is made from no other marked one is a leaf, and can be reached again.
  for (const ir::Value value : path) {
    if (!state.marked.contains(value) || state.path({value}).size() > 1) state.spent.insert(value);
  }
}

Values BackwardEngine::compute_gradients(const Value& output, const Values& inputs,
                                         const std::optional<Value>& output_gradient) const {
  context_.state_->frame->unwrap(output);
  if (!output_gradient) return gradient(output, inputs, registry_);
  return vjp({output}, inputs, {*output_gradient}, registry_).derivatives;
}

Values BackwardEngine::compute_hessian_vector_product(const Value& output, const Values& inputs,
                                                      const Values& vectors) const {
  context_.state_->frame->unwrap(output);
  return hvp(output, inputs, vectors, registry_);
}

}  // namespace minitvm::autodiff
