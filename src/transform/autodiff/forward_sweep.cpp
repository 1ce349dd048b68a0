#include "transform/autodiff/forward_sweep.h"

#include <algorithm>
#include <set>

#include "graph/nn/array.h"
#include "support/base/error.h"
#include "transform/autodiff/derive.h"
#include "transform/autodiff/rules.h"
#include "transform/autodiff/silent.h"
#include "transform/autodiff/tangents.h"

namespace minitvm::autodiff {

using namespace ir;

namespace {

/// The values that running a step backwards reads.
Values read_by(const Step& step) {
  Values all = joined(step.operands, step.results);
  if (step.treatment == Treatment::Registered) return all;
  if (step.treatment == Treatment::Checkpoint) return step.operands;
  Values read = step.tape;
  if (step.node->is<If>()) read.push_back(step.operands[0]);
  for (const Trace& region : step.regions) append(read, region.borrowed);
  if (step.treatment == Treatment::Primitive || step.treatment == Treatment::Stable) {
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (step.active[i])
        append(read, pick(all, fetched_by_pull_back(step.op, step.operands.size(), i)));
    }
  }
  return read;
}

/// A step that passes the cotangent of `to` back to `from`, which is equal to it.
Step identity_step(const Node& node, Value from, Value to) {
  return {&node, Treatment::Barrier, {}, node.source, {from}, {true}, {to}};
}

bool is_known_outside(const Type& type, const ForwardSweep::Outside& outside) {
  return std::ranges::all_of(extents_of({type}), [&](const Dim& extent) {
    return std::ranges::includes(outside.symbols, symbols_of(extent));
  });
}

bool has_call(const Region& region) {
  return any_node(region, [](const Node& node) { return node.is<Call>(); });
}

}  // namespace

ForwardSweep::ForwardSweep(const SweepContext& context, Builder& builder)
    : context_(context),
      b_(builder),
      rewriter_(context.function, builder, std::bind_front(&ForwardSweep::rewrite, this)) {}

Trace ForwardSweep::record(const Region& region, const Values& arguments) {
  Trace trace{arguments, context_.active.of(region.params)};
  std::vector<Step>* const outer = std::exchange(steps_, &trace.steps);
  trace.results = rewriter_.splice(region, arguments);
  trace.active_results = context_.active.of(region.results);
  steps_ = outer;
  return trace;
}

Trace ForwardSweep::record_and_save(const Region& region, const Values& arguments,
                                    const Outside& outside) {
  Trace trace = record(region, arguments);
  std::set<Value> active;
  std::set<Value> needed;
  const auto insert = [](std::set<Value>& set, const Values& more) {
    set.insert(more.begin(), more.end());
  };
  insert(active, chosen(trace.results, trace.active_results));
  for (const Step& step : trace.steps) {
    insert(active, chosen(step.operands, step.active));
    for (const Trace& inner : step.regions) insert(active, inner.captured);
    insert(needed, read_by(step));
  }
  trace.captured = {active.begin(), active.lower_bound(outside.end)};

  while (!needed.empty() && *needed.rbegin() >= outside.end) {
    const Value value = needed.extract(std::prev(needed.end())).value();
    const Node* node = b_.definition(value);
    if (node != nullptr &&
        node->is<Constant, Iota, DimValue, Reshape, Transpose, Broadcast, Window>()) {
      trace.replayed.push_back(*node);
      insert(needed, node->operands);
    } else {
      trace.saved.push_back(value);
    }
  }
  std::ranges::reverse(trace.replayed);
  trace.borrowed = {needed.begin(), needed.end()};
  std::ranges::set_difference(b_.symbols(), outside.symbols, std::back_inserter(trace.symbols));
  trace.sizes =
      map_each(trace.symbols, [&](const Symbol& symbol) { return b_.apply(DimValue{symbol}); });
  return trace;
}

Values ForwardSweep::rewrite(Rewriter& /*rewriter*/, const Node& node, const Op& op,
                             const Values& operands) {
  const Value first_new = b_.next_value();
  Values made = record_node(node, op, operands);
  if (context_.copies == nullptr) return made;
  Values results = context_.copies->record(rewriter_, node, made, first_new);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i] != made[i] && context_.active(node.results[i]))
      steps_->push_back(identity_step(node, made[i], results[i]));
  }
  return results;
}

Values ForwardSweep::record_node(const Node& node, const Op& op, const Values& operands) {
  const Activity& active = context_.active;
  const Treatment treatment = treatment_of(node, context_.rules);
  if (steps_ == nullptr || treatment == Treatment::Blocked || !active.any(node.results) ||
      !active.any(uses_of(node))) {
    return unrecorded([&] { return copy_silently(rewriter_, node, op, operands); });
  }
  if (treatment == Treatment::Body) return splice_composite(node, operands);
  Step step{&node, treatment, op, b_.source, operands, active.of(node.operands)};
  run(step);
  return steps_->emplace_back(std::move(step)).results;
}

/// If the caller differentiates by a composite's result, that result must be a value of its own,
/// even when the body returns an operand unchanged.
Values ForwardSweep::splice_composite(const Node& node, const Values& operands) {
  Values results = rewriter_.splice(node.regions[0], operands);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!contains(context_.sources, node.results[i])) continue;
    const Value inner = std::exchange(results[i], alias(b_, results[i]));
    steps_->push_back(identity_step(node, inner, results[i]));
  }
  return results;
}

void ForwardSweep::run(Step& step) {
  const Node& node = *step.node;
  const bool is_users =
      step.treatment == Treatment::CustomVjp || step.treatment == Treatment::Registered;
  if (is_users && context_.active.any(part(uses_of(node), node.operands.size()))) {
    fail(
        "{} uses a value that is being differentiated by but is not one of its arguments, so its "
        "rule cannot give that gradient",
        name_of(node.op));
  }
  if (step.treatment == Treatment::CustomVjp) {
    const Settings& settings = node.as<Composite>()->settings;
    if (!settings.contains("backward")) {
      fail(
          "a custom_vjp rule calls a custom_vjp function, and was not traced for a derivative of "
          "this order: take the derivatives inside the traced function");
    }
    step.backward = std::get<std::string>(settings.at("backward"));
    call(step, std::get<std::string>(settings.at("forward")));
    const Types types = rewriter_.translate(node.results);
    for (size_t i = 0; i < types.size(); ++i) {
      step.results[i] =
          conform_checked(b_, step.results[i], types[i], "result of custom_vjp's forward rule");
    }
  } else if (const auto* op = node.as<Call>()) {
    const Functions::Use use{step.active, context_.active.of(node.results),
                             context_.present.of(node.results)};
    const Functions::Pair pair = context_.functions.reversed(op->callee, use, context_.rules);
    step.backward = pair.backward;
    call(step, pair.forward);
  } else if (node.is<If>()) {
    branch(step);
  } else if (node.is<While>()) {
    while_loop(step);
  } else if (node.is<Scan>()) {
    scan(step, false);
  } else {
    if (step.treatment == Treatment::Checkpoint) step.symbols = rewriter_.symbols();
    const bool is_kept = context_.copies != nullptr && context_.copies->keeps_results(b_, node);
    step.results = is_kept
                       ? node.results
                       : unrecorded([&] { return rewriter_.copy(node, step.op, step.operands); });
    if (step.treatment != Treatment::Checkpoint) return;
    step.operands = rewriter_.lookup(uses_of(node));
    step.active = context_.active.of(uses_of(node));
  }
}

void ForwardSweep::call(Step& step, const std::string& forward) {
  const Values all = b_.call(forward, context_.functions.signature(forward), step.operands);
  if (all.size() < step.node->results.size()) fail("'{}' gives too few results", forward);
  step.results = part(all, 0, step.node->results.size());
  step.tape = part(all, step.results.size());
}

/// Each branch also returns the values that it saved, and zeros in place of those that the other
/// branch saves.
void ForwardSweep::branch(Step& step) {
  const Outside outside = here();
  std::vector<Region> regions;
  regions.reserve(step.node->regions.size());
  for (const Region& old : step.node->regions) {
    regions.push_back(b_.region({}, [&](const Values&) {
      return step.regions.emplace_back(record_and_save(old, {}, outside)).results;
    }));
  }
  for (size_t i = 0; i < 2; ++i) {
    for (const Value value : joined(step.regions[i].sizes, step.regions[i].saved)) {
      const Types type{b_.type(value)};
      const Types empty = with_extents(type, Dims(extents_of(type).size(), 0));
      regions[i].results.push_back(value);
      regions[1 - i].results.push_back(
          zeros(b_, (is_known_outside(type[0], outside) ? type : empty)[0]));
    }
  }
  const Values all = b_.emit(If{}, step.operands, std::move(regions));
  step.results = part(all, 0, step.node->results.size());
  step.tape = part(all, step.results.size());
}

/// Counting the steps first makes the loop a scan, whose tape is a few flat tensors. A loop that
/// makes calls is not run twice, since under recursion that would compound, and keeps a list.
void ForwardSweep::while_loop(Step& step) {
  const Region& body = step.node->regions[1];
  const size_t carries = step.operands.size();
  const bool counts_first = !has_call(body);
  const Values extras = counts_first ? Values{} : Values{b_.apply(Pack{})};
  const Values first = joined(joined(step.operands, extras), {nn::scalar(b_, Dim(0)).value()});
  const Types carried =
      joined(rewriter_.translate(step.node->results), b_.types(part(first, carries)));
  const Outside outside = here();

  const auto plainly = [&](const Region& region, const Values& params) {
    return unrecorded([&] { return rewriter_.splice(region, part(params, 0, carries)); });
  };
  const auto next = [&](const Values& params) {
    const Value count = (nn::Array(b_, params.back()) + 1).value();
    return joined(counts_first
                      ? plainly(body, params)
                      : loop_step(step, part(params, 0, carries), params[carries], outside),
                  {count});
  };
  const Values last = b_.loop(
      first, [&](const Values& params) { return plainly(step.node->regions[0], params); }, next,
      carried);
  step.op = Scan{static_cast<int64_t>(carries), b_.read(last.back(), {0, kMaxExtent})};
  if (counts_first) {
    scan(step, false);
  } else {
    step.results = part(last, 0, carries);
    step.tape = {last[carries]};
  }
}

void ForwardSweep::scan(Step& step, bool with_list) {
  const Scan op = std::get<Scan>(step.op);
  const size_t carries = op.carries;
  const size_t outputs = step.node->results.size();
  const Values extras = with_list ? Values{b_.apply(Pack{})} : Values{};
  const Outside outside = here();
  const auto body = [&](Values params) {
    const std::optional<Value> list = with_list ? std::optional(params[carries]) : std::nullopt;
    if (with_list) params.erase(params.begin() + op.carries);
    return loop_step(step, params, list, outside);
  };
  Values all = b_.scan(
      {op.carries + std::ssize(extras), op.length, op.reverse},
      joined(joined(part(step.operands, 0, carries), extras), part(step.operands, carries)), body,
      joined(rewriter_.translate(part(step.node->results, 0, carries)), b_.types(extras)));

  const Trace& trace = step.regions[0];
  if (!with_list && trace.stacked.size() != trace.sizes.size() + trace.saved.size()) {
    scan(step, true);  // the first attempt is left as dead code
    return;
  }
  const Values list = part(all, carries, carries + extras.size());
  all = joined(part(all, 0, carries), part(all, carries + extras.size()));
  step.results = part(all, 0, outputs);
  auto stack = all.begin() + static_cast<ptrdiff_t>(outputs);
  step.tape = joined(map_each(trace.stacked,
                              [&](Value value) {
                                const size_t place = index_of(trace.params, value);
                                const bool is_slice =
                                    place >= carries && place < trace.params.size();
                                return is_slice ? step.operands[place] : *stack++;
                              }),
                     list);
}

/// Builds the body of a recorded loop. Its results are the carries, the extended list if there is
/// one, the original slices, and then the saved values to stack. A slice of an input sequence is
/// not stacked again.
Values ForwardSweep::loop_step(Step& step, const Values& params, const std::optional<Value>& list,
                               const Outside& outside) {
  const auto* op = std::get_if<Scan>(&step.op);
  const size_t carries = op != nullptr ? op->carries : params.size();
  step.regions = {record_and_save(step.node->regions.back(), params, outside)};
  Trace& trace = step.regions[0];
  trace.list = list;
  Values listed;
  Values stacks;
  for (const Value value : list ? trace.saved : joined(trace.sizes, trace.saved)) {
    if (op == nullptr || !b_.type(value).is_tensor() ||
        !is_known_outside(b_.type(value), outside)) {
      listed.push_back(value);
      continue;
    }
    trace.stacked.push_back(value);
    if (!contains(part(params, carries), value)) stacks.push_back(value);
  }
  Values results = part(trace.results, 0, carries);
  if (list) results.push_back(pack_saved(b_, trace.sizes, joined(listed, {*list})));
  return joined(joined(results, part(trace.results, carries)), stacks);
}

Values ForwardSweep::unrecorded(const std::function<Values()>& copy) {
  std::vector<Step>* const outer = std::exchange(steps_, nullptr);
  Values results = copy();
  steps_ = outer;
  return results;
}

Value pack_saved(Builder& builder, const Values& sizes, const Values& values) {
  const Value pack = builder.apply(Pack{}, values);
  return sizes.empty() ? pack : builder.apply(Pack{}, joined(sizes, {pack}));
}

}  // namespace minitvm::autodiff
