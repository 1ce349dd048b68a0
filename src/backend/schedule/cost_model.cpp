// Estimates the time of loop nests on a CPU without running them, by summarising each from the
// innermost statement outwards.
//
// Computing: a store, with all its copies in the unrolled and vector loops around it, takes as many
// cycles as the busiest of the arithmetic units, the load ports, the store port and the chain of
// dependent updates. A serial loop multiplies that by its extent.
//
// Memory: if the data of one iteration fits a cache, the loop misses just once on each byte that it
// touches. Otherwise every iteration misses as often as the first.
//
// A nest then takes the longer of computing and waiting for memory, plus a part of the shorter,
// divided among as many threads as its tasks can keep busy.

#include "backend/schedule/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "backend/schedule/apply.h"
#include "backend/schedule/device/cost_model.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr double kCyclesPerSecond = 3e9;
constexpr double kUnits = 2;  // a core has two for arithmetic, and two for loads
constexpr double kLatency = 4;
constexpr double kLoopEntry = 8;
constexpr double kLineBytes = 64;
/// The bytes a cycle that a core gets after missing the first-level cache, and the second.
constexpr std::array kBandwidths{32.0, 12.0};
constexpr double kMemoryBytesPerSecond = 20e9;
/// Computing and waiting for memory overlap, except for this fraction of the shorter one.
constexpr double kExposed = 0.4;
constexpr double kLaunchSeconds = 1e-6;

double operations_in(ScalarOp op) {
  using enum ScalarOp;
  if (contains(std::array{Div, Rem, Sqrt}, op)) return 8;
  return contains(std::array{Exp, Expm1, Log, Log1p, Tanh, Erf, Sin, Cos, Pow, Atan2}, op) ? 20 : 1;
}

/// A loop around the statement that is being costed.
struct OpenLoop {
  const Atom* variable;
  double extent;
  LoopMode mode;
};

/// A load or store, with the memory that it covers over the loops that are summarised so far.
struct Reference {
  Buffer buffer;
  Dim position;
  /// How many distinct elements it touches, and how far they stretch from the first to the last.
  double elements = 1;
  double span = 1;
  /// How many of the elements lie side by side.
  double run = 1;

  /// The bytes that it brings into a cache, where a short run still takes a whole line.
  double bytes() const {
    const double size = static_cast<double>(size_of(buffer->dtype));
    const double each = std::max(size, kLineBytes / run);
    return std::min(elements * each, span * size);
  }
};

/// What one run of some statements costs.
struct Summary {
  double cycles = 0;
  /// The bytes that miss the first-level cache, and those that miss the second.
  std::array<double, 2> missed{};
  std::vector<Reference> references;

  /// The bytes of cache that the statements need. References to one buffer are taken to overlap.
  double footprint() const {
    std::map<Buffer, double> largest;
    for (const Reference& reference : references) {
      largest[reference.buffer] = std::max(largest[reference.buffer], reference.bytes());
    }
    double bytes = 0;
    for (const auto& [buffer, some] : largest) bytes += some;
    return bytes;
  }
};

class CpuModel {
 public:
  explicit CpuModel(const CostContext& context) : machine_(context.machine) {
    for (const auto& [size, value] : context.sizes)
      values_[Dim(size).as_atom()] = value.constant_term();
  }

  Summary run(const Nest& nest) { return tasks(nest, 0); }

  /// Evaluates a Dim in the first iteration of every loop.
  int64_t value(const Dim& dim) const {
    auto sum = static_cast<uint64_t>(dim.constant_term());
    for (const Term& term : dim.terms()) {
      auto product = static_cast<uint64_t>(term.coefficient);
      for (const AtomPtr& atom : term.factors) product *= value(*atom);
      sum += product;
    }
    return static_cast<int64_t>(sum);
  }

 private:
  int64_t value(const Atom& atom) const {
    if (atom.kind == Atom::Kind::Symbol) {
      const auto found = values_.find(&atom);
      return found != values_.end() ? found->second : 0;
    }
    int64_t result = value(atom.operands[0]);
    for (size_t i = 1; i < atom.operands.size(); ++i) {
      const int64_t next = value(atom.operands[i]);
      if (atom.kind == Atom::Kind::FloorDiv) return floor_div(result, std::max<int64_t>(next, 1));
      result = atom.kind == Atom::Kind::Min ? std::min(result, next) : std::max(result, next);
    }
    return result;
  }

  /// How far the position moves in so many steps of a loop.
  double distance(const Dim& position, const OpenLoop& level, double steps) {
    const int64_t start = value(position);
    values_[level.variable] = static_cast<int64_t>(steps);
    const int64_t end = value(position);
    values_.erase(level.variable);
    return std::abs(static_cast<double>(end) - static_cast<double>(start));
  }
  bool moves(const Dim& position, const OpenLoop& level) {
    return distance(position, level, level.extent - 1) > 0;
  }

  Summary tasks(const Nest& nest, size_t depth) {
    if (depth == nest.tasks.size()) return summarise(nest.body);
    const Symbol& variable = nest.tasks[depth];
    return loop({variable, variable.extent(), LoopMode::Parallel},
                [&] { return tasks(nest, depth + 1); });
  }

  /// Whether the statement guards some loops with a test that data is exactly 0. That marks a rare
  /// case, such as the fallback of Winograd's method.
  static bool is_rare_case(const Stmt& stmt) {
    return stmt.as<DataIndex>() != nullptr && stmt.as<DataIndex>()->symbol.extent() == 1 &&
           std::ranges::any_of(stmt.body, [](const Stmt& s) { return s.as<For>() != nullptr; });
  }

  Summary summarise(const Block& block) {
    Summary all;
    for (const Stmt& stmt : block) {
      if (is_rare_case(stmt)) continue;
      const auto body = [&] { return summarise(stmt.body); };
      const auto* store = stmt.as<Store>();
      const auto* header = stmt.as<For>();
      const Summary one = store != nullptr    ? summarise(*store)
                          : header != nullptr ? loop(*header, body)
                                              : body();
      all.cycles += one.cycles;
      for (size_t i = 0; i < all.missed.size(); ++i) all.missed[i] += one.missed[i];
      append(all.references, one.references);
    }
    return all;
  }

  /// Turns the summary of one iteration into that of the whole loop.
  Summary loop(const For& header, const std::function<Summary()>& body) {
    const OpenLoop level{Dim(header.variable).as_atom(),
                         static_cast<double>(std::max<int64_t>(value(header.extent), 1)),
                         header.mode};
    if (level.extent == 1) return body();
    levels_.push_back(level);
    Summary summary = body();
    levels_.pop_back();

    const double iteration = summary.footprint();
    for (Reference& reference : summary.references) {
      const double reach = distance(reference.position, level, level.extent - 1);
      if (reach == 0) continue;
      if (distance(reference.position, level, 1) <= reference.run) reference.run += reach;
      reference.span += reach;
      reference.elements = std::min(reference.elements * level.extent, reference.span);
    }
    const std::array caches{machine_.l1_bytes, machine_.l2_bytes};
    for (size_t i = 0; i < caches.size(); ++i) {
      const bool fits = iteration < 0.75 * static_cast<double>(caches[i]);
      summary.missed[i] = fits ? summary.footprint() : summary.missed[i] * level.extent;
    }
    if (!is_tile(level)) summary.cycles = (summary.cycles * level.extent) + kLoopEntry;
    return summary;
  }

  static bool is_tile(const OpenLoop& level) {
    return level.mode == LoopMode::Unrolled || level.mode == LoopMode::Vector;
  }

  /// The cycles of a store include all its copies in the unrolled and vector loops around it.
  Summary summarise(const Store& store) {
    Summary summary{.references = {{store.target.buffer, store.target.position()}}};
    double operations = 0;
    std::set<Expr> seen;
    const std::function<void(const Expr&)> visit = [&](const Expr& node) {
      if (!seen.insert(node).second) return;
      if (const auto* access = node->as<Access>())
        summary.references.push_back({access->buffer, access->position()});
      if (const auto* apply = node->as<Apply>()) operations += operations_in(apply->op);
      if (node->as<Dot>() != nullptr) {  // each word is one load
        for (const Expr& word : node->operands)
          visit(word->operands.empty() ? word : word->operands[0]);
        return;
      }
      const bool is_test = node->as<Guard>() != nullptr;
      if (is_test) operations += 1;
      for (const Expr& operand : part(node->operands, 0, is_test ? 1 : SIZE_MAX)) visit(operand);
    };
    visit(store.value);
    const auto* top = store.value->as<Apply>();
    if (store.combiner && (top == nullptr || top->op != ScalarOp::Mul)) operations += 1;

    const auto size = static_cast<double>(size_of(widened(store.value->dtype)));
    // Counts the instructions for an access at `position`, or if that is null, for one operation.
    const auto instructions = [&](const Dim* position) {
      double count = 1;
      for (const OpenLoop& level : levels_) {
        if (!is_tile(level) || (position != nullptr && !moves(*position, level))) continue;
        const bool is_dense = level.mode == LoopMode::Vector &&
                              (position == nullptr || distance(*position, level, 1) == 1);
        count *= is_dense
                     ? std::ceil(level.extent * size / static_cast<double>(machine_.vector_bytes))
                     : level.extent;
      }
      return count;
    };
    const double copies = instructions(nullptr);
    double stores = instructions(&summary.references[0].position);
    double loads = 0;
    double fewest_loads = INFINITY;  // that operand is kept in registers beside the sums
    for (const Reference& reference : part(summary.references, 1)) {
      loads += instructions(&reference.position);
      fewest_loads = std::min(fewest_loads, instructions(&reference.position));
    }
    // Updates of one accumulator wait for each other, and so form a chain.
    double chain = 0;
    if (store.combiner) {
      chain = copies / stores * kLatency;
      const auto serial = std::find_if_not(levels_.rbegin(), levels_.rend(), is_tile);
      if (serial != levels_.rend() && !moves(summary.references[0].position, *serial)) {
        // The accumulators stay in registers over this loop, so only those that spill cost
        // anything.
        const double steps = std::max(copies / stores, 1.0);
        const double needed = stores + std::min(fewest_loads / steps, stores) + 1;
        stores = 2 * steps * std::max(needed - static_cast<double>(machine_.vector_registers), 0.0);
      }
      loads += stores;
    }
    const double busiest = std::max({operations * copies / kUnits, loads / kUnits, stores, chain});
    summary.cycles = busiest + (0.1 * loads) + 0.5;
    return summary;
  }

  const Machine& machine_;
  std::map<const Atom*, int64_t> values_;
  std::vector<OpenLoop> levels_;
};

}  // namespace

Cost estimate_cost(const std::vector<Nest>& nests, const CostContext& context) {
  if (context.machine.device) return estimate_device_cost(nests, context);
  const Buffers prepared = prepared_buffers(nests);
  CpuModel model(context);
  Cost cost;
  double busy_seconds = 0;
  double thread_seconds = 0;
  for (const Nest& nest : nests) {
    if (contains(prepared, nest.params.back())) continue;
    const Summary summary = model.run(nest);
    double waiting = (summary.missed[0] / kBandwidths[0]) + (summary.missed[1] / kBandwidths[1]);
    const int64_t tasks = std::max<int64_t>(
        model.value(product(map_each(nest.tasks, std::mem_fn(&Symbol::extent)))), 1);
    const double speedup =
        static_cast<double>(tasks) / static_cast<double>(ceil_div(tasks, context.threads));
    waiting /= kCyclesPerSecond * speedup;
    for (const Buffer& buffer : nest.params) {
      if (context.cold_constants &&
          (buffer->role == Role::Constant || contains(prepared, buffer))) {
        waiting += static_cast<double>(model.value(bytes_of(buffer))) / kMemoryBytesPerSecond;
      }
    }
    const double computing = summary.cycles / kCyclesPerSecond / speedup;
    cost.seconds +=
        std::max(computing, waiting) + (kExposed * std::min(computing, waiting)) + kLaunchSeconds;
    cost.traffic += summary.missed[1];
    busy_seconds += computing * speedup;
    thread_seconds += computing * context.threads;
  }
  if (thread_seconds > 0) cost.parallelism = busy_seconds / thread_seconds;
  return cost;
}

double peak_flops(const CostContext& context, DataType dtype) {
  if (context.machine.device) return peak_device_flops();
  const int64_t lanes = context.machine.vector_bytes / size_of(widened(dtype));
  return 2 * kUnits * kCyclesPerSecond * static_cast<double>(lanes * context.threads);
}

}  // namespace minitvm::schedule
