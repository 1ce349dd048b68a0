#include "backend/lower/entry.h"

#include <algorithm>

#include "graph/ir/infer.h"
#include "support/base/error.h"

namespace minitvm::lower {

using namespace ir;
using host::Address;

EntryBoundary::EntryBoundary(Frame& frame, const Fusion& fusion, const Lifetimes& lifetimes,
                             const Donations& donations)
    : frame_(frame), fusion_(fusion), donations_(donations) {
  for (size_t i = 0; i < function_.body.results.size(); ++i) {
    if (is_donated(donations_, i)) continue;
    const Value result = function_.body.results[i];
    undelivered_.emplace(fusion_.storage(result), Output{result, std::ssize(undelivered_)});
  }
  find_updates_of_outputs(lifetimes);
}

/// An output that is scattered into zeros, as an embedding's gradient is, then needs no copy.
void EntryBoundary::find_updates_of_outputs(const Lifetimes& lifetimes) {
  std::map<Value, int> uses;
  std::map<Value, const FusedKernel*> makers;
  for (const Node& node : function_.body.nodes) {
    for (const Value value : lifetimes.used(node)) ++uses[value];
    if (const FusedKernel* kernel = lifetimes.kernel(node)) makers[kernel->outputs[0]] = kernel;
  }
  for (const Value result : function_.body.results) ++uses[fusion_.storage(result)];
  for (const auto& [stored, output] : undelivered_) {
    Values updates;
    Value first = stored;
    bool is_private = true;
    while (is_private && makers.contains(first) && makers[first]->updated) {
      updates.push_back(first);
      first = fusion_.storage(makers[first]->updated.value());
      is_private = uses[first] == 1;
    }
    const auto is_known = [&](const Dim& extent) { return frame_.is_known_at_entry(extent); };
    if (is_private && !updates.empty() && makers.contains(first) &&
        std::ranges::all_of(function_.type(output.result).shape, is_known)) {
      updates_[first] = updates;
    }
  }
}

void EntryBoundary::receive_arguments(const Module& module) {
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
    frame_.check(fits, fmt::format("input '{}'", module.inputs[i].name));
  }
}

Owned EntryBoundary::lend_state() {
  Owned owned;
  for (const Donation& donation : donations_) {
    if (!is_updated_in_place(fusion_, donation)) continue;
    const Value input = function_.body.params[donation.input];
    const Address callers = lent_[donation.input] = frame_.address(input);
    const host::Slot slot = frame_.bind_counted({input})[0];
    frame_.emit(host::Assign{{{slot}}, {{callers}}});
    frame_.emit(host::Lend{slot, donation.only_appends});
    owned.insert(input);
  }
  return owned;
}

Address EntryBoundary::allocate(Value value) {
  const Values updates = updates_.contains(value) ? updates_.at(value) : Values();
  const std::optional<Address> callers = allocate_as_result(updates.empty() ? value : updates[0]);
  if (!callers) return frame_.allocate(value);
  if (updates.empty()) return *callers;
  for (const Value earlier : joined(part(updates, 1), {value})) {
    frame_.emit(host::Assign{{{frame_.bind_external(earlier)}}, {{*callers}}});
  }
  updated_in_output_.insert(updates.begin(), updates.end());
  return *callers;
}

std::optional<Address> EntryBoundary::allocate_as_result(Value value) {
  for (auto [output, end] = undelivered_.equal_range(value); output != end; ++output) {
    const auto [result, index] = output->second;
    const Dims& shape = function_.type(result).shape;
    const auto is_known = [&](const Dim& extent) { return frame_.is_known_at_entry(extent); };
    if (frame_.bytes(result) == frame_.bytes(value) &&
        (result == value || std::ranges::all_of(shape, is_known))) {
      const host::Slot slot = frame_.bind_external(value);
      frame_.emit(host::Result{slot, index, shape});
      undelivered_.erase(output);
      return Address{slot};
    }
  }
  return std::nullopt;
}

void EntryBoundary::deliver_results() {
  for (const auto& [stored, output] : undelivered_) {
    const auto [result, index] = output;
    const host::Slot slot = frame_.new_slot();
    frame_.emit(host::Result{slot, index, function_.type(result).shape});
    frame_.emit(host::Copy{{slot}, frame_.address(result), frame_.bytes(result)});
  }
  deliver_donated_results();
}

void EntryBoundary::deliver_donated_results() {
  std::vector<host::WriteBack> copies;
  std::vector<Frame::Place> held;
  for (const Donation& donation : donations_) {
    const Value input = function_.body.params[donation.input];
    const Value result = fusion_.storage(function_.body.results[donation.output]);
    if (overwritten_.contains(donation.output) || result == input) continue;
    const bool is_lent = lent_.contains(donation.input);
    host::WriteBack& copy = copies.emplace_back(
        host::WriteBack{is_lent ? lent_.at(donation.input) : frame_.address(input),
                        frame_.address(result), frame_.bytes(input)});
    // A result that no kernel made afresh may lie in another input, which one of these copies is
    // about to overwrite. It is set aside first.
    const Node* node = fusion_.definition(result);
    if (!is_lent && (node == nullptr || is_host_node(*node) || node->is<Scatter, UpdateSlice>())) {
      const Address aside = held.emplace_back(frame_.acquire(copy.bytes)).address;
      frame_.emit(host::Copy{aside, std::exchange(copy.from, aside), copy.bytes});
    }
  }
  for (const host::WriteBack& copy : copies) frame_.emit(copy);
  for (const Frame::Place& place : held) frame_.release(place);
}

}  // namespace minitvm::lower
