// A region owns its parameters and what its nodes produce, and gives each up at its last use.
// Where that use keeps the value, the reference moves with it; so a loop's carry or the target of
// a scatter usually has one reference, and is updated where it lies.

#include "backend/lower/host_code.h"

#include <algorithm>
#include <functional>
#include <map>

#include "backend/lower/frame.h"
#include "backend/lower/launches.h"
#include "graph/ir/infer.h"
#include "support/base/error.h"

namespace minitvm::lower {
namespace {

using namespace ir;
using host::Address;
using host::Code;
using host::Received;
using host::Sent;

/// What a pack's maker and its reader must agree on, such as "(float32[_, _], pack)".
std::string layout_of(const Types& types) {
  const Dim any = Symbol("_");
  return to_string(with_extents(types, Dims(extents_of(types).size(), any)));
}

Symbols fresh_symbols(size_t count) {
  return map_each(sequence(0, count), [](int64_t) { return Symbol("n"); });
}

class HostCoder {
 public:
  HostCoder(const Shared& shared, const Function& function)
      : shared_(shared), function_(function), is_entry_(&function == &shared.module.entry()) {
    if (is_entry_) find_ports();
  }

  host::Function run() {
    host::Function made{function_.name};
    const Region& body = function_.body;
    Code checks;
    const Code work = capture([&] {
      overflows_.clear();
      if (is_entry_) {
        checks = capture([&] { receive_arguments(); });
        region(body, {}, [&](Owned& owned) { deliver_results(owned); });
        return;
      }
      made.params = {frame_.bind_counted(body.params), body.binds};
      region(body, {body.params.begin(), body.params.end()}, [&](Owned& owned) {
        made.results = {frame_.hand_over(body.results, owned),
                        extents_of(function_.types_of(body.results))};
        frame_.drop(owned);
      });
    });
    made.body = capture([&] {
      append(*frame_.code, checks);
      // These come before the arena is sized, since they may be what keeps its sizes sane.
      for (const Node& node : body.nodes) {
        if (is_checked_at_entry(node)) check(*node.as<Require>(), node.source);
      }
      const auto [bytes, arena] = frame_.finish();
      if (is_entry_) {
        frame_.emit(frame_.arena().as_workspace(arena, bytes));
        shared_.program.workspace_bytes = bytes.as_constant().value_or(-1);
      } else {
        frame_.emit(host::Allocate{arena, bytes});
      }
      append(*frame_.code, work);
      if (!is_entry_) frame_.emit(host::Release{arena});
    });
    return made;
  }

 private:
  Code capture(const std::function<void()>& emit) {
    Code code;
    Code* const outer = std::exchange(frame_.code, &code);
    emit();
    frame_.code = outer;
    return code;
  }

  /// `finish` gets what is still owned at the end, and must pass it on or drop it.
  void region(const Region& body, Owned owned, const std::function<void(Owned&)>& finish) {
    std::unordered_map<Value, size_t> last_use;
    for (size_t i = 0; i < body.nodes.size(); ++i) {
      for (const Value value : lifetimes_.used(body.nodes[i])) last_use[value] = i;
    }
    for (const Value result : body.results) last_use[fusion_.storage(result)] = SIZE_MAX;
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
      adopt({node.results.begin(), node.results.end()});
    }
    overflows_.report();
    finish(owned);
  }

  void lower(const Node& node, Owned& dying) {
    // An infinity must not get as far as deciding a size or a branch.
    if (node.is<Read, Call, If, While, Scan>()) overflows_.report();
    std::visit(Overloaded{
                   [&](const Require& op) { check(op, node.source); },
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

  // ---- The entry function's boundary

  /// An output that is not donated, and its place among those.
  struct Port {
    Value result;
    int64_t index;
  };

  void find_ports() {
    std::set<size_t> donated;
    for (const Donation& donation : donations_) donated.insert(donation.output);
    for (size_t i = 0; i < function_.body.results.size(); ++i) {
      if (donated.contains(i)) continue;
      const Value result = function_.body.results[i];
      undelivered_.emplace(fusion_.storage(result), Port{result, std::ssize(undelivered_)});
    }
  }

  void receive_arguments() {
    const Types& declared = function_.signature.params;
    Types given = with_extents(declared, to_dims(fresh_symbols(extents_of(declared).size())));
    for (size_t i = 0; i < given.size(); ++i) {
      frame_.emit(host::Argument{frame_.bind_external(function_.body.params[i]),
                                 static_cast<int64_t>(i), bare_symbols({given[i]})});
    }
    const Substitution sizes = match(function_.body.binds, declared, given);
    for (const auto& [symbol, size] : sizes) {
      frame_.emit(host::Assign{{.symbols = {symbol}}, {.dims = {size}}});
    }
    for (size_t i = 0; i < given.size(); ++i) {
      Require fits = equal_extents(given[i].shape, substitute(declared[i].shape, sizes),
                                   "it has the shape {}, and the model takes {}");
      for (const Symbol& size : bare_symbols({declared[i]})) {
        fits.condition = fits.condition &
                         at_most(std::max<int64_t>(size.range().low, 0), sizes.at(size)) &
                         at_most(sizes.at(size), size.range().high);
      }
      if (!as_constants(declared[i].shape))
        fits.message += ", which is " + to_string(declared[i].shape);
      check(fits, fmt::format("input '{}'", shared_.module.inputs[i].name));
    }
  }

  /// Room for a value, which is the caller's own memory if the value is an output.
  Address allocate(Value value) {
    for (auto [port, end] = undelivered_.equal_range(value); port != end; ++port) {
      const auto [result, index] = port->second;
      const Dims& shape = function_.type(result).shape;
      const auto is_known = [&](const Dim& extent) { return frame_.is_known_at_entry(extent); };
      if (frame_.bytes(result) == frame_.bytes(value) &&
          (result == value || std::ranges::all_of(shape, is_known))) {
        const host::Slot slot = frame_.bind_external(value);
        frame_.emit(host::Result{slot, index, shape});
        undelivered_.erase(port);
        return {slot};
      }
    }
    return frame_.allocate(value);
  }

  void deliver_results(const Owned& owned) {
    for (const auto& [stored, port] : undelivered_) {
      const auto [result, index] = port;
      const host::Slot slot = frame_.new_slot();
      frame_.emit(host::Result{slot, index, function_.type(result).shape});
      frame_.emit(host::Copy{{slot}, frame_.address(result), frame_.bytes(result)});
    }
    deliver_donated_results();
    frame_.drop(owned);
  }

  void deliver_donated_results() {
    std::vector<host::Copy> copies;
    std::vector<Frame::Place> held;
    for (const Donation& donation : donations_) {
      const Value input = function_.body.params[donation.input];
      const Value result = fusion_.storage(function_.body.results[donation.output]);
      if (overwritten_.contains(donation.output) || result == input) continue;
      host::Copy& copy = copies.emplace_back(
          host::Copy{frame_.address(input), frame_.address(result), frame_.bytes(input)});
      // What no kernel made may be an input, which another of these copies is about to replace.
      if (const Node* node = fusion_.definition(result); node == nullptr || is_host_node(*node)) {
        const Address aside = held.emplace_back(frame_.acquire(copy.bytes)).address;
        frame_.emit(host::Copy{aside, std::exchange(copy.from, aside), copy.bytes});
      }
    }
    for (const host::Copy& copy : copies) frame_.emit(copy);
    for (const Frame::Place& place : held) frame_.release(place);
  }

  // ---- Straight-line nodes

  void launch(const Node& node, Owned& dying) {
    const auto overwrite = overwrites_.find(&node);
    const bool overwrites = overwrite != overwrites_.end();
    const FusedKernel& fused = overwrites ? overwrite->second.kernel : *lifetimes_.kernel(node);
    const ScheduledKernel& scheduled = shared_.kernels.add(fused, fusion_);
    const Value result = node.results[0];
    Address out;
    if (overwrites) {
      out = {frame_.bind_external(result)};
      frame_.emit(host::Assign{{{out.slot}}, {{frame_.address(overwrite->second.input)}}});
      overwritten_.insert(overwrite->second.output);
    } else if (fused.updated) {
      const auto old = frame_.hand_over({*fused.updated}, dying, fused.inputs);
      out = {frame_.bind_counted({result})[0]};
      frame_.emit(host::Assign{{{out.slot}}, {old}});
      frame_.emit(host::MakeUnique{out.slot, frame_.bytes(result)});
    } else {
      out = allocate(result);
    }
    shared_.program.sites.push_back({scheduled.name, fused.sources});
    emit_launches(frame_, fused, scheduled, out, shared_.program.sites.size() - 1, overflows_);
  }

  bool is_checked_at_entry(const Node& node) const {
    const auto* op = node.as<Require>();
    return op != nullptr &&
           std::ranges::all_of(joined(op->shown, {op->condition.slack}),
                               [&](const Dim& dim) { return frame_.is_known_at_entry(dim); });
  }

  void check(const Require& op, const std::string& source) {
    if (!always(op.condition)) frame_.emit(host::Check{op.condition, source, op.message, op.shown});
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

  void unpack(const Node& node) {
    const Types types = function_.types_of(node.results);
    const Received fields{frame_.bind_counted(node.results),
                          fresh_symbols(extents_of(types).size())};
    const Code full = capture([&] {
      frame_.emit(host::ReadPack{slot(node.operands[0]), node.source, layout_of(types), fields});
      const Types found = with_extents(types, to_dims(fields.symbols));
      assign_sizes(node.binds, types, found);
      check(equal_extents(extents_of(found), extents_of(types),
                          "the pack's fields have the extents {}, not {}"),
            node.source);
      for (const host::Slot field : fields.slots) frame_.emit(host::Retain{field});
    });
    const Code null = capture([&] {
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
    const Function& callee = shared_.module.function(op.callee);
    const Sent arguments{
        frame_.hand_over(node.operands, dying),
        sizes(callee.body.binds, callee.signature.params, function_.types_of(node.operands))};
    const Received results{frame_.bind_counted(node.results),
                           fresh_symbols(extents_of(op.types).size())};
    frame_.emit(host::Call{static_cast<size_t>(&callee - shared_.module.functions.data()),
                           arguments, results});
    assign_sizes(node.binds, op.types, with_extents(op.types, to_dims(results.symbols)));
  }

  // ---- Control

  static Dims sizes(const Symbols& symbols, const Types& pattern, const Types& actual) {
    return substitute(to_dims(symbols), match(symbols, pattern, actual));
  }

  void assign_sizes(const Symbols& symbols, const Types& pattern, const Types& actual) {
    if (symbols.empty()) return;
    frame_.emit(host::Assign{{.symbols = symbols}, {.dims = sizes(symbols, pattern, actual)}});
  }

  /// Values that control flow arrives at, with the symbols that they bind.
  struct Join {
    Received variables;
    Types types;
  };

  Join make_join(const Values& values, const Symbols& binds) {
    return {{frame_.bind_counted(values), binds}, function_.types_of(values)};
  }

  void assign(const Join& to, const Values& values, std::vector<Address> addresses) {
    const Dims dims = sizes(to.variables.symbols, to.types, function_.types_of(values));
    frame_.emit(host::Assign{to.variables, {std::move(addresses), dims}});
  }

  /// Moves values to a join. The rest of `owned` goes first, as its slots may be the join's.
  void jump(const Join& to, const Values& values, Owned& owned) {
    std::vector<Address> addresses = frame_.hand_over(values, owned);
    frame_.drop(owned);
    assign(to, values, std::move(addresses));
  }

  void rename(const Join& to, const Values& values) {
    assign(to, values, map_each(values, [&](Value value) { return frame_.address(value); }));
  }

  void branch(const Node& node, Owned& dying) {
    const Condition condition = is_true(node.operands[0]);
    const Join results = make_join(node.results, node.binds);
    // Each branch inherits the references that end here, and so may update in place.
    Owned inherited = dying;
    std::erase_if(inherited, [&](Value value) { return !lifetimes_.escapes(value); });
    for (const Value value : inherited) dying.erase(value);
    frame_.emit(host::Branch{condition}, map_each(node.regions, [&](const Region& body) {
                  return capture([&] {
                    region(body, inherited,
                           [&](Owned& owned) { jump(results, body.results, owned); });
                  });
                }));
  }

  void loop(const Node& node, Owned& dying) {
    const Region& test = node.regions[0];
    const Region& body = node.regions[1];
    const Join carries = make_join(body.params, body.binds);
    assign(carries, node.operands,
           frame_.hand_over(node.operands, dying, lifetimes_.borrowed(node)));
    Condition goes_on;
    const Code head = capture([&] {
      rename(make_join(test.params, test.binds), body.params);
      region(test, {}, [&](Owned& owned) {
        goes_on = is_true(test.results[0]);
        frame_.drop(owned);
      });
    });
    const Code step = capture([&] {
      region(body, {body.params.begin(), body.params.end()},
             [&](Owned& owned) { jump(carries, body.results, owned); });
    });
    frame_.emit(host::Loop{goes_on}, {head, step});
    rename(make_join(node.results, node.binds), body.params);
  }

  void scan(const Scan& op, const Node& node, Owned& dying) {
    const Region& body = node.regions[0];
    const auto carried = [&](const Values& values) { return part(values, 0, op.carries); };
    const auto stacks =
        map_each(part(node.results, op.carries), [&](Value v) { return allocate(v); });
    const Join carries = make_join(carried(body.params), body.binds);
    assign(carries, carried(node.operands),
           frame_.hand_over(carried(node.operands), dying, lifetimes_.borrowed(node)));

    const Symbol done("step");
    const auto slice = [&](const Address& whole, Value one) {
      const Dim step = op.reverse ? op.length - 1 - done : Dim(done);
      return Address{whole.slot, whole.offset + step * frame_.bytes(one)};
    };
    const Code step = capture([&] {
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
    rename(make_join(carried(node.results), node.binds), carried(body.params));
  }

  const Shared& shared_;
  const Function& function_;
  const bool is_entry_;
  const Fusion fusion_{function_};
  const Lifetimes lifetimes_{fusion_, is_entry_};
  const Donations donations_ = is_entry_ ? shared_.donations : Donations();
  const std::unordered_map<const Node*, Overwrite> overwrites_ =
      plan_overwrites(fusion_, lifetimes_, donations_);
  Frame frame_{fusion_, lifetimes_, shared_.weights};
  OverflowFlags overflows_{frame_, function_, lifetimes_};
  /// By the value that holds their elements.
  std::multimap<Value, Port> undelivered_;
  /// The donated outputs that were computed over their inputs.
  std::set<size_t> overwritten_;
};

}  // namespace

void add_host_function(const Shared& shared, const Function& function) {
  shared.program.functions.push_back(HostCoder(shared, function).run());
}

}  // namespace minitvm::lower
