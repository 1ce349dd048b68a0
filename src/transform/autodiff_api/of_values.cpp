// The public derivatives of a builder's values and functions.

#include <minitvm/autodiff.h>

#include "support/base/error.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/autodiff_api/common.h"

namespace minitvm::autodiff {
namespace {

nn::Draft& draft_of(const Values& values, std::string_view what) {
  if (values.empty()) fail("at least one {} is needed", what);
  return *nn::owner_of(values[0]).draft;
}

ir::Values variables(const nn::Draft& draft, const Values& wrt) {
  const ir::Values values = draft.unwrap(wrt);
  for (const ir::Value value : values) {
    expect_differentiable(draft.builder.type(value), "a value to differentiate by");
  }
  return values;
}

Derived reverse_from_ones(const Value& output, const ir::Values& wrt, const SharedRules& rules) {
  nn::Draft& draft = *state_of(output).draft;
  const ir::Value result = draft.unwrap(output);
  expect_differentiable(draft.builder.type(result), "the output");
  return reverse(draft.builder, functions_of(output), {result}, {ones_like(draft.builder, result)},
                 wrt, rules, &copies_of(draft));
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
  const ir::Values params =
      map_each(signature.params, [&](const ir::Type& type) { return body.parameter(type); });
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
  nn::Declaration& made = state.function(name);
  made.definition = body.finish(name, joined(derived.outputs, derived.derivatives));
  made.signature = made.definition->signature;
}

Values gradient(const Value& output, const Values& wrt, const GradientRegistry& registry) {
  nn::Draft& draft = *state_of(output).draft;
  return draft.wrap(
      reverse_from_ones(output, variables(draft, wrt), rules_of(registry)).derivatives);
}

Derivatives vjp(const Values& outputs, const Values& wrt, const Values& cotangents,
                const GradientRegistry& registry) {
  nn::Draft& draft = draft_of(outputs, "output");
  const ir::Values seeds = draft.unwrap(cotangents);
  const Derived derived = reverse(draft.builder, functions_of(outputs[0]), draft.unwrap(outputs),
                                  {seeds.begin(), seeds.end()}, variables(draft, wrt),
                                  rules_of(registry), &copies_of(draft));
  return {draft.wrap(derived.outputs), draft.wrap(derived.derivatives)};
}

Derivatives jvp(const Values& outputs, const Values& wrt, const Values& tangents) {
  nn::Draft& draft = draft_of(outputs, "output");
  const Derived derived = forward(draft.builder, functions_of(outputs[0]), draft.unwrap(outputs),
                                  variables(draft, wrt), draft.unwrap(tangents), &copies_of(draft));
  return {draft.wrap(derived.outputs), draft.wrap(derived.derivatives)};
}

Values hvp(const Value& output, const Values& wrt, const Values& tangents,
           const GradientRegistry& registry) {
  nn::Draft& draft = *state_of(output).draft;
  const SharedRules rules = rules_of(registry);
  const ir::Values moving = variables(draft, wrt);
  const ir::Values directions = draft.unwrap(tangents);
  if (tangents.size() != wrt.size()) fail("{} vectors for {} values", tangents.size(), wrt.size());
  const Derived first = reverse_from_ones(output, moving, rules);
  return draft.wrap(hessian_product(draft.builder, functions_of(output), first, moving, directions,
                                    rules, &copies_of(draft))
                        .derivatives);
}

Value stop_gradient(const Value& x) {
  nn::Draft& draft = *state_of(x).draft;
  return draft.wrap(stop_gradient(draft.builder, draft.unwrap(x)));
}

Values checkpoint(const Values& operands, const GraphBuilder::Body& body) {
  nn::Draft& draft = draft_of(operands, "operand of a checkpoint");
  return draft.wrap(checkpoint(draft.builder, draft.unwrap(operands), draft.owner->adapted(body)));
}

}  // namespace minitvm::autodiff
