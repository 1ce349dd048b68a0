#include "transform/autodiff_api/custom_rule.h"

#include "graph/builder/lifting.h"
#include "support/base/error.h"
#include "transform/autodiff/derive.h"

namespace minitvm::autodiff {
namespace {

using Definition = std::function<ir::Values(ir::Builder&, const ir::Values& params)>;

std::string define(BuilderState& state, const std::string& stem, const ir::Types& types,
                   const Definition& body) {
  ir::Builder builder;
  const ir::Values params = builder.parameters(types);
  const std::string name = state.unused_name(stem);
  const ir::Function function = builder.finish(name, body(builder, params));
  state.add_function(name, {.signature = function.signature, .definition = function});
  return name;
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

Values with_rule_left_out(GraphBuilder& builder, const Values& operands,
                          const GraphBuilder::Body& body) {
  BuilderState& state = state_of(builder);
  builder::Frame& frame = *state.frame;
  return frame.wrap(
      custom_vjp(frame.builder, frame.unwrap(operands), state.adapted(body), std::nullopt, true));
}

}  // namespace minitvm::autodiff
