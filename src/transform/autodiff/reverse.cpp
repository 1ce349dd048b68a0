#include "transform/autodiff/reverse.h"

#include "support/base/error.h"
#include "transform/autodiff/recorder.h"
#include "transform/autodiff/reverser.h"
#include "transform/autodiff/tangents.h"

namespace minitvm::autodiff {

using namespace ir;

Derived reverse(Builder& builder, Functions& functions, const Values& outputs,
                const Optionals& cotangents, const Values& wrt, const SharedRules& rules) {
  if (cotangents.size() != outputs.size()) {
    fail("{} cotangents for {} outputs", cotangents.size(), outputs.size());
  }
  Optionals seeds = cotangents;
  Values targets;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!seeds[i]) continue;
    seeds[i] = fit(builder, *seeds[i], builder.type(outputs[i]), "cotangent");
    targets.push_back(outputs[i]);
  }
  const Function history = builder.history(wrt, outputs);
  expect_none_missing(history, wrt, targets, rules);
  const Activity active(history, wrt, targets, rules);
  const Subject subject{history, wrt,    functions,
                        rules,   active, Presence::of_cotangents(history, targets, active, rules)};
  Recorder recorder(subject, builder);
  const Trace trace = recorder.record(history.body, {});
  Reverser reverser(subject, builder, [&](Value value) { return builder.type(value); });
  reverser.run(trace, seeds);

  // The copy binds symbols of its own, which callers have not met.
  const auto as = [&](Values values, const Values& originals) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = conform(builder, values[i], builder.type(originals[i]));
    return values;
  };
  return {trace.results, as(reverser.cotangents_of(recorder.rewriter().lookup(wrt)), wrt)};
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
  const Subject subject{function,  sources,
                        functions, rules,
                        active,    Presence::of_cotangents(function, seeded, active, rules)};

  Builder b;
  const Values params =
      map_each(function.signature.params, [&](const Type& type) { return b.parameter(type); });
  const Trace trace = Recorder(subject, b).record_and_save(function.body, params, {});
  const Value tape = pack_saved(b, trace.sizes, trace.saved);
  Function forward = b.finish(names.forward, joined(trace.results, {tape}),
                              functions.signature(names.forward).results);

  const Value saved = b.parameter(Type::pack());
  const Value given = b.parameter(Type::pack());
  Reverser reverser(subject, b, [&](Value value) { return forward.type(value); });
  reverser.restore_from_pack(trace, trace.saved, saved);
  const Values terms =
      unpack_derivatives(b, given, reverser.types(chosen(trace.results, use.used)));
  auto next = terms.begin();
  reverser.run(trace, map_each(use.used, [&](bool is_used) {
                 return is_used ? std::optional(*next++) : std::nullopt;
               }));
  const Value gradients = pack_derivatives(b, reverser.cotangents_of(chosen(params, use.varied)));
  Function backward = b.finish(names.backward, {gradients});
  return moved(std::move(forward), std::move(backward));
}

}  // namespace minitvm::autodiff
