#include "transform/autodiff_api/custom_rule.h"

#include "graph/builder/lifting.h"
#include "graph/ir/rewriter.h"
#include "support/base/error.h"
#include "transform/autodiff/derive.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/batching/vmap.h"

namespace minitvm::autodiff {
namespace {

using Definition = std::function<ir::Values(ir::Builder&, const ir::Values& params)>;

std::string define(BuilderState& state, const std::string& stem, const ir::Types& types,
                   const Definition& body) {
  ir::Builder builder;
  const ir::Values params = builder.parameters(types);
  return batching::library_of(state).add(builder.finish(stem, body(builder, params)));
}

ir::Value zeros_like(ir::Builder& builder, ir::Value x) {
  const ir::Type type = builder.type(x);
  if (type.is_tensor())
    return nn::full(builder, type.shape, Scalar::from_int(type.dtype, 0)).value();
  return builder.apply(ir::Unpack{{type}}, {builder.apply(ir::Pack{})});
}

}  // namespace

Values with_custom_rule(GraphBuilder& builder, const Values& operands,
                        const GraphBuilder::Body& body, const GraphBuilder::Body& forward,
                        const GraphBuilder::Body& backward, bool is_inside_rule) {
  BuilderState& state = state_of(builder);
  builder::Frame& frame = *state.frame;
  const ir::Values own = frame.unwrap(operands);
  const ir::Types types = frame.builder.types(own);
  // Only the body tells how many of the forward function's values are results.
  const size_t count = frame.builder.region(types, state.adapted(body)).results.size();
  const builder::Lifted there = builder::lift(state, "forward", types, forward);
  const ir::Types& given = there.signature.results;
  if (given.size() < count) fail("the forward rule gives {} of {} results", given.size(), count);
  const ir::Types back_types = joined(part(given, count), part(given, 0, count));
  const builder::Lifted back = builder::lift(state, "backward", back_types, backward);

  // The values that the two rules capture are passed as leading operands, and then as leading
  // residuals.
  const ir::Values extras =
      joined(there.environment(frame.builder), back.environment(frame.builder));
  const ir::Types extra_types = frame.builder.types(extras);
  const size_t split = there.environment_size();
  const auto save = [&](ir::Builder& b, const ir::Values& params) {
    const ir::Values values = b.call(there.name, there.signature,
                                     joined(part(params, 0, split), part(params, extras.size())));
    return joined(joined(part(values, 0, count), part(params, 0, extras.size())),
                  part(values, count));
  };
  const auto pull = [&](ir::Builder& b, const ir::Values& params) {
    const ir::Values zeros =
        map_each(part(params, 0, extras.size()), [&](ir::Value x) { return zeros_like(b, x); });
    return joined(zeros, b.call(back.name, back.signature, part(params, split)));
  };
  const std::string saves = define(state, "save", joined(extra_types, types), save);
  const std::string pulls = define(state, "pull", joined(extra_types, back_types), pull);
  const auto compute = [&](const ir::Values& params) {
    return state.adapted(body)(part(params, extras.size()));
  };
  return frame.wrap(custom_vjp(frame.builder, joined(extras, own), compute,
                               CustomRule{saves, pulls}, is_inside_rule));
}

Values with_custom_jvp(GraphBuilder& builder, const Values& operands,
                       const GraphBuilder::Body& body, const GraphBuilder::Body& jvp,
                       bool is_inside_rule) {
  BuilderState& state = state_of(builder);
  builder::Frame& frame = *state.frame;
  const ir::Types types = frame.builder.types(frame.unwrap(operands));
  const ir::Region example = frame.builder.region(types, state.adapted(body));
  const ir::Types result_types = frame.builder.types(example.results);
  const size_t count = result_types.size();
  const builder::Lifted rule = builder::lift(state, "jvp", joined(types, types), jvp);

  // The values that the rule captures are passed as leading operands, and every operand is a
  // residual.
  const ir::Values all = joined(rule.environment(frame.builder), frame.unwrap(operands));
  const ir::Types all_types = frame.builder.types(all);
  const size_t extras = rule.environment_size();
  const auto apply = [&](ir::Builder& b, const ir::Values& given, const ir::Values& tangents) {
    const ir::Function& function = *batching::library_of(state).find(rule.name);
    return ir::Rewriter(function, b).splice(function.body, joined(given, part(tangents, extras)));
  };
  const auto zeros = [](ir::Builder& b, const ir::Values& like) {
    return map_each(like, [&](ir::Value x) { return alias(b, zeros_like(b, x)); });
  };
  const auto push = [&](ir::Builder& b, const ir::Values& params) {
    return apply(b, part(params, 0, all.size()), part(params, all.size()));
  };
  const auto save = [&](ir::Builder& b, const ir::Values& params) {
    return joined(part(apply(b, params, zeros(b, params)), 0, count), params);
  };
  // The rule is linear in its tangents, so its gradient by them, taken anywhere, is its transpose.
  const auto pull = [&](ir::Builder& b, const ir::Values& params) {
    const ir::Values given = part(params, 0, all.size());
    const ir::Values tangents = zeros(b, given);
    const ir::Values cotangents = part(params, all.size());
    return reverse(b, functions_of(builder), part(apply(b, given, tangents), count),
                   {cotangents.begin(), cotangents.end()}, tangents)
        .derivatives;
  };
  const CustomRule names{define(state, "save", all_types, save),
                         define(state, "pull", joined(all_types, result_types), pull),
                         define(state, "push", joined(all_types, all_types), push)};
  const auto compute = [&](const ir::Values& params) {
    return state.adapted(body)(part(params, extras));
  };
  return frame.wrap(custom_vjp(frame.builder, all, compute, names, is_inside_rule));
}

Values with_rule_left_out(GraphBuilder& builder, const Values& operands,
                          const GraphBuilder::Body& body, bool has_plain_jvp) {
  BuilderState& state = state_of(builder);
  builder::Frame& frame = *state.frame;
  return frame.wrap(custom_vjp(frame.builder, frame.unwrap(operands), state.adapted(body),
                               std::nullopt, has_plain_jvp));
}

}  // namespace minitvm::autodiff
