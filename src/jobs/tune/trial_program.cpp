#include "jobs/tune/trial_program.h"

#include <map>

#include "backend/lower/arena.h"
#include "backend/schedule/apply.h"
#include "jobs/tune/task.h"
#include "support/base/checked.h"

namespace minitvm::tuning {

host::Program trial_program(const kernel::Kernel& kernel, const std::vector<kernel::Nest>& nests) {
  using kernel::Buffer;
  using kernel::Role;
  host::Program program{.sites = {{"trial"}}, .workspace_bytes = -1};
  host::Code code;
  const auto receive = [&](const std::string& name) {
    const int64_t index = std::ssize(program.inputs);
    const auto slot = static_cast<host::Slot>(index);
    program.inputs.push_back({name, DataType::UInt8, {"bytes"}});
    code.push_back({host::Argument{slot, index, {Symbol("bytes")}}});
    return slot;
  };
  const host::Slot numbers = receive("numbers");
  const host::Slot weights = receive("weights");
  std::map<Buffer, host::Address> given;
  for (const Buffer& param : kernel.params) given[param] = {receive(param->name)};
  // Only inputs that are declared as state are copied back from a GPU.
  program.state = {{kWeightsInput}};
  for (const Buffer& param : kernel.params) {
    if (is_written(param)) program.state.push_back({static_cast<size_t>(given[param].slot)});
  }
  const auto workspace = static_cast<host::Slot>(program.inputs.size());

  const Symbol phase("phase");
  int64_t offset = 0;
  for (const Symbol& symbol : joined({phase}, all_sizes(kernel))) {
    code.push_back({host::ReadScalar{symbol, {numbers, offset}, DataType::Int64}});
    offset += sizeof(int64_t);
  }

  int64_t weight_bytes = 0;
  const auto among_weights = [&](const Buffer& buffer) {
    const int64_t bytes = round_up(bytes_of(buffer).constant_term(), lower::kAlignment);
    return host::Address{weights, std::exchange(weight_bytes, weight_bytes + bytes)};
  };
  const kernel::Buffers prepared = schedule::prepared_buffers(nests);
  lower::Arena arena;
  std::map<Buffer, host::Address> placed;
  host::Code prepare;
  host::Code run;
  for (kernel::Nest nest : nests) {
    const bool is_prepared = contains(prepared, nest.params.back());
    for (const Buffer& buffer : nest.params) {
      if (placed.contains(buffer)) continue;
      if (contains(prepared, buffer)) {
        placed[buffer] = among_weights(buffer);
      } else if (buffer->role == Role::Local) {
        placed[buffer] = {workspace, arena.offset(arena.acquire(bytes_of(buffer)))};
      } else if (buffer->role == Role::Constant && !is_prepared) {
        placed[buffer] = among_weights(buffer);
        prepare.push_back({host::Copy{placed[buffer], given[buffer], bytes_of(buffer)}});
      }
    }
    const auto address = [&](const Buffer& buffer) {
      return placed.contains(buffer) ? placed[buffer] : given.at(buffer);
    };
    const host::Sent arguments{map_each(nest.params, address), to_dims(nest.sizes)};
    (is_prepared ? prepare : run).push_back({host::Launch{program.nests.size(), arguments, 0}});
    nest.name = "trial." + nest.name;
    program.nests.push_back(std::move(nest));
  }
  const Dim workspace_bytes = arena.finish(code);
  code.push_back({host::Workspace{workspace, workspace_bytes}});
  code.push_back(
      {host::Branch{at_most(phase, static_cast<int64_t>(Phase::Prepare))}, {prepare, run}});
  program.inputs[kWeightsInput].shape = {weight_bytes};
  program.functions = {{.name = "main", .body = std::move(code)}};
  return program;
}

}  // namespace minitvm::tuning
