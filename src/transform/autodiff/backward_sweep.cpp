// A branch or a loop takes the current cotangents of the values that it captures, and returns them
// with its own contributions added. So a loop that reads one element of a large tensor at each step
// adds to just one element of its gradient.

#include "transform/autodiff/backward_sweep.h"

#include <algorithm>

#include "graph/ir/markers.h"
#include "support/base/error.h"
#include "transform/autodiff/forward_sweep.h"
#include "transform/autodiff/linalg_rules.h"
#include "transform/autodiff/rules.h"
#include "transform/autodiff/tangents.h"

namespace minitvm::autodiff {

using namespace ir;

BackwardSweep::BackwardSweep(const SweepContext& context, Builder& builder,
                             std::function<Type(Value)> type_of)
    : context_(context), b_(builder), type_of_(std::move(type_of)) {}

void BackwardSweep::run(const Trace& trace, const Optionals& cotangents) {
  for (const Node& node : trace.replayed) {
    restored_[node.results[0]] = b_.apply(substitute(node.op, symbols_), primals(node.operands));
  }
  for (size_t i = 0; i < cotangents.size(); ++i) {
    if (cotangents[i] && trace.active_results[i]) accumulate(trace.results[i], *cotangents[i]);
  }
  const std::string outer_source = b_.source;
  for (auto step = trace.steps.rbegin(); step != trace.steps.rend(); ++step) {
    b_.source = step->source;
    if (std::ranges::any_of(step->results,
                            [&](Value value) { return cotangents_.contains(value); })) {
      reverse(*step);
    }
  }
  b_.source = outer_source;
}

// ---- Values

Types BackwardSweep::types(const Values& values) const {
  return substitute(map_each(values, type_of_), symbols_);
}

BackwardSweep BackwardSweep::nested() const {
  BackwardSweep inner(context_, b_, type_of_);
  inner.parent_ = this;
  inner.in_loop_ = in_loop_;
  inner.symbols_ = symbols_;
  return inner;
}

Value BackwardSweep::primal(Value value) const {
  if (const auto found = restored_.find(value); found != restored_.end()) return found->second;
  return parent_ != nullptr ? parent_->primal(value) : value;
}

Values BackwardSweep::primals(const Values& values) const {
  return map_each(values, [&](Value value) { return primal(value); });
}

void BackwardSweep::accumulate(Value value, Value cotangent) {
  const Value term = conform(b_, cotangent, types({value})[0]);
  const auto [entry, is_new] = cotangents_.try_emplace(value, term);
  if (!is_new) entry->second = add(b_, entry->second, term);
}

void BackwardSweep::accumulate_active(const Step& step, const Values& cotangents) {
  const Values operands = chosen(step.operands, step.active);
  for (size_t i = 0; i < operands.size(); ++i) accumulate(operands[i], cotangents[i]);
}

Optionals BackwardSweep::optional_cotangents(const Values& values) {
  return map_each(values, [&](Value value) {
    const auto found = cotangents_.find(value);
    return found != cotangents_.end() ? std::optional(found->second) : std::nullopt;
  });
}

Values BackwardSweep::cotangents_of(const Values& values) {
  return map_each(values, [&](Value value) {
    return or_zeros(b_, optional_cotangents({value})[0], types({value})[0]);
  });
}

// ---- Saved values

void BackwardSweep::restore_sizes(const Trace& trace, const Values& sizes) {
  for (size_t i = 0; i < trace.symbols.size(); ++i) {
    symbols_.insert_or_assign(trace.symbols[i], b_.read(sizes[i], trace.symbols[i].range()));
  }
}

/// Where `values` start with the trace's sizes, those are restored first.
void BackwardSweep::restore(const Trace& trace, const Values& values, const Values& restored) {
  if (!trace.sizes.empty() && !values.empty() && values[0] == trace.sizes[0])
    restore_sizes(trace, restored);
  for (size_t i = 0; i < values.size(); ++i) {
    restored_[values[i]] = conform(b_, restored[i], types({values[i]})[0]);
  }
}

void BackwardSweep::restore_from_pack(const Trace& trace, const Values& packed, Value pack) {
  if (!trace.sizes.empty()) {
    const Values outer = b_.emit(Unpack{joined(types(trace.sizes), {Type::pack()})}, {pack});
    restore_sizes(trace, outer);
    pack = outer.back();
  }
  restore(trace, packed, b_.emit(Unpack{types(packed)}, {pack}));
}

// ---- Steps

void BackwardSweep::reverse(const Step& step) {
  switch (step.treatment) {
    case Treatment::Primitive:
    case Treatment::Stable: return by_rule(step);
    case Treatment::Barrier:
      return accumulate_active(step, cotangents_of(chosen(step.results, step.active)));
    case Treatment::Registered:
    case Treatment::CustomVjp: return by_users_rule(step);
    case Treatment::Checkpoint: return recompute(step);
    case Treatment::Control:
      if (step.node->is<Call>()) return call(step);
      return step.node->is<If>() ? branch(step) : loop(step);
    case Treatment::Blocked:
    case Treatment::Body: internal_error("a step was recorded for a node that needs none");
  }
}

bool BackwardSweep::may_be_absent(const Step& step) const {
  return !context_.present.any(step.node->results);
}

void BackwardSweep::by_rule(const Step& step) {
  const Values all = joined(step.operands, step.results);
  const Optionals cotangents = optional_cotangents(step.results);
  const auto site_for = [&](size_t i) {
    const auto fetch = [&,
                        kept = fetched_by_pull_back(step.op, step.operands.size(), i)](size_t k) {
      ensure(contains(kept, static_cast<int64_t>(k)), "a rule reads what was not kept");
      return primal(all[k]);
    };
    return Site{b_,
                substitute(step.op, symbols_),
                types(step.operands),
                types(step.results),
                fetch,
                may_be_absent(step)};
  };
  if (is_linalg(step.op)) {
    const Optionals terms = pull_back_linalg(site_for(0), cotangents);
    for (size_t i = 0; i < terms.size(); ++i) {
      if (step.active[i] && terms[i]) accumulate(step.operands[i], *terms[i]);
    }
    return;
  }
  Ints order = sequence(0, step.operands.size());
  // The cotangent of the updates is read first, so that those elements can then be cleared in place
  // and not in a copy.
  if (std::holds_alternative<Scatter>(step.op) || std::holds_alternative<UpdateSlice>(step.op)) {
    std::ranges::reverse(order);
  }
  for (const size_t i : order) {
    if (!step.active[i]) continue;
    const std::optional<Value> sum = optional_cotangents({step.operands[i]})[0];
    cotangents_[step.operands[i]] = pull_back(site_for(i), i, cotangents, sum, in_loop_);
  }
}

void BackwardSweep::by_users_rule(const Step& step) {
  const Values cotangents = cotangents_of(step.results);
  Optionals gradients;
  if (step.treatment == Treatment::CustomVjp) {
    const Values given = b_.call(step.backward, context_.functions.signature(step.backward),
                                 joined(primals(step.tape), cotangents));
    gradients.assign(given.begin(), given.end());
  } else {
    const Rule& rule = *registered_rule(step.op, context_.rules);
    gradients = rule(b_, primals(step.operands), primals(step.results), cotangents);
  }
  if (gradients.size() != step.operands.size()) {
    fail("the gradient rule for {} gave {} gradients for {} inputs", name_of(step.op),
         gradients.size(), step.operands.size());
  }
  const auto is_tensor = [&](Value value) { return b_.type(value).is_tensor(); };
  const Values used = chosen(cotangents, context_.active.of(step.node->results));
  std::optional<nn::Array> is_unused;
  if (may_be_absent(step) && std::ranges::all_of(used, is_tensor)) {
    for (const Value cotangent : used) {
      const nn::Array is_zero = is_all_zero({b_, cotangent});
      is_unused = is_unused ? *is_unused & is_zero : is_zero;
    }
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!step.active[i] || !gradients[i]) continue;
    const std::string what = "gradient from the rule for " + name_of(step.op);
    Value term = conform_checked(b_, *gradients[i], types({step.operands[i]})[0], what);
    if (is_unused && is_tensor(term)) term = zero_guard({b_, term}, *is_unused).value();
    accumulate(step.operands[i], term);
  }
}

void BackwardSweep::call(const Step& step) {
  const Values used = chosen(step.results, context_.active.of(step.node->results));
  const Values arguments{primal(step.tape[0]), pack_derivatives(b_, cotangents_of(used))};
  const Value gradients =
      b_.call(step.backward, context_.functions.signature(step.backward), arguments)[0];
  accumulate_active(step,
                    unpack_derivatives(b_, gradients, types(chosen(step.operands, step.active))));
}

void BackwardSweep::recompute(const Step& step) {
  const Node& node = *step.node;
  const Values hidden = b_.composite({std::string(kBarrier)},
                                     primals(chosen(step.operands, step.active)), std::identity());
  ForwardSweep forward_sweep(context_, b_);
  Rewriter& rewriter = forward_sweep.rewriter();
  rewriter.bind(uses_of(node), {}, primals(step.operands));
  rewriter.bind(chosen(uses_of(node), step.active), {}, hidden);
  for (const auto& [symbol, dim] : step.symbols) rewriter.define(symbol, substitute(dim, symbols_));
  const Trace trace = forward_sweep.record(node.regions[0], rewriter.lookup(node.operands));

  BackwardSweep inner(context_, b_, [&](Value value) { return b_.type(value); });
  inner.run(trace, optional_cotangents(step.results));
  const Values operands = chosen(step.operands, step.active);
  const Optionals gradients = inner.optional_cotangents(hidden);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (gradients[i]) accumulate(operands[i], *gradients[i]);
  }
}

void BackwardSweep::branch(const Step& step) {
  Values captured;
  std::ranges::set_union(step.regions[0].captured, step.regions[1].captured,
                         std::back_inserter(captured));
  const auto side = [&](const Trace& trace, size_t first) -> Builder::Body {
    return [&, first](const Values&) {
      BackwardSweep inner = nested();
      inner.restore(trace, joined(trace.sizes, trace.saved), primals(part(step.tape, first)));
      for (const Value value : captured) {
        if (cotangents_.contains(value)) inner.cotangents_[value] = cotangents_[value];
      }
      inner.run(trace, optional_cotangents(step.results));
      return inner.cotangents_of(captured);
    };
  };
  const Trace& yes = step.regions[0];
  const Values sums = b_.branch(primal(step.operands[0]), side(yes, 0),
                                side(step.regions[1], yes.sizes.size() + yes.saved.size()));
  for (size_t i = 0; i < captured.size(); ++i) {
    cotangents_[captured[i]] = conform(b_, sums[i], types({captured[i]})[0]);
  }
}

/// The gradient of a loop is a scan in the opposite direction. Its carries are the cotangents of
/// the loop's carries and captured values, and then the list of saved values. Its sequences are the
/// stacked saved values and the cotangents of the loop's stacked results.
void BackwardSweep::loop(const Step& step) {
  const Trace& trace = step.regions[0];
  const Scan op = std::get<Scan>(step.op);
  Ints carries;
  Ints stacks;
  for (int64_t i = 0; i < std::ssize(step.results); ++i) {
    if (i < op.carries && trace.active_params[i]) carries.push_back(i);
    if (i >= op.carries && cotangents_.contains(step.results[i])) stacks.push_back(i);
  }
  Ints sequences = sequence(op.carries, step.operands.size());
  std::erase_if(sequences, [&](int64_t i) { return !trace.active_params[i]; });
  const size_t sums = carries.size() + trace.captured.size();
  const Values list = trace.list ? Values{primal(step.tape.back())} : Values{};

  const auto body = [&](const Values& params) {
    BackwardSweep inner = nested();
    inner.in_loop_ = true;
    const Values slices = part(params, sums + list.size());
    if (trace.list) {
      Values listed = trace.saved;
      std::erase_if(listed, [&](Value value) { return contains(trace.stacked, value); });
      inner.restore_from_pack(trace, joined(listed, {*trace.list}), params[sums]);
    }
    inner.restore(trace, trace.stacked, slices);
    for (size_t i = 0; i < trace.captured.size(); ++i) {
      inner.accumulate(trace.captured[i], params[carries.size() + i]);
    }
    Optionals cotangents(trace.results.size());
    for (size_t i = 0; i < carries.size(); ++i) cotangents[carries[i]] = params[i];
    for (size_t i = 0; i < stacks.size(); ++i)
      cotangents[stacks[i]] = slices[trace.stacked.size() + i];
    inner.run(trace, cotangents);

    Values results = inner.cotangents_of(joined(pick(trace.params, carries), trace.captured));
    if (trace.list) results.push_back(inner.primal(*trace.list));
    return joined(results, inner.cotangents_of(pick(trace.params, sequences)));
  };
  const Values carried =
      joined(cotangents_of(joined(pick(step.results, carries), trace.captured)), list);
  const Values along = joined(primals(part(step.tape, 0, trace.stacked.size())),
                              cotangents_of(pick(step.results, stacks)));
  const Values last = b_.scan({std::ssize(carried), substitute(op.length, symbols_), !op.reverse},
                              joined(carried, along), body);

  for (size_t i = 0; i < trace.captured.size(); ++i) {
    cotangents_.erase(trace.captured[i]);
    accumulate(trace.captured[i], last[carries.size() + i]);
  }
  const Ints operands = joined(carries, sequences);
  const Values contributions = joined(part(last, 0, carries.size()), part(last, carried.size()));
  for (size_t i = 0; i < operands.size(); ++i) {
    if (step.active[operands[i]]) accumulate(step.operands[operands[i]], contributions[i]);
  }
}

}  // namespace minitvm::autodiff
