// A nest's loops mean the same on a GPU as on a CPU, so this file starts from the same nests. The
// loops around the thread loops are run by all of a block's threads together. Each statement inside
// those is called a region:
//
//   for each K block:
//     for thread.x < 256: copy a tile of A                # a region
//     for thread.y < 16, thread.x < 16: multiply          # another
//
// Each region's thread loops are replaced by coordinates that are computed from the one thread
// index. Regions may divide the threads differently, so a tile can be fetched in one pattern and
// used in another. A region without thread loops runs on the first thread.

#include "backend/schedule/device/threads.h"

#include <algorithm>
#include <map>

#include "backend/schedule/device/storage.h"
#include "backend/schedule/device/tensor_cores.h"
#include "backend/schedule/plan.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A multiprocessor has this many bytes of registers. Larger arrays would lie in slow memory.
constexpr int64_t kRegisterBytes = 256 << 10;

bool is_thread_loop(const Stmt& stmt) {
  return stmt.as<For>() != nullptr && is_thread(stmt.as<For>()->mode);
}

bool has_threads(const Stmt& stmt) {
  return is_thread_loop(stmt) || std::ranges::any_of(stmt.body, has_threads);
}

void find_regions(Block& block, std::vector<Stmt*>& regions) {
  for (Stmt& stmt : block) {
    if (is_thread_loop(stmt) || !has_threads(stmt)) {
      regions.push_back(&stmt);
    } else {
      find_regions(stmt.body, regions);
    }
  }
}

int64_t thread_count(const Stmt& region, const Device& device) {
  Dim count = 1;
  for (const Symbol& variable : thread_variables(region)) {
    if (!variable.extent().as_constant()) {
      refuse("the extent of {} is not constant; split it first", variable.name());
    }
    count *= variable.extent();
    if (count.constant_term() > device.max_threads) {
      refuse("with {}, a block has {} threads, and the device allows {}", variable.name(),
             count.constant_term(), device.max_threads);
    }
  }
  return count.constant_term();
}

CrossRegionBuffers passed_between(const std::vector<Stmt*>& regions, const Buffers& locals,
                                  const Device& device) {
  std::map<Buffer, std::vector<const Stmt*>> users;
  for (const Stmt* region : regions) {
    const Uses uses = uses_of(*region);
    for (const Buffer& local : locals) {
      if (uses.read.contains(local) || uses.written.contains(local)) {
        users[local].push_back(region);
      }
    }
  }
  CrossRegionBuffers passed;
  const auto count = [&](const Stmt* region) { return thread_count(*region, device); };
  for (const auto& [local, some] : users) {
    if (some.size() > 1) passed[local] = std::ranges::max(map_each(some, count));
  }
  return passed;
}

/// A buffer that is written and read within one region is private to each thread, so threads cannot
/// fill it together.
void expect_not_cooperative(const Stmt& region, const Buffers& own) {
  const Symbols threads = thread_variables(region);
  for_each_stmt(region.body, [&](const Stmt& stmt) {
    const auto* store = stmt.as<Store>();
    if (store == nullptr || !contains(own, store->target.buffer)) return;
    for (const Symbol& thread : threads) {
      if (!mentions(store->target.position(), thread)) continue;
      refuse("{} is bound to threads, so {} must be computed outside its consumer's thread loops",
             thread.name(), store->target.buffer->name);
    }
  });
}

Block without_thread_loops(const Block& block) {
  Block result;
  for (const Stmt& stmt : block) {
    if (is_thread_loop(stmt)) {
      append(result, without_thread_loops(stmt.body));
    } else {
      result.push_back({stmt.kind, without_thread_loops(stmt.body)});
    }
  }
  return result;
}

Stmt distribute(const Stmt& region, const Symbol& thread) {
  const Symbols variables = thread_variables(region);
  const Dims extents = map_each(variables, std::mem_fn(&Symbol::extent));
  if (product(extents) == 0) return {When{{-1}}};
  const Dims coordinates = unflatten(thread, extents);
  Substitution values;
  for (size_t i = 0; i < variables.size(); ++i) values.emplace(variables[i], coordinates[i]);
  return {When{at_most(thread, product(extents) - 1)},
          substitute(without_thread_loops({region}), values)};
}

int64_t total_bytes(const Buffers& buffers) {
  constexpr int64_t kAlignment = 16;
  Dim bytes;
  for (const Buffer& buffer : buffers) bytes += ceildiv(bytes_of(buffer), kAlignment) * kAlignment;
  return bytes.constant_term();
}

void expect_room(const Nest& nest, const Device& device) {
  const auto names = [](const Buffers& buffers) {
    return join(map_each(buffers, [](const Buffer& buffer) { return buffer->name; }));
  };
  if (total_bytes(nest.shared) > device.shared_bytes) {
    refuse("a block needs {} bytes of shared memory for {}, and the device has {}",
           total_bytes(nest.shared), names(nest.shared), device.shared_bytes);
  }
  const int64_t own = total_bytes(nest.locals) * nest.thread->extent().constant_term();
  if (own > kRegisterBytes) {
    refuse("a block's threads need {} bytes of their own for {}, and the device has {}", own,
           names(nest.locals), kRegisterBytes);
  }
}

}  // namespace

Symbols thread_variables(const Stmt& stmt) {
  Symbols variables;
  for (const LoopMode axis : {LoopMode::ThreadZ, LoopMode::ThreadY, LoopMode::ThreadX}) {
    const std::function<void(const Stmt&)> visit = [&](const Stmt& next) {
      const auto* loop = next.as<For>();
      if (loop != nullptr && loop->mode == axis && loop->extent != 1 &&
          !contains(variables, loop->variable)) {
        variables.push_back(loop->variable);
      }
      for (const Stmt& inside : next.body) visit(inside);
    };
    visit(stmt);
  }
  return variables;
}

Nest for_one_thread(Nest nest, const Machine& machine, const TensorizedLoops& tensorized) {
  const Device& device = machine.device.value();
  fix_sizes(nest);
  std::vector<Stmt*> regions;
  find_regions(nest.body, regions);
  CrossRegionBuffers passed = passed_between(regions, nest.locals, device);
  Buffers own = nest.locals;
  std::erase_if(own, [&](const Buffer& local) { return passed.contains(local); });

  int64_t threads = 1;
  for (const Stmt* region : regions) {
    expect_not_cooperative(*region, own);
    threads = std::max(threads, thread_count(*region, device));
  }
  // PoCL 3.1 compiles a block of two threads in another way, which aborts on some barriers.
  if (threads == 2 && device.api == Device::Api::OpenCl && !passed.empty()) threads = 3;
  nest.thread = Symbol::index("thread", threads);
  std::vector<Operands> operands;
  for (Stmt* region : regions) {
    append(operands, use_tensor_cores(*region, tensorized, machine));
    *region = distribute(*region, *nest.thread);
  }
  nest.body = unroll(nest.body);
  if (threads == 1) passed.clear();
  place_locals(nest, passed);
  for (const Operands& each : operands) expect_scopes(each, nest);
  add_barriers(nest);
  if (device.api == Device::Api::OpenCl) make_barriers_unconditional(nest);
  expect_room(nest, device);
  return nest;
}

}  // namespace minitvm::schedule
