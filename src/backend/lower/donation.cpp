#include "backend/lower/donation.h"

#include <algorithm>

#include "support/base/error.h"

namespace minitvm::lower {
namespace {

using namespace kernel;

/// Rewrites a kernel to write an output over one of its inputs, if that gives the same result.
std::optional<FusedKernel> over_input(FusedKernel fused, ir::Value output, ir::Value input) {
  const size_t position = index_of(fused.inputs, input);
  if (position == fused.inputs.size()) return fused;

  Kernel& kernel = fused.kernel;
  const Buffer old = kernel.params[position];
  Stage& root = kernel.stages.back();
  const size_t which = index_of(fused.outputs, output);
  Access& target = which == 0 ? root.target : root.others[which - 1].target;
  const Buffer out = target.buffer;
  if (root.combiner || axes_of_kind(root.axes, AxisKind::Spatial).size() != root.axes.size()) {
    return std::nullopt;
  }
  for (const Stage& stage : kernel.stages) {
    for (const Access& access : loads_of(stage)) {
      const bool is_here = &stage == &root && access.position() == root.target.position();
      if (access.buffer == old && !is_here) return std::nullopt;
    }
  }
  // The loads must go through the output, since generated code assumes that inputs never change.
  target.buffer = make_buffer(out->name, Role::Updated, out->dtype, out->shape);
  replace_reads(root, old, [&](const Dims&) { return load(target.buffer, target.index); });
  std::ranges::replace(kernel.params, out, target.buffer);
  kernel.params.erase(kernel.params.begin() + static_cast<ptrdiff_t>(position));
  std::erase(fused.inputs, input);
  verify(kernel);
  return fused;
}

/// Gives the value in whose memory this one may lie, by following updates backwards.
ir::Value before_updates(const Fusion& fusion, ir::Value value) {
  value = fusion.storage(value);
  const ir::Node* node = fusion.definition(value);
  if (node == nullptr) return value;
  if (node->is<ir::Scatter, ir::UpdateSlice>()) return before_updates(fusion, node->operands[0]);
  const size_t i = index_of(node->results, value);
  if (const scalar::ScalarNest* nest = fusion.scalar_nest(*node)) {
    const std::optional<ir::Value>& old = nest->updated[i];
    return old ? before_updates(fusion, *old) : value;
  }
  const auto source_in = [&](const ir::Region& body) {
    return before_updates(fusion, body.results[i]);
  };
  if (node->is<ir::If>()) {
    const ir::Value source = source_in(node->regions[0]);
    return source == source_in(node->regions[1]) ? source : value;
  }
  const bool is_carried = node->is<ir::While>() ||
                          (node->is<ir::Scan>() && std::cmp_less(i, node->as<ir::Scan>()->carries));
  const bool stays =
      is_carried && source_in(node->regions.back()) == node->regions.back().params[i];
  return stays ? before_updates(fusion, node->operands[i]) : value;
}

}  // namespace

bool is_updated_in_place(const Fusion& fusion, const Donation& donation) {
  const ir::Region& body = fusion.function().body;
  const ir::Value result = fusion.storage(body.results[donation.output]);
  const ir::Value input = body.params[donation.input];
  return result != input && before_updates(fusion, result) == input;
}

bool is_donated(const Donations& donations, size_t output) {
  return std::ranges::find(donations, output, &Donation::output) != donations.end();
}

std::unordered_map<const ir::Node*, Overwrite> plan_overwrites(const Fusion& fusion,
                                                               const Lifetimes& lifetimes,
                                                               const Donations& donations) {
  std::unordered_map<const ir::Node*, Overwrite> overwrites;
  if (donations.empty()) return overwrites;
  const ir::Function& function = fusion.function();
  const ir::Region& body = function.body;
  // Nodes lie in order in one array, so their addresses say which runs first.
  std::unordered_map<ir::Value, const ir::Node*> last_reader;
  for (const ir::Node& node : body.nodes) {
    for (const ir::Value value : lifetimes.used(node)) last_reader[value] = &node;
  }
  for (const ir::Value result : body.results) {
    last_reader[fusion.storage(result)] = body.nodes.data() + body.nodes.size();
  }

  for (const Donation& donation : donations) {
    const ir::Value input = body.params.at(donation.input);
    const ir::Value result = body.results.at(donation.output);
    ensure(function.type(input) == function.type(result), "a donation changes its type");
    const ir::Value made = fusion.storage(result);
    const Placement& placement = fusion.placement(made);
    const ir::Node* root = fusion.definition(
        placement.form == Form::AlsoStored ? placement.only_reader.value_or(made) : made);
    const FusedKernel* fused = root != nullptr ? lifetimes.kernel(*root) : nullptr;
    // An input that escapes may still be read under another name.
    if (fused == nullptr || fused->updated || lifetimes.escapes(input)) continue;
    if (last_reader.contains(input) && last_reader[input] > root) continue;
    Overwrite& overwrite = overwrites.try_emplace(root, Overwrite{*fused}).first->second;
    if (overwrite.donations.contains(made)) continue;
    if (auto kernel = over_input(overwrite.kernel, made, input)) {
      overwrite.kernel = std::move(*kernel);
      overwrite.donations.emplace(made, &donation);
    }
  }
  return overwrites;
}

}  // namespace minitvm::lower
