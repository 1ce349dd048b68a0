#include "backend/lower/weights.h"

#include <algorithm>

#include "backend/lower/arena.h"
#include "support/base/checked.h"

namespace minitvm::lower {
namespace {

constexpr host::Slot kBlob{};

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

int64_t WeightPlan::place(const Tensor& constant) {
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

host::Program WeightPlan::empty_program() {
  host::Program program{.functions = {{"weights"}}, .sites = {{"pack"}}};
  add_input(program, kBlob);
  return program;
}

host::Address WeightPlan::address(const Source& source) {
  if (const auto* offset = std::get_if<int64_t>(&source)) return {kBlob, *offset};
  const auto& tensor = std::get<Tensor>(source);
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
