// Estimates the time of loop nests on a GPU, by counting the work of one thread. A launch takes as
// long as the busiest of arithmetic, shared memory and main memory. If there are too few threads to
// hide latency, it takes as long as one thread's chain of waits instead.

#include "backend/schedule/device/cost_model.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/schedule/device/threads.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr double kDeviceCyclesPerSecond = 1.5e9;
constexpr double kMultiprocessors = 100;
/// These three are what a multiprocessor can do in a cycle.
constexpr double kLanes = 128;
constexpr double kSharedBytes = 512;  // since a warp's threads mostly read the same few
constexpr double kMemoryBytes = 32;
constexpr double kSectorBytes = 32;
constexpr double kMmaOperations = 8;
constexpr double kWaitCycles = 200;
constexpr double kDeviceLaunchSeconds = 3e-6;

/// The work of one thread.
struct Work {
  double operations = 0;
  double shared_bytes = 0;
  double memory_bytes = 0;
  double waits = 0;
};

class Counter {
 public:
  Counter(const Nest& nest, const Substitution& sizes) : nest_(nest), sizes_(sizes) {
    count(nest.body, 1);
  }

  /// Evaluates a Dim in the first iteration of every loop.
  double value(const Dim& dim, Substitution at = {}) const {
    for (const Symbol& symbol : symbols_of(dim)) {
      at.emplace(symbol, sizes_.contains(symbol) ? sizes_.at(symbol) : 0);
    }
    return static_cast<double>(substitute(dim, at).constant_term());
  }

  Work work;

 private:
  using Touched = std::set<std::pair<Buffer, uint64_t>>;

  void count(const Block& block, double times) {
    Touched touched;
    count(block, times, 1, touched);
    const auto is_far = [&](const auto& one) { return contains(nest_.params, one.first); };
    if (std::ranges::any_of(touched, is_far)) work.waits += times;
  }

  /// An element that straight-line code touches again is in a register by then, and counts once.
  void count(const Block& block, double times, double lanes, Touched& touched) {
    for (const Stmt& stmt : block) {
      if (stmt.as<DataIndex>() != nullptr && stmt.as<DataIndex>()->is_rarely_inside) continue;
      const auto* loop = stmt.as<For>();
      if (loop != nullptr && loop->mode != LoopMode::Vector) {
        count(stmt.body, times * std::max(value(loop->extent), 1.0));
        continue;
      }
      count(stmt.body, times, loop != nullptr ? value(loop->extent) : lanes, touched);
      if (stmt.as<Barrier>() != nullptr) work.waits += times / 8;
      if (stmt.as<Mma>() != nullptr) work.operations += times * kMmaOperations;
      for_each_node(stmt.as<Mma>() == nullptr ? exprs_of(stmt) : Exprs(),
                    [&](const ExprNode& node) {
                      if (!node.operands.empty()) work.operations += times * lanes;
                    });
      for (const Access& access : joined(own_loads(stmt), targets_of(stmt))) {
        if (touched.emplace(access.buffer, access.position().hash()).second) {
          touch(access, times, lanes);
        }
      }
    }
  }

  void touch(const Access& access, double times, double lanes) {
    if (contains(nest_.locals, access.buffer)) return;
    work.operations += times;
    const auto size = static_cast<double>(size_of(access.buffer->dtype));
    if (contains(nest_.shared, access.buffer)) {
      work.shared_bytes += times * size * lanes;
      return;
    }
    const Dim position = access.position();
    const double stride = std::abs(value(position, {{*nest_.thread, 1}}) - value(position));
    work.memory_bytes += times * std::clamp(stride * size, size, kSectorBytes);
  }

  const Nest& nest_;
  const Substitution& sizes_;
};

}  // namespace

Cost estimate_device_cost(const std::vector<Nest>& nests, const CostContext& context) {
  Cost cost;
  double ideal = 0;
  for (const Nest& nest : nests) {
    const Counter counter(nest, context.sizes);
    const Work& work = counter.work;
    const double blocks =
        counter.value(product(map_each(nest.tasks, std::mem_fn(&Symbol::extent))));
    const auto threads =
        static_cast<double>(round_up(nest.thread->extent().constant_term(), kWarp));
    const double block_cycles =
        threads * std::max({work.operations / kLanes, work.shared_bytes / kSharedBytes,
                            work.memory_bytes / kMemoryBytes});
    const double cycles = std::max(std::ceil(blocks / kMultiprocessors) * block_cycles,
                                   work.operations + (work.waits * kWaitCycles));
    cost.seconds += (cycles / kDeviceCyclesPerSecond) + kDeviceLaunchSeconds;
    cost.traffic += blocks * threads * work.memory_bytes;
    ideal += blocks * block_cycles / kMultiprocessors / kDeviceCyclesPerSecond;
  }
  if (cost.seconds > 0) cost.parallelism = ideal / cost.seconds;
  return cost;
}

double peak_device_flops() { return 2 * kLanes * kMultiprocessors * kDeviceCyclesPerSecond; }

}  // namespace minitvm::schedule
