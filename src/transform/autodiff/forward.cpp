#include "transform/autodiff/forward.h"

#include <algorithm>

#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "support/base/error.h"
#include "transform/autodiff/activity.h"
#include "transform/autodiff/presence.h"
#include "transform/autodiff/rules.h"
#include "transform/autodiff/silent.h"
#include "transform/autodiff/tangents.h"

namespace minitvm::autodiff {

using namespace ir;

namespace {

class Linearizer {
 public:
  Linearizer(Builder& builder, Functions& functions, const Function& function,
             const Values& sources, const Values& tangents, const Values& present, Copies* copies)
      : b_(builder),
        functions_(functions),
        copies_(copies),
        active_(function, sources, function.body.results, nullptr),
        present_(Presence::of_tangents(function, present, active_)),
        rewriter_(function, builder, std::bind_front(&Linearizer::rewrite, this)) {
    for (size_t i = 0; i < sources.size(); ++i) {
      const auto [seed, is_new] = seeds_.try_emplace(sources[i], tangents[i]);
      if (!is_new) seed->second = add(b_, seed->second, tangents[i]);
    }
    tangents_ = seeds_;
  }

  Derived run(const Values& arguments) {
    const Region& body = rewriter_.from().body;
    const Values results = rewriter_.splice(body, arguments);
    return {results, tangents_of(body.results)};
  }

 private:
  /// The values' tangents, with a tensor of zeros for each value that has none.
  Values tangents_of(const Values& old_values) {
    return map_each(old_values, [&](Value old) {
      return or_zeros(b_, tangent_of(old), b_.type(rewriter_.lookup({old})[0]));
    });
  }

  std::optional<Value> tangent_of(Value old) const {
    const auto found = tangents_.find(old);
    return active_(old) && found != tangents_.end() ? std::optional(found->second) : std::nullopt;
  }

  void set(const Values& old_values, const Optionals& tangents) {
    for (size_t i = 0; i < old_values.size(); ++i) {
      tangents_.erase(old_values[i]);
      if (tangents[i]) tangents_.emplace(old_values[i], *tangents[i]);
    }
  }
  void set(const Values& old_values, const Values& tangents) {
    set(old_values, Optionals(tangents.begin(), tangents.end()));
  }

  Values rewrite(Rewriter& /*rewriter*/, const Node& node, const Op& op, const Values& operands) {
    const Value first_new = b_.next_value();
    const bool is_reached = active_.any(node.results) && active_.any(uses_of(node));
    Values results = is_reached ? with_tangents(node, op, operands)
                                : copy_silently(rewriter_, node, op, operands);
    for (const Value old : is_reached ? node.results : Values{}) {
      if (!seeds_.contains(old)) continue;
      const auto reached = tangent_of(old);
      tangents_[old] = reached ? add(b_, *reached, seeds_.at(old)) : seeds_.at(old);
    }
    return copies_ != nullptr ? copies_->record(rewriter_, node, results, first_new) : results;
  }

  Values with_tangents(const Node& node, const Op& op, const Values& operands) {
    const Optionals tangents = map_each(node.operands, [&](Value old) {
      return tangent_of(old) ? std::optional(tangents_of({old})[0]) : std::nullopt;
    });
    switch (treatment_of(node, nullptr)) {
      case Treatment::Blocked:
        set(node.results, Optionals(node.results.size()));
        return rewriter_.copy(node, op, operands);
      case Treatment::CustomVjp:
      case Treatment::Registered:
        if (node.as<Composite>()->settings.contains("jvp")) return by_users_rule(node, operands);
        if (!node.as<Composite>()->settings.contains(std::string(kInsideRule))) {
          fail(
              "forward mode cannot pass through custom_vjp, which gives a rule for reverse mode "
              "only: see custom_jvp");
        }
        [[fallthrough]];
      case Treatment::Body:
      case Treatment::Checkpoint: {
        const Region& body = node.regions[0];
        set(body.params, tangents);
        Values results = rewriter_.splice(body, operands);
        set(node.results, map_each(body.results, [&](Value old) { return tangent_of(old); }));
        return results;
      }
      case Treatment::Barrier:
        set(node.results, tangents);
        return rewriter_.copy(node, op, operands);
      case Treatment::Control: return control(node, op, operands);
      case Treatment::Primitive:
      case Treatment::Stable: break;
    }
    const bool is_kept = copies_ != nullptr && copies_->keeps_results(b_, node);
    Values results = is_kept ? node.results : rewriter_.copy(node, op, operands);
    const Values all = joined(operands, results);
    const Site site{b_,
                    op,
                    b_.types(operands),
                    b_.types(results),
                    [&](size_t i) { return all[i]; },
                    active_.of(node.operands) != present_.of(node.operands)};
    const bool has_tangent =
        std::ranges::any_of(tangents, std::mem_fn(&Optionals::value_type::has_value));
    set(node.results, has_tangent ? push_forward(site, tangents) : Optionals(results.size()));
    return results;
  }

  Values by_users_rule(const Node& node, const Values& operands) {
    if (active_.any(part(uses_of(node), node.operands.size()))) {
      fail(
          "custom_jvp uses a value that is being differentiated by but is not one of its "
          "arguments, so its rule cannot give that derivative");
    }
    const auto& name = setting<std::string>(node, "jvp");
    const Values all =
        b_.call(name, functions_.signature(name), joined(operands, tangents_of(node.operands)));
    const Types types = rewriter_.translate(joined(node.results, node.results));
    const Values checked = map_each(sequence(0, all.size()), [&](int64_t i) {
      return conform_checked(b_, all[i], types.at(i), "result of custom_jvp's rule");
    });
    set(node.results, part(checked, node.results.size()));
    return part(checked, 0, node.results.size());
  }

  Values control(const Node& node, const Op& op, const Values& operands) {
    if (const auto* call = std::get_if<Call>(&op)) {
      const std::vector<bool> moving = active_.of(node.operands);
      const std::string name = functions_.linearized(call->callee, moving);
      const Values all = b_.call(name, functions_.signature(name),
                                 joined(operands, tangents_of(chosen(node.operands, moving))));
      set(node.results, part(all, node.results.size()));
      return part(all, 0, node.results.size());
    }
    if (node.is<While, Scan>()) return loop(node, op, operands);
    const std::vector<bool> moving = active_.of(node.results);
    const auto branch = [&](size_t i) -> Builder::Body {
      return [&, i](const Values&) {
        const Values results = rewriter_.splice(node.regions[i], {});
        return joined(results, tangents_of(chosen(node.regions[i].results, moving)));
      };
    };
    const Values all = b_.branch(operands[0], branch(0), branch(1));
    set(chosen(node.results, moving), part(all, node.results.size()));
    return part(all, 0, node.results.size());
  }

  /// The new loop's carries are the old carries followed by their tangents. Its sequences and its
  /// stacked results are ordered in the same way.
  Values loop(const Node& node, const Op& op, const Values& operands) {
    const auto* scan = std::get_if<Scan>(&op);
    const Region& body = node.regions.back();
    const size_t carries = scan != nullptr ? scan->carries : operands.size();
    const std::vector<bool> ins = active_.of(body.params);
    const std::vector<bool> outs =
        joined(part(ins, 0, carries), active_.of(part(node.results, carries)));
    const auto moving_carries =
        static_cast<size_t>(std::count(ins.begin(), ins.begin() + carries, true));

    const auto interleave = [&](const Values& values, const Values& olds,
                                const std::vector<bool>& moving) {
      const Values tangents = tangents_of(chosen(olds, moving));
      return joined(joined(part(values, 0, carries), part(tangents, 0, moving_carries)),
                    joined(part(values, carries), part(tangents, moving_carries)));
    };
    const auto deinterleave = [&](const Values& all, const Values& olds,
                                  const std::vector<bool>& moving) {
      const size_t rest = carries + moving_carries;
      const size_t rest_end = rest + olds.size() - carries;
      set(chosen(olds, moving), joined(part(all, carries, rest), part(all, rest_end)));
      return joined(part(all, 0, carries), part(all, rest, rest_end));
    };
    const auto step = [&](const Values& params) {
      return interleave(rewriter_.splice(body, deinterleave(params, body.params, ins)),
                        body.results, outs);
    };
    const auto test = [&](const Values& params) {
      return rewriter_.splice(node.regions[0], part(params, 0, carries));
    };
    const Values first = interleave(operands, node.operands, ins);
    const Types kept = rewriter_.translate(part(node.results, 0, carries));
    const Types carried =
        joined(kept, rewriter_.translate(chosen(part(node.results, 0, carries), ins)));
    return deinterleave(
        scan != nullptr
            ? b_.scan({std::ssize(carried), scan->length, scan->reverse}, first, step, carried)
            : b_.loop(first, test, step, carried),
        node.results, outs);
  }

  Builder& b_;
  Functions& functions_;
  Copies* copies_;
  Activity active_;
  Presence present_;
  Rewriter rewriter_;
  /// Both maps are keyed by the values of the original function.
  std::map<Value, Value> seeds_;
  std::map<Value, Value> tangents_;
};

}  // namespace

Derived linearize(Builder& builder, Functions& functions, const Function& function,
                  const Values& arguments, const Values& sources, const Values& tangents,
                  const Values& present, Copies* copies) {
  expect_none_missing(function, sources, function.body.results, nullptr);
  return Linearizer(builder, functions, function, sources, tangents, present, copies)
      .run(arguments);
}

Derived forward(Builder& builder, Functions& functions, const Values& outputs, const Values& wrt,
                const Values& tangents, Copies* copies) {
  if (tangents.size() != wrt.size()) fail("{} tangents for {} values", tangents.size(), wrt.size());
  Values sources;
  Values seeds;
  for (size_t i = 0; i < wrt.size(); ++i) {
    const Value tangent = conform_checked(builder, tangents[i], builder.type(wrt[i]), "tangent");
    for (const Value source : copies != nullptr ? copies->with_copies(wrt[i]) : Values{wrt[i]}) {
      sources.push_back(source);
      seeds.push_back(conform(builder, tangent, builder.type(source)));
    }
  }
  return linearize(builder, functions, builder.history(sources, outputs), {}, sources, seeds,
                   sources, copies);
}

}  // namespace minitvm::autodiff
