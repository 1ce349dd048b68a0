#include "transform/autodiff/reverse.h"

#include "support/base/error.h"
#include "transform/autodiff/backward_sweep.h"
#include "transform/autodiff/forward_sweep.h"
#include "transform/autodiff/tangents.h"

namespace minitvm::autodiff {

using namespace ir;

Derived reverse(Builder& builder, Functions& functions, const Values& outputs,
                const Optionals& cotangents, const Values& wrt, const SharedRules& rules,
                Copies* copies) {
  if (cotangents.size() != outputs.size()) {
    fail("{} cotangents for {} outputs", cotangents.size(), outputs.size());
  }
  Optionals seeds = cotangents;
  Values targets;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!seeds[i]) continue;
    seeds[i] = conform_checked(builder, *seeds[i], builder.type(outputs[i]), "cotangent");
    targets.push_back(outputs[i]);
  }
  const std::vector<Values> groups = map_each(wrt, [&](Value value) {
    return copies != nullptr ? copies->with_copies(value) : Values{value};
  });
  Values sources;
  for (const Values& group : groups) append(sources, group);
  const Function history = builder.history(sources, outputs);
  expect_none_missing(history, sources, targets, rules);
  const Activity active(history, sources, targets, rules);
  const SweepContext context{history,   sources,
                             functions, rules,
                             active,    Presence::of_cotangents(history, targets, active, rules),
                             copies};
  ForwardSweep forward_sweep(context, builder);
  const Trace trace = forward_sweep.record(history.body, {});
  BackwardSweep backward_sweep(context, builder, [&](Value value) { return builder.type(value); });
  backward_sweep.run(trace, seeds);

  const auto gradient_by = [&](const Values& group) {
    // A copy has symbols of its own in its shape, which the caller has not met.
    const Type type = builder.type(group[0]);
    std::optional<Value> sum;
    for (const Value cotangent : backward_sweep.cotangents_of(
             forward_sweep.rewriter().lookup(chosen(group, active.of(group))))) {
      const Value term = conform(builder, cotangent, type);
      sum = sum ? add(builder, *sum, term) : term;
    }
    return or_zeros(builder, sum, type);
  };
  return {trace.results, map_each(groups, gradient_by)};
}

std::vector<std::string> missing_derivatives(const Builder& builder, const Values& outputs,
                                             const Values& wrt, const SharedRules& rules) {
  return find_missing(builder.history(wrt, outputs), wrt, outputs, rules);
}

std::vector<Function> reverse_function(Functions& functions, const Function& function,
                                       const Functions::Use& use, const SharedRules& rules,
                                       const Functions::Pair& names) {
  const Values sources = chosen(function.body.params, use.varied);
  const Values targets = chosen(function.body.results, use.used);
  expect_none_missing(function, sources, targets, rules);
  const Activity active(function, sources, targets, rules);
  const Values seeded = chosen(function.body.results, use.present);
  const SweepContext context{function,  sources,
                             functions, rules,
                             active,    Presence::of_cotangents(function, seeded, active, rules)};

  Builder b;
  const Values params = b.parameters(function.signature.params);
  const Trace trace = ForwardSweep(context, b).record_and_save(function.body, params, {});
  const Value tape = pack_saved(b, trace.sizes, trace.saved);
  Function forward = b.finish(names.forward, joined(trace.results, {tape}),
                              functions.signature(names.forward).results);

  const Value saved = b.parameter(Type::pack());
  const Value given = b.parameter(Type::pack());
  BackwardSweep backward_sweep(context, b, [&](Value value) { return forward.type(value); });
  backward_sweep.restore_from_pack(trace, trace.saved, saved);
  const Values terms =
      unpack_derivatives(b, given, backward_sweep.types(chosen(trace.results, use.used)));
  auto next = terms.begin();
  backward_sweep.run(trace, map_each(use.used, [&](bool is_used) {
                       return is_used ? std::optional(*next++) : std::nullopt;
                     }));
  const Value gradients =
      pack_derivatives(b, backward_sweep.cotangents_of(chosen(params, use.varied)));
  Function backward = b.finish(names.backward, {gradients});
  return moved(std::move(forward), std::move(backward));
}

}  // namespace minitvm::autodiff
