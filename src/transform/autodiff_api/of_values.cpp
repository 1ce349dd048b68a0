// The public derivatives of a builder's values and functions.

#include <minitvm/autodiff.h>

#include "support/base/error.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/autodiff_api/common.h"
#include "transform/autodiff_api/jacobian.h"
#include "transform/batching/vmap.h"

namespace minitvm::autodiff {
namespace {

builder::Frame& frame_of(const Values& values, std::string_view what) {
  if (values.empty()) fail("at least one {} is needed", what);
  return *builder::owner_of(values[0]).frame;
}

ir::Values variables(const builder::Frame& frame, const Values& wrt) {
  const ir::Values values = frame.unwrap(wrt);
  for (const ir::Value value : values) {
    expect_differentiable(frame.builder.type(value), "a value to differentiate by");
  }
  return values;
}

Derived reverse_from_ones(const Value& output, const ir::Values& wrt, const SharedRules& rules) {
  builder::Frame& frame = *state_of(output).frame;
  const ir::Value result = frame.unwrap(output);
  expect_differentiable(frame.builder.type(result), "the output");
  return reverse(frame.builder, functions_of(output), {result}, {ones_like(frame.builder, result)},
                 wrt, rules, &copies_of(frame));
}

void expect_positions(const std::vector<size_t>& positions, const ir::Types& types,
                      const std::string& function, std::string_view kind) {
  for (const size_t i : positions) {
    if (i >= types.size()) fail("'{}' has no {} {}", function, kind, i);
    const std::string what = fmt::format("{} {} of '{}'", kind, i, function);
    if (std::ranges::count(positions, i) > 1) fail("{} is chosen twice", what);
    expect_differentiable(types[i], what);
  }
}

Value jacobian_in(Direction direction, const Value& output, const Value& x) {
  BuilderState& state = builder::owner_of(output);
  builder::Frame& frame = *state.frame;
  if (!is_float(output.dtype()) || !is_float(x.dtype())) fail("a Jacobian is of floats by floats");
  const JacobianContext context{frame.builder, functions_of(output), batching::library_of(state)};
  return frame.wrap(jacobian(context, {frame.unwrap(output)}, {frame.unwrap(x)}, direction)[0][0]);
}

}  // namespace

void gradient(GraphBuilder& builder, const std::string& function, const std::string& name,
              const FunctionGradientOptions& options) {
  BuilderState& state = state_of(builder);
  state.expect_outside_bodies("gradient");
  const ir::Signature signature = state.function(function).signature;
  std::vector<size_t> wrt = options.wrt;
  for (size_t i = 0; options.wrt.empty() && i < signature.params.size(); ++i) {
    if (holds_floats(signature.params[i])) wrt.push_back(i);
  }
  if (wrt.empty()) fail("'{}' has no float argument", function);
  if (options.of.empty()) fail("no result of '{}' is chosen", function);
  expect_positions(wrt, signature.params, function, "argument");
  expect_positions(options.of, signature.results, function, "result");

  ir::Builder body;
  const ir::Values params = body.parameters(signature.params);
  const ir::Values results = body.call(function, signature, params);
  Optionals cotangents(results.size());
  for (const size_t i : options.of) {
    cotangents[i] = options.takes_cotangents ? body.parameter(signature.results[i])
                                             : ones_like(body, results[i]);
  }
  const Derived derived =
      reverse(body, functions_of(builder), results, cotangents,
              map_each(wrt, [&](size_t i) { return params[i]; }), rules_of(options.registry));

  builder.declare(name, {}, {});  // takes the name, if it is free
  builder::Declaration& made = state.function(name);
  made.definition = body.finish(name, joined(derived.outputs, derived.derivatives));
  made.signature = made.definition->signature;
}

Values gradient(const Value& output, const Values& wrt, const GradientRegistry& registry) {
  builder::Frame& frame = *state_of(output).frame;
  return frame.wrap(
      reverse_from_ones(output, variables(frame, wrt), rules_of(registry)).derivatives);
}

Derivatives vjp(const Values& outputs, const Values& wrt, const Values& cotangents,
                const GradientRegistry& registry) {
  builder::Frame& frame = frame_of(outputs, "output");
  const ir::Values seeds = frame.unwrap(cotangents);
  const Derived derived = reverse(frame.builder, functions_of(outputs[0]), frame.unwrap(outputs),
                                  {seeds.begin(), seeds.end()}, variables(frame, wrt),
                                  rules_of(registry), &copies_of(frame));
  return {frame.wrap(derived.outputs), frame.wrap(derived.derivatives)};
}

Derivatives jvp(const Values& outputs, const Values& wrt, const Values& tangents) {
  builder::Frame& frame = frame_of(outputs, "output");
  const Derived derived = forward(frame.builder, functions_of(outputs[0]), frame.unwrap(outputs),
                                  variables(frame, wrt), frame.unwrap(tangents), &copies_of(frame));
  return {frame.wrap(derived.outputs), frame.wrap(derived.derivatives)};
}

Values hvp(const Value& output, const Values& wrt, const Values& tangents,
           const GradientRegistry& registry) {
  builder::Frame& frame = *state_of(output).frame;
  const SharedRules rules = rules_of(registry);
  const ir::Values moving = variables(frame, wrt);
  const ir::Values directions = frame.unwrap(tangents);
  if (tangents.size() != wrt.size()) fail("{} vectors for {} values", tangents.size(), wrt.size());
  const Derived first = reverse_from_ones(output, moving, rules);
  return frame.wrap(hessian_product(frame.builder, functions_of(output), first, moving, directions,
                                    rules, &copies_of(frame))
                        .derivatives);
}

Value jacobian(const Value& output, const Value& x) {
  return jacobian_in(Direction::Cheaper, output, x);
}

Value hessian(const Value& output, const Value& x) {
  return jacobian(jacobian_in(Direction::Reverse, output, x), x);
}

Value stop_gradient(const Value& x) {
  builder::Frame& frame = *state_of(x).frame;
  return frame.wrap(stop_gradient(frame.builder, frame.unwrap(x)));
}

Values checkpoint(const Values& operands, const GraphBuilder::Body& body) {
  builder::Frame& frame = frame_of(operands, "operand of a checkpoint");
  return frame.wrap(checkpoint(frame.builder, frame.unwrap(operands), frame.owner->adapted(body)));
}

}  // namespace minitvm::autodiff
