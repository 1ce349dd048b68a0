#include "backend/lower/weights.h"

#include <algorithm>

#include "backend/lower/arena.h"
#include "support/base/checked.h"
#include "support/base/hash.h"

namespace minitvm::lower {
namespace {

constexpr host::Slot kBlob{0};
constexpr host::Slot kShared{1};

void add_input(host::Program& program, host::Slot slot) {
  const int64_t index = std::ssize(program.inputs);
  program.inputs.push_back({std::to_string(index), DataType::UInt8, {"bytes"}});
  program.functions[0].body.push_back({host::Argument{slot, index, {Symbol("bytes")}}});
}

Ints key_of(const std::vector<host::Address>& addresses) {
  Ints key;
  for (const auto& [slot, offset] : addresses) {
    append(key, {static_cast<int64_t>(slot), offset.constant_term()});
  }
  return key;
}

}  // namespace

int64_t SharedConstants::place(const Tensor& constant) {
  const auto [known, is_unseen] =
      seen_.try_emplace({constant.data(), constant.bytes()}, 0, constant);
  if (!is_unseen) return known->second.first;
  const auto [entry, is_new] =
      offsets_by_digest_.try_emplace(digest(constant.data(), constant.bytes()), bytes_);
  if (is_new) {
    placed_.emplace_back(bytes_, constant);
    bytes_ = checked_add(bytes_, round_up(constant.bytes(), kAlignment));
  }
  return known->second.first = entry->second;
}

Tensor SharedConstants::blob() const {
  Tensor all(DataType::UInt8, {bytes_});
  for (const auto& [offset, constant] : placed_) {
    std::copy_n(static_cast<const char*>(constant.data()), constant.bytes(),
                static_cast<char*>(all.data()) + offset);
  }
  return all;
}

WeightPlan::WeightPlan(SharedConstants* shared) : shared_(shared) {
  if (packs_at_run_time()) {
    program.functions[0].body = {{host::Weights{kBlob, true}}, {host::Weights{kShared}}};
  } else {
    add_input(program, kBlob);
  }
}

int64_t WeightPlan::place(const Tensor& constant) {
  if (packs_at_run_time()) return shared_->place(constant);
  const host::Address from = address(constant);
  const auto [entry, is_new] = offsets_.try_emplace({"", key_of({from})});
  if (is_new) {
    entry->second = reserve(constant.bytes());
    program.functions[0].body.push_back(
        {host::Copy{{kBlob, entry->second}, from, constant.bytes()}});
  }
  return entry->second;
}

int64_t WeightPlan::place(const kernel::Nest& nest, const std::vector<Source>& sources) {
  auto addresses = map_each(sources, [&](const Source& source) { return address(source); });
  const auto [entry, is_new] = offsets_.try_emplace({nest.name, key_of(addresses)});
  if (is_new) {
    entry->second = reserve(kernel::bytes_of(nest.params.back()).constant_term());
    addresses.push_back({kBlob, entry->second});
    const size_t index =
        std::ranges::find(program.nests, nest.name, &kernel::Nest::name) - program.nests.begin();
    if (index == program.nests.size()) program.nests.push_back(nest);
    program.functions[0].body.push_back({host::Launch{index, {addresses}, 0}});
  }
  return entry->second;
}

host::Address WeightPlan::address(const Source& source) {
  if (const auto* offset = std::get_if<int64_t>(&source)) return {kBlob, *offset};
  const auto& tensor = std::get<Tensor>(source);
  if (packs_at_run_time()) return {kShared, shared_->place(tensor)};
  const auto [entry, is_new] = slots_.try_emplace({tensor.data(), tensor.bytes()},
                                                  static_cast<host::Slot>(slots_.size() + 1));
  if (is_new) {
    add_input(program, entry->second);
    constants.push_back(tensor);
  }
  return {entry->second};
}

int64_t WeightPlan::reserve(int64_t size) {
  starts.push_back(bytes);
  return std::exchange(bytes, checked_add(bytes, round_up(size, kAlignment)));
}

}  // namespace minitvm::lower
