// Turns one function of the graph into host code: a launch for each kernel, and instructions for
// everything that kernels cannot do, such as branches, loops, calls and size checks.
//
// Most of the work is deciding when memory is released. A region owns its parameters and the
// results of its nodes, and gives each up at its last use. If that use keeps the value, as a call,
// a pack or a loop's carry does, the reference moves there instead. In
//
//   b = scatter(a, ...)    # the last use of a
//
// the reference to `a` becomes that of `b`. If it was the only one, the scatter then works in
// place. The same rule lets a loop update its carry without a copy.

#include "backend/lower/host_code.h"

#include <algorithm>
#include <functional>

#include "backend/lower/entry.h"
#include "backend/lower/launches.h"
#include "backend/lower/routines.h"
#include "backend/lower/scalars.h"
#include "backend/lower/versions.h"
#include "graph/ir/debugging.h"
#include "graph/ir/infer.h"
#include "graph/ir/markers.h"
#include "support/base/error.h"

namespace minitvm::lower {
namespace {

using namespace ir;
using host::Address;
using host::Code;
using host::Received;
using host::Sent;

/// The types and ranks of a pack's fields, such as "(float32[_, _], pack)". The reader of a pack
/// checks at run time that its maker gave the same text.
std::string layout_of(const Types& types) {
  const Dim any = Symbol("_");
  return to_string(with_extents(types, Dims(extents_of(types).size(), any)));
}

class HostCoder {
 public:
  HostCoder(const ModuleContext& context, const Function& function)
      : context_(context), function_(function), is_entry_(&function == &context.module.entry()) {
    if (is_entry_) entry_.emplace(frame_, fusion_, lifetimes_, donations_);
  }

  host::Function run() {
    host::Function made{function_.name};
    const Region& body = function_.body;
    Code checks;
    const Code work = collect([&] {
      overflows_.clear();
      if (is_entry_) {
        checks = collect([&] { entry_->receive_arguments(context_.module); });
        region(body, entry_->lend_state(), [&](Owned& owned) {
          entry_->deliver_results();
          frame_.drop(owned);
        });
        return;
      }
      made.params = {frame_.bind_counted(body.params), body.binds};
      region(body, {body.params.begin(), body.params.end()}, [&](Owned& owned) {
        made.results = {frame_.hand_over(body.results, owned),
                        extents_of(function_.types_of(body.results))};
        frame_.drop(owned);
      });
    });
    made.body = collect([&] {
      append(*frame_.code, checks);
      // These checks come before the arena is sized, since they may be what rules out a negative or
      // enormous size.
      for (const Node& node : body.nodes) {
        if (is_checked_at_entry(node)) frame_.check(*node.as<Require>(), node.source);
      }
      const auto [bytes, arena] = frame_.finish();
      if (is_entry_) {
        frame_.emit(frame_.arena().as_workspace(arena, bytes));
        context_.program.workspace_bytes = bytes.as_constant().value_or(-1);
      } else {
        frame_.emit(host::Allocate{arena, bytes});
      }
      append(*frame_.code, work);
      if (!is_entry_) frame_.emit(host::Release{arena});
    });
    return made;
  }

 private:
  /// Gives the instructions that `emit` makes, instead of appending them to the current code.
  Code collect(const std::function<void()>& emit) {
    Code code;
    Code* const outer = std::exchange(frame_.code, &code);
    emit();
    frame_.code = outer;
    return code;
  }

  /// Emits a region's nodes. `finish` gets the values that are still owned at the end, and must
  /// hand each on or release it.
  void region(const Region& body, Owned owned, const std::function<void(Owned&)>& finish) {
    // A GPU limits the size of an allocation, which an arena might exceed where no buffer does.
    LateArenas late(*frame_.code);
    LateArenas* const outer =
        std::exchange(frame_.late_arenas, context_.machine.device ? nullptr : &late);
    finish(emit_nodes(body, owned));
    frame_.late_arenas = outer;
    late.finish();
  }

  Owned& emit_nodes(const Region& body, Owned& owned) {
    std::unordered_map<Value, size_t> last_use;
    for (size_t i = 0; i < body.nodes.size(); ++i) {
      for (const Value value : lifetimes_.used(body.nodes[i])) last_use[value] = i;
    }
    for (const Value result : body.results) last_use[fusion_.storage(result)] = SIZE_MAX;
    // A new value is owned until its last use. One that has no use is released at once.
    const auto adopt = [&](const Owned& values) {
      for (const Value value : values) {
        if (last_use.contains(value)) {
          owned.insert(value);
        } else {
          frame_.drop({value});
        }
      }
    };
    adopt(std::exchange(owned, {}));

    for (size_t i = 0; i < body.nodes.size(); ++i) {
      const Node& node = body.nodes[i];
      if (!is_host_node(node) && lifetimes_.kernel(node) == nullptr) continue;
      if (&body == &function_.body && is_checked_at_entry(node)) continue;
      Owned dying;
      for (const Value value : lifetimes_.used(node)) {
        if (last_use[value] == i && owned.erase(value) != 0) dying.insert(value);
      }
      lower(node, dying);
      frame_.drop(dying);
      adopt({lifetimes_.made(node).begin(), lifetimes_.made(node).end()});
    }
    overflows_.report();
    return owned;
  }

  /// `dying` has the values whose last use is this node. Lowering it removes those whose references
  /// the node takes over, and the caller releases the rest.
  void lower(const Node& node, Owned& dying) {
    // An infinity must not get as far as deciding a size or a branch.
    const scalar::ScalarNest* scalars = fusion_.scalar_nest(node);
    if (node.is<Read, Call, If, While, Scan>() || scalars != nullptr) overflows_.report();
    if (scalars != nullptr) return launch(node, *scalars, dying);
    if (is_routine(node) || is_print(node)) return routine(node);
    std::visit(Overloaded{
                   [&](const Require& op) { frame_.check(op, node.source); },
                   [&](const Read&) { read(node.binds[0], node.operands[0]); },
                   [&](const Pack&) { pack(node, dying); },
                   [&](const Unpack&) { unpack(node); },
                   [&](const IsNull&) {
                     frame_.emit(host::TestNull{allocate(node.results[0]), slot(node.operands[0])});
                   },
                   [&](const AddPacks&) {
                     frame_.emit(host::AddPacks{frame_.bind_counted(node.results)[0], node.source,
                                                slot(node.operands[0]), slot(node.operands[1])});
                   },
                   [&](const Call& op) { call(op, node, dying); },
                   [&](const If&) { branch(node, dying); },
                   [&](const While&) { loop(node, dying); },
                   [&](const Scan& op) { scan(op, node, dying); },
                   [&](const auto&) {
                     ensure(!is_host_node(node),
                            "composites and tuples must be gone before lowering");
                     launch(node, dying);
                   },
               },
               node.op);
  }

  // ---- Straight-line nodes

  void launch(const Node& node, Owned& dying) {
    const auto overwrite = overwrites_.find(&node);
    const bool overwrites = overwrite != overwrites_.end();
    const FusedKernel& fused = overwrites ? overwrite->second.kernel : *lifetimes_.kernel(node);
    const auto outputs = map_each(fused.outputs, [&](Value output) {
      if (overwrites && overwrite->second.donations.contains(output)) {
        return over_input(output, *overwrite->second.donations.at(output));
      }
      return fused.updated ? over_old_value(fused, dying) : allocate(output);
    });
    const auto run = [&](const FusedKernel& version) {
      const ScheduledKernel& scheduled = context_.kernels.add(version, fusion_);
      context_.program.sites.push_back({scheduled.name, version.sources});
      emit_launches(frame_, version, scheduled, outputs, context_.program.sites.size() - 1,
                    overflows_);
    };
    const auto step = context_.machine.device ? std::nullopt : decoding_version(fused);
    if (!step) return run(fused);
    frame_.emit(host::Branch{step->condition},
                {collect([&] { run(step->kernel); }), collect([&] { run(fused); })});
    if (frame_.late_arenas != nullptr) frame_.late_arenas->keep_through_last_instruction();
  }

  void launch(const Node& node, const scalar::ScalarNest& nest, Owned& dying) {
    const auto outputs = map_each(sequence(0, node.results.size()), [&](int64_t i) {
      const std::optional<Value>& old = nest.updated[i];
      return old ? take_over(*old, node.results[i], dying, nest.inputs) : allocate(node.results[i]);
    });
    emit_scalar_launch(context_, frame_, node, nest, outputs);
  }

  void routine(const Node& node) {
    if (is_tagged(node, kSeed)) {
      context_.program.is_random = true;
      return frame_.emit(host::ReadSeed{allocate(node.results[0])});
    }
    host::LaunchRoutine launch = launch_of_routine(function_, node);
    launch.arguments.addresses =
        map_each(node.operands, [&](Value x) { return frame_.address(x); });
    for (const Value result : node.results) launch.arguments.addresses.push_back(allocate(result));
    launch.site = context_.program.sites.size();
    context_.program.sites.push_back({name_of(node.op)});
    if (!node.source.empty()) context_.program.sites.back().sources = {node.source};
    frame_.emit(launch);
  }

  Address over_input(Value output, const Donation& donation) {
    const host::Slot slot = frame_.bind_external(output);
    frame_.emit(host::Assign{{{slot}}, {{frame_.address(function_.body.params[donation.input])}}});
    frame_.emit(host::ChangeState{});
    entry_->note_overwritten(donation.output);
    return {slot};
  }

  Address over_old_value(const FusedKernel& fused, Owned& dying) {
    if (entry_ && entry_->is_updated_in_output(fused.outputs[0])) {
      return frame_.address(fused.outputs[0]);
    }
    // A result has to be copied to the caller anyway, so that is done first.
    if (const auto callers = entry_ ? entry_->allocate_as_result(fused.outputs[0]) : std::nullopt) {
      frame_.emit(
          host::Copy{*callers, frame_.address(*fused.updated), frame_.bytes(*fused.updated)});
      return *callers;
    }
    return take_over(*fused.updated, fused.outputs[0], dying, fused.inputs);
  }

  /// Gives `next` the memory of `old`, or a copy of it if that is still needed.
  Address take_over(Value old, Value next, Owned& dying, const Values& still_read) {
    const auto address = frame_.hand_over({old}, dying, still_read);
    const host::Slot slot = frame_.bind_counted({next})[0];
    frame_.emit(host::Assign{{{slot}}, {address}});
    frame_.emit(host::MakeUnique{slot, frame_.bytes(next)});
    return {slot};
  }

  bool is_checked_at_entry(const Node& node) const {
    const auto* op = node.as<Require>();
    return op != nullptr &&
           std::ranges::all_of(joined(op->shown, {op->condition.slack}),
                               [&](const Dim& dim) { return frame_.is_known_at_entry(dim); });
  }

  Address allocate(Value value) {
    return entry_ ? entry_->allocate(value) : frame_.allocate(value);
  }

  void read(const Symbol& symbol, Value scalar) {
    frame_.emit(host::ReadScalar{symbol, frame_.address(scalar), function_.type(scalar).dtype});
  }

  Condition is_true(Value flag) {
    const Symbol symbol("flag", {0, 1});
    read(symbol, flag);
    return at_most(1, symbol);
  }

  host::Slot slot(Value counted) { return frame_.address(counted).slot; }

  void pack(const Node& node, Owned& dying) {
    const Types types = function_.types_of(node.operands);
    const Sent fields{frame_.hand_over(node.operands, dying), extents_of(types)};
    const host::Slot made = frame_.bind_counted(node.results)[0];
    if (types.empty()) {
      frame_.emit(host::MakeNull{made});
    } else {
      frame_.emit(host::MakePack{made, layout_of(types), fields});
    }
  }

  /// A null pack stands for zeros, as the derivative of something that was never used.
  void unpack(const Node& node) {
    const Types types = function_.types_of(node.results);
    const Received fields{frame_.bind_counted(node.results),
                          fresh_symbols(extents_of(types).size())};
    const Code full = collect([&] {
      frame_.emit(host::ReadPack{slot(node.operands[0]), node.source, layout_of(types), fields});
      const Types found = with_extents(types, to_dims(fields.symbols));
      assign_sizes(node.binds, types, found);
      frame_.check(equal_extents(extents_of(found), extents_of(types),
                                 "the pack's fields have the extents {}, not {}"),
                   node.source);
      for (const host::Slot field : fields.slots) frame_.emit(host::Retain{field});
    });
    const Code null = collect([&] {
      frame_.emit(host::Assign{{.symbols = node.binds}, {.dims = Dims(node.binds.size(), 0)}});
      for (size_t i = 0; i < types.size(); ++i) {
        if (types[i].is_tensor()) {
          frame_.emit(host::Allocate{fields.slots[i], frame_.bytes(node.results[i]), true});
        } else {
          frame_.emit(host::MakeNull{fields.slots[i]});
        }
      }
    });
    frame_.emit(host::BranchOnNull{slot(node.operands[0])}, {null, full});
  }

  void call(const Call& op, const Node& node, Owned& dying) {
    const Function& callee = context_.module.function(op.callee);
    const Sent arguments{
        frame_.hand_over(node.operands, dying),
        sizes(callee.body.binds, callee.signature.params, function_.types_of(node.operands))};
    const Received results{frame_.bind_counted(node.results),
                           fresh_symbols(extents_of(op.types).size())};
    frame_.emit(host::Call{static_cast<size_t>(&callee - context_.module.functions.data()),
                           arguments, results});
    assign_sizes(node.binds, op.types, with_extents(op.types, to_dims(results.symbols)));
  }

  // ---- Control flow

  static Dims sizes(const Symbols& symbols, const Types& pattern, const Types& actual) {
    return substitute(to_dims(symbols), match(symbols, pattern, actual));
  }

  void assign_sizes(const Symbols& symbols, const Types& pattern, const Types& actual) {
    if (symbols.empty()) return;
    frame_.emit(host::Assign{{.symbols = symbols}, {.dims = sizes(symbols, pattern, actual)}});
  }

  /// The variables that several paths of control assign, such as a branch's results or a loop's
  /// carries. They include the symbols for sizes that differ between the paths.
  struct JoinPoint {
    Received variables;
    Types types;
  };

  JoinPoint make_join(const Values& values, const Symbols& binds) {
    return {{frame_.bind_counted(values), binds}, function_.types_of(values)};
  }

  void assign(const JoinPoint& to, const Values& values, std::vector<Address> addresses) {
    const Dims dims = sizes(to.variables.symbols, to.types, function_.types_of(values));
    frame_.emit(host::Assign{to.variables, {std::move(addresses), dims}});
  }

  /// Moves values to a join point. The rest of `owned` is released first, since it may include the
  /// old contents of the join point's own variables.
  void jump(const JoinPoint& to, const Values& values, Owned& owned) {
    std::vector<Address> addresses = frame_.hand_over(values, owned);
    frame_.drop(owned);
    assign(to, values, std::move(addresses));
  }

  /// Makes a join point's variables refer to the values, without changing any reference count.
  void alias(const JoinPoint& to, const Values& values) {
    assign(to, values, map_each(values, [&](Value value) { return frame_.address(value); }));
  }

  void branch(const Node& node, Owned& dying) {
    const Condition condition = is_true(node.operands[0]);
    const JoinPoint results = make_join(node.results, node.binds);
    // Each branch takes over the references whose last use is here, and so may update in place.
    Owned inherited = dying;
    std::erase_if(inherited, [&](Value value) { return !lifetimes_.escapes(value); });
    for (const Value value : inherited) dying.erase(value);
    frame_.emit(host::Branch{condition}, map_each(node.regions, [&](const Region& body) {
                  return collect([&] {
                    region(body, inherited,
                           [&](Owned& owned) { jump(results, body.results, owned); });
                  });
                }));
  }

  void loop(const Node& node, Owned& dying) {
    const Region& test = node.regions[0];
    const Region& body = node.regions[1];
    const JoinPoint carries = make_join(body.params, body.binds);
    assign(carries, node.operands,
           frame_.hand_over(node.operands, dying, lifetimes_.borrowed(node)));
    Condition goes_on;
    const Code head = collect([&] {
      alias(make_join(test.params, test.binds), body.params);
      region(test, {}, [&](Owned& owned) {
        goes_on = is_true(test.results[0]);
        frame_.drop(owned);
      });
    });
    const Code step = collect([&] {
      region(body, {body.params.begin(), body.params.end()},
             [&](Owned& owned) { jump(carries, body.results, owned); });
    });
    frame_.emit(host::Loop{goes_on}, {head, step});
    alias(make_join(node.results, node.binds), body.params);
  }

  /// A scan is a counted loop. Each step sees a slice of every sequence in place, and copies its
  /// results into their slices of the stacked outputs.
  void scan(const Scan& op, const Node& node, Owned& dying) {
    const Region& body = node.regions[0];
    const auto carried = [&](const Values& values) { return part(values, 0, op.carries); };
    const auto stacks =
        map_each(part(node.results, op.carries), [&](Value v) { return allocate(v); });
    const JoinPoint carries = make_join(carried(body.params), body.binds);
    assign(carries, carried(node.operands),
           frame_.hand_over(carried(node.operands), dying, lifetimes_.borrowed(node)));

    const Symbol done("step");
    const auto slice = [&](const Address& whole, Value one) {
      const Dim step = op.reverse ? op.length - 1 - done : Dim(done);
      return Address{whole.slot, whole.offset + step * frame_.bytes(one)};
    };
    const Code step = collect([&] {
      const Values slices = part(body.params, op.carries);
      Owned none;
      auto sources = frame_.hand_over(part(node.operands, op.carries), none);
      for (size_t i = 0; i < slices.size(); ++i) sources[i] = slice(sources[i], slices[i]);
      frame_.emit(host::Assign{{frame_.bind_counted(slices)}, {sources}});
      region(body, {body.params.begin(), body.params.end()}, [&](Owned& owned) {
        for (size_t i = 0; i < stacks.size(); ++i) {
          const Value one = body.results[op.carries + i];
          frame_.emit(host::Copy{slice(stacks[i], one), frame_.address(one), frame_.bytes(one)});
        }
        jump(carries, carried(body.results), owned);
      });
      frame_.emit(host::Assign{{.symbols = {done}}, {.dims = {done + Dim(1)}}});
    });
    frame_.emit(host::Assign{{.symbols = {done}}, {.dims = {0}}});
    frame_.emit(host::Loop{at_most(done, op.length - 1)}, {{}, step});
    alias(make_join(carried(node.results), node.binds), carried(body.params));
  }

  const ModuleContext& context_;
  const Function& function_;
  const bool is_entry_;
  const Fusion fusion_{function_, context_.machine};
  const Lifetimes lifetimes_{fusion_, is_entry_};
  const Donations donations_ = is_entry_ ? context_.donations : Donations();
  const std::unordered_map<const Node*, Overwrite> overwrites_ =
      plan_overwrites(fusion_, lifetimes_, donations_);
  Frame frame_{fusion_, lifetimes_, context_.weights};
  OverflowFlags overflows_{frame_, function_, lifetimes_};
  std::optional<EntryBoundary> entry_;
};

}  // namespace

void add_host_function(const ModuleContext& context, const Function& function) {
  context.program.functions.push_back(HostCoder(context, function).run());
}

}  // namespace minitvm::lower
